/* What the exercises' peers share. A peer plays one scenario against a student's program.
 * It exits 0 if the program kept to the specification. If not, it says what it expected and
 * what came, in one line that starts with "peer: ": that line is the student's feedback. */
#pragma once

#define _GNU_SOURCE 1
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/vl_parts.h"

struct scenario {
    const char *name;
    void (*play)(void);
    bool is_client;
    const char *summary;
};

static const char *host; /* NULL when the peer is the server */
static uint16_t port = 18515;
static uint64_t seed = 1; /* for data only: no size, count or time depends on it */
static int timeout_ms = 10000;
static const char *option_text[128]; /* by letter: the options of the exercise itself */
static struct vl_config config;
static struct vl_device device;
static struct vl_error error;

__attribute__((format(printf, 1, 2))) static inline _Noreturn void fail(const char *format, ...)
{
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(stderr, "peer: %s\n", line);
    exit(1);
}

/* For the result of a vl_ call that waits for the student's program. */
static inline void expect(bool ok, const char *what)
{
    if (ok)
        return;
    if (error.code == ETIMEDOUT)
        fail("expected %s, but that had not happened after %d s", what, timeout_ms / 1000);
    if (error.code == ECONNRESET)
        fail("expected %s, but your program closed the connection or ended", what);
    if (error.code == ECONNREFUSED)
        fail("expected %s, but nothing listens on port %u. Has your server ended?", what, port);
    fail("expected %s, but %.*s", what, (int)strcspn(error.text, "\n"), error.text);
}

/* For a vl_ call that the student's program has no part in. */
static inline void must(bool ok)
{
    if (!ok)
        fail("could not set itself up: %s", error.text);
}

static inline uint64_t number(const char *text, uint64_t least, uint64_t most)
{
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (errno != 0 || *text < '0' || *text > '9' || *end || value < least || value > most) {
        fprintf(stderr, "'%s' is not a number from %" PRIu64 " to %" PRIu64 "\n", text, least,
                most);
        exit(2);
    }
    return value;
}

static inline uint32_t option(int letter, uint32_t otherwise, uint32_t most)
{
    return option_text[letter] ? (uint32_t)number(option_text[letter], 0, most) : otherwise;
}

/* The same seed and place always give the same number. */
static inline uint32_t draw(uint64_t place)
{
    uint64_t mixed = (seed * 0x9e3779b97f4a7c15 + place + 1) * 0xbf58476d1ce4e5b9;
    return (uint32_t)((mixed ^ mixed >> 29) * 0x94d049bb133111eb >> 32);
}

static inline void rest(int milliseconds)
{
    poll(NULL, 0, milliseconds);
}

/* The marker watches for this word, and then measures the student's use of the CPU. */
static inline void pause_for_the_marker(void)
{
    fputs("pausing\n", stderr);
    rest(2000);
}

/* Zeroed. The memory is at mr->addr. */
static inline struct ibv_mr *new_region(size_t bytes, unsigned access)
{
    void *memory = calloc(1, bytes);
    struct ibv_mr *mr = memory ? ibv_reg_mr(device.pd, memory, bytes, access) : NULL;
    if (!mr)
        fail("could not set itself up: ibv_reg_mr failed: %s", strerror(errno));
    return mr;
}

static inline struct ibv_sge piece(const struct ibv_mr *mr, size_t offset, size_t length)
{
    return (struct ibv_sge){(uintptr_t)mr->addr + offset, (uint32_t)length, mr->lkey};
}

static inline void post_receive(struct vl_link *link, uint64_t id, struct ibv_sge sge)
{
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;
    int code = ibv_post_recv(link->qp, &wr, &bad);
    must(code == 0 || vl_fail(&error, "ibv_post_recv", code));
}

static inline void post(struct vl_link *link, struct ibv_send_wr wr, struct ibv_sge sge)
{
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = sge.length > 0;
    wr.send_flags = IBV_SEND_SIGNALED;
    int code = ibv_post_send(link->qp, &wr, &bad);
    must(code == 0 || vl_fail(&error, "ibv_post_send", code));
}

/* The next completion, which may be a failed one. */
static inline struct ibv_wc completion(struct vl_link *link, const char *what)
{
    struct ibv_wc wc;
    int count = vl_wait(link, &wc, 1, timeout_ms, &error);
    expect(count >= 0, what);
    if (count == 0)
        fail("expected %s, but your program called vl_shutdown first", what);
    return wc;
}

/* A responder's QP fails when it refuses a request, such as one outside the region. */
static inline bool refused_a_request(const struct vl_link *link)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    int code = ibv_query_qp(link->qp, &attr, IBV_QP_STATE, &init);
    must(code == 0 || vl_fail(&error, "ibv_query_qp", code));
    return attr.qp_state == IBV_QPS_ERR;
}

/* Returns false if the other side has neither finished nor gone in that time. */
static inline bool await_end(struct vl_link *link, int milliseconds)
{
    int64_t start = vl_now();
    for (vl_hear(link); !link->peer_finished && !link->peer_gone; vl_hear(link))
        if (!vl_await_fd(link->socket, POLLIN, vl_time_left(start, milliseconds), &error))
            return false;
    return true;
}

static inline void listen_on_port(struct vl_listener *listener)
{
    must(vl_listen(listener, NULL, port, &error));
    fprintf(stderr, "waiting for a client on port %u\n", port);
}

static inline int usage(const struct scenario *scenarios, const char *options_help)
{
    fprintf(stderr,
            "usage: %s SCENARIO [--seed N] [--timeout SECONDS] [-p PORT] [HOST]\n%s"
            "scenarios (a client needs the HOST):\n",
            program_invocation_short_name, options_help);
    for (const struct scenario *s = scenarios; s->name; s++)
        fprintf(stderr, "  %-12s %s: %s\n", s->name, s->is_client ? "client" : "server",
                s->summary);
    return 2;
}

/* All of main. `scenarios` ends with {0}, and `letters` is for getopt, with "p:" among them. */
static inline int play(int argc, char **argv, const struct scenario *scenarios, const char *letters,
                       const char *options_help)
{
    static const struct option words[] = {
        {"seed", required_argument, NULL, 'S'}, {"timeout", required_argument, NULL, 'T'}, {0}};
    for (int flag; (flag = getopt_long(argc, argv, letters, words, NULL)) != -1;) {
        if (flag == '?')
            return usage(scenarios, options_help);
        option_text[flag] = optarg;
    }
    const struct scenario *s = scenarios;
    while (s->name && (optind == argc || strcmp(s->name, argv[optind]) != 0))
        s++;
    if (!s->name || argc - optind != 1 + s->is_client)
        return usage(scenarios, options_help);
    host = argv[optind + 1];
    port = (uint16_t)option('p', port, UINT16_MAX);
    seed = option_text['S'] ? number(option_text['S'], 0, UINT64_MAX) : seed;
    timeout_ms = 1000 * (int)option('T', 10, 86400);
    config = vl_defaults();
    config.handshake_ms = timeout_ms;
    must(vl_device_open(&device, &config, &error));
    s->play();
    return 0;
}
