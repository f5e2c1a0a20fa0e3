#define _GNU_SOURCE
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "deadline.h"
#include "errors.h"

enum { TIMEOUT = 256, BIND, JSON, DEPTH, CONSUMER_DELAY, ABORT_AFTER, STOCK, CM, PSN };
enum { ARM_DELAY = PSN + 1, ACK_TIMEOUT, CLIENTS, INPUT, OUTPUT };
enum { MAX_DELAY = 10000000 };
/* Like the HAS_ bits, but takes() works these out. */
enum { SIZED = 1 << 16, RECEIVES = 1 << 17, PATH = 1 << 18, HARNESS = 1 << 19 };

static const struct flag {
    int key;        /* its letter, if it has one */
    unsigned needs; /* the HAS_ bit of the lessons that take it, or 0 for all */
    const char *name, *value;
    uint64_t low, high; /* of a whole number; high is 0 for any other value */
    const char *help;
} flags[] = {
    {'s', SIZED, "size", "BYTES", 1, MAX_SIZE, "size of a message, such as 64, 4k or 1M"},
    {'n', 0, "iters", "N", 1, MAX_ITERS, "how many messages"},
    {'r', RECEIVES, "rx-depth", "N", 1, MAX_RX_DEPTH, "how many receives to post"},
    {DEPTH, HAS_DEPTH, "depth", "N", 1, MAX_DEPTH, "the most requests in flight"},
    {CLIENTS, HAS_CLIENTS, "clients", "N", 1, INT32_MAX, "server: end after N clients (1)"},
    {INPUT, HAS_FILES, "input", "FILE", 0, 0,
     "client: send this; - is stdin (-n generated messages)"},
    {OUTPUT, HAS_FILES, "output", "FILE", 0, 0,
     "server: save it here; - is stdout (only check it)"},
    {'e', 0, "events", NULL, 0, 0, "always sleep for completions, never spin"},
    {'p', 0, "port", "PORT", 1, 65535, "TCP port of the handshake (18515)"},
    {BIND, 0, "bind", "ADDRESS", 0, 0, "local address of the handshake (any)"},
    {'d', PATH, "ib-dev", "NAME", 0, 0, "RDMA device (one with an active port)"},
    {'i', PATH, "ib-port", "N", 1, 255, "port of the device (an active one)"},
    {'g', PATH, "gid-idx", "N", 0, 255, "GID index (the one of the handshake's address)"},
    {'m', PATH, "mtu", "BYTES", 256, 4096, "path MTU (the largest that both ports have)"},
    {'l', PATH, "sl", "N", 0, 15, "service level (0)"},
    {CM, HARNESS, "cm", NULL, 0, 0, "connect through rdma_cm, as iWARP always does"},
    {TIMEOUT, 0, "timeout", "SECONDS", 0, 0, "give up after this long without progress"},
    {ACK_TIMEOUT, 0, "ack-timeout", "N", 1, 31, "resend after 4.096 us * 2^N (14: 67 ms)"},
    {CONSUMER_DELAY, HAS_CONSUMER_DELAY, "consumer-delay", "USEC", 0, MAX_DELAY,
     "slow the reader by this much for each message"},
    {ABORT_AFTER, HAS_ABORT_AFTER, "abort-after", "N", 1, MAX_ITERS,
     "after N messages, move the QP to ERR and drain it"},
    {STOCK, HAS_STOCK_PEER, "stock-peer", NULL, 0, 0, "the peer is ibv_rc_pingpong"},
    {ARM_DELAY, HARNESS, "arm-delay", "USEC", 0, MAX_DELAY,
     "pause in completions_arm(), if that is used"},
    {PSN, PATH, "psn", "N", 0, 0xffffff, "first packet sequence number (random)"},
    {'c', HARNESS, "chk", NULL, 0, 0, "no effect: the payload is always checked"},
    {JSON, 0, "json", NULL, 0, 0, "print the result as one line of JSON"},
    {'v', HARNESS, "verbose", NULL, 0, 0, "show each step of the set-up"},
    {'h', 0, "help", NULL, 0, 0, "show this text"},
};
enum { FLAG_COUNT = sizeof flags / sizeof *flags };

static _Noreturn void wrong_call(void)
{
    fprintf(stderr, "  `%s -h` lists the options.\n", program_invocation_short_name);
    exit(2);
}

static const char *spelling(const struct flag *flag)
{
    static char text[32];
    if (flag->key < TIMEOUT)
        snprintf(text, sizeof text, "-%c, --%s", flag->key, flag->name);
    else
        snprintf(text, sizeof text, "--%s", flag->name);
    return text;
}

static bool takes(const struct lesson *lesson, const struct flag *flag)
{
    unsigned has = lesson->has | (lesson->size ? SIZED : 0) | (lesson->rx_depth ? RECEIVES : 0);
    if (!(has & ON_RDMA_CM))
        has |= has & ON_CORE ? PATH : PATH | SIZED | RECEIVES | HARNESS;
    return !(flag->needs & ~has);
}

static uint64_t default_timeout(const struct lesson *lesson)
{
    return lesson->timeout ? lesson->timeout : 5;
}

/* 0 unless the default is a number that depends on the lesson. */
static uint64_t default_of(const struct lesson *lesson, int key)
{
    struct parameters usual = {0};
    apply_defaults(&usual, lesson);
    if (key == 's' || key == DEPTH)
        return key == 's' ? usual.size : usual.depth;
    return key == 'n' ? usual.iters : key == TIMEOUT ? default_timeout(lesson) : 0;
}

static _Noreturn void help(const struct lesson *lesson)
{
    const char *name = program_invocation_short_name;
    printf("%s\n\n  %s [options]         the server\n  %s [options] HOST    the client\n\n",
           lesson->summary, name, name);
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
        if (!takes(lesson, flag))
            continue;
        int width = printf("  %s %s", spelling(flag), flag->value ? flag->value : "");
        printf("%*s%s", 26 - width, "", flag->help);
        if (default_of(lesson, flag->key))
            printf(" (%" PRIu64 ")", default_of(lesson, flag->key));
        putchar('\n');
    }
    puts("\nExit status: 0 when all went well on both sides, 1 when the run failed,\n"
         "2 for a wrong call.");
    exit(0);
}

/* What "k", "KiB", "M" and the like multiply by, or 0 for any other ending. */
static uint64_t size_unit(const char *ending)
{
    static const char prefixes[] = "kmg";
    if (!*ending || strcasecmp(ending, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*ending++));
    if (!prefix || (*ending && strcasecmp(ending, "b") != 0 && strcasecmp(ending, "ib") != 0))
        return 0;
    return UINT64_C(1) << (10 * (prefix - prefixes + 1));
}

static uint64_t whole_number(const struct flag *flag, const char *text)
{
    char *ending;
    uint64_t value = strtoull(text, &ending, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    bool is_size = flag->key == 's' || flag->key == 'm';
    uint64_t unit = is_size ? size_unit(ending) : *ending == '\0';
    bool valid = isdigit((unsigned char)*text) && unit && value <= flag->high / unit &&
                 value * unit >= flag->low;
    if (valid && (flag->key != 'm' || powerof2(value)))
        return value * unit;
    if (flag->key == 'm')
        fail("%s: '%s' is not one of 256, 512, 1024, 2048 and 4096", spelling(flag), text);
    else
        fail("%s: '%s' is not a whole number from %" PRIu64 " to %" PRIu64 "%s", spelling(flag),
             text, flag->low, flag->high, is_size ? " (1G); k, M and G may follow it" : "");
    wrong_call();
}

static uint64_t timeout(const char *text)
{
    char *ending;
    double seconds = strtod(text, &ending);
    if (*ending == '\0' && seconds >= 0.1 && seconds <= 86400)
        return (uint64_t)(seconds * SECOND);
    fail("--timeout: '%s' is not a number of seconds from 0.1 to 86400", text);
    wrong_call();
}

static void take(struct options *o, const struct flag *flag, const char *text)
{
    if (!takes(o->lesson, flag)) {
        fail("%s has no meaning in %s", spelling(flag), o->lesson->name);
        wrong_call();
    }
    uint64_t number = flag->high ? whole_number(flag, text) : 0;
    // clang-format off
    switch (flag->key) {
    case 's':            o->wanted.size = (uint32_t)number; break;
    case 'n':            o->wanted.iters = number; break;
    case 'r':            o->wanted.rx_depth = (uint32_t)number; break;
    case 'm':            o->wanted.mtu = (uint32_t)number; break;
    case DEPTH:          o->wanted.depth = (uint32_t)number; break;
    case ABORT_AFTER:    o->wanted.abort_after = number; break;
    case CLIENTS:        o->clients = (uint32_t)number; break;
    case INPUT:          o->input = text; break;
    case OUTPUT:         o->output = text; break;
    case 'e':            o->events = true; break;
    case 'p':            o->tcp_port = (uint16_t)number; break;
    case BIND:           o->bind = text; break;
    case 'd':            o->device = text; break;
    case 'i':            o->ib_port = (uint8_t)number; break;
    case 'g':            o->gid_index = (int)number; break;
    case 'l':            o->service_level = (uint8_t)number; break;
    case CM:             o->cm = true; break;
    case TIMEOUT:        o->timeout = timeout(text); o->timeout_given = true; break;
    case CONSUMER_DELAY: o->consumer_delay = number * MICROSECOND; break;
    case ARM_DELAY:      o->arm_delay = number * MICROSECOND; break;
    case ACK_TIMEOUT:    o->ack_timeout = (uint8_t)number; break;
    case STOCK:          o->stock_peer = true; break;
    case PSN:            o->psn = (int)number; break;
    case JSON:           o->json = true; break;
    case 'v':            show_details(true); break;
    case 'h':            help(o->lesson);
    default:             break;
    }
    // clang-format on
}

/* The next option on the command line, or NULL after the last. */
static const struct flag *next_flag(int argc, char **argv)
{
    struct option names[FLAG_COUNT + 1] = {0};
    char letters[2 * FLAG_COUNT + 1] = "", *letter = letters;
    for (int i = 0; i < FLAG_COUNT; i++) {
        names[i] = (struct option){flags[i].name, flags[i].value != NULL, NULL, flags[i].key};
        if (flags[i].key < TIMEOUT)
            letter += sprintf(letter, "%c%s", flags[i].key, flags[i].value ? ":" : "");
    }
    int key = getopt_long(argc, argv, letters, names, NULL);
    if (key == -1)
        return NULL;
    for (int i = 0; i < FLAG_COUNT; i++)
        if (flags[i].key == key)
            return &flags[i];
    wrong_call(); /* getopt_long() has said what is wrong */
}

struct options parse_options(const struct lesson *lesson, int argc, char **argv)
{
    struct options o = {.lesson = lesson,
                        .tcp_port = 18515,
                        .gid_index = -1,
                        .psn = -1,
                        .ack_timeout = 14, /* short, so that a dead peer shows soon */
                        .timeout = default_timeout(lesson) * SECOND,
                        .clients = 1,
                        .consumer_delay = lesson->consumer_delay * MICROSECOND};
    for (const struct flag *flag; (flag = next_flag(argc, argv));)
        take(&o, flag, optarg);
    o.host = argv[optind];

    if (argc - optind > 1)
        fail("one HOST at most, but '%s' follows '%s'", argv[optind + 1], o.host);
    else if (o.cm && o.stock_peer)
        fail("--cm and --stock-peer exclude each other: ibv_rc_pingpong has no rdma_cm");
    else if (o.wanted.iters && o.wanted.abort_after >= o.wanted.iters)
        fail("--abort-after must be less than -n, or there is nothing left to abort");
    else if (o.wanted.size && o.wanted.size < lesson->least_size)
        fail("-s: %s needs at least %u bytes", lesson->name, lesson->least_size);
    else if (o.host ? o.output : o.input)
        fail("--input is for the client, which names a HOST, and --output for the server");
    else
        return o;
    wrong_call();
}

struct vl_config core_config(const struct options *o)
{
    struct vl_config config = vl_defaults();
    config.device = o->device;
    config.port = o->ib_port;
    config.gid_index = o->gid_index;
    config.psn = o->psn;
    config.service_level = o->service_level;
    config.ack_timeout = o->ack_timeout;
    /* Long enough for a software device on an emulated CPU. An adapter needs far less. */
    config.spin_us = o->events ? 0 : 2000;
    return config;
}

void apply_defaults(struct parameters *run, const struct lesson *lesson)
{
    if (run->abort_after)
        run->iters = run->abort_after;
    if (!run->iters)
        run->iters = lesson->iters ? lesson->iters : 1000;
    if (!run->size)
        run->size = lesson->size ? lesson->size : 4096;
    if (!run->depth)
        run->depth = lesson->depth ? lesson->depth : 16;
    if (!run->rx_depth && !lesson->rx_depth)
        run->rx_depth = run->depth;
    /* Each receive stands for a buffer. Unless asked, keep those within 4 MiB, which
     * is half of what Debian lets an ordinary user lock. */
    if (!run->rx_depth)
        run->rx_depth = MAX(1, MIN(lesson->rx_depth, (4U << 20) / run->size));
}
