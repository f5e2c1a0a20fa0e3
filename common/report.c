#define _GNU_SOURCE
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "deadline.h"
#include "payload.h"
#include "run.h"

struct totals {
    uint64_t iters, bytes;
    uint32_t size;
    bool verified;
    double seconds, usec_per_iter, mib_per_sec;
};

bool compared_all(const struct connection *c)
{
    return payload_bytes_compared() / c->run.size >= c->done;
}

static void tally_as_text(const char *queue, const struct tally *t)
{
    printf("  %s: %" PRIu64 " posted = %" PRIu64 " completed + %" PRIu64
           " unsignaled and covered + %" PRIu64 " flushed\n",
           queue, t->posted, t->succeeded, t->covered, t->failed);
}

static void figures_as_text(struct totals t, const struct figure *figures)
{
    printf("  %.3f s, %.1f us each, %.2f MiB/s\n", t.seconds, t.usec_per_iter, t.mib_per_sec);
    for (const struct figure *f = figures; f && f->key; f++) {
        printf("%s%s ", f == figures ? "  " : ", ", f->label);
        if (f->unit)
            printf("%.1f %s", f->value, f->unit);
        else
            printf("%.0f", f->value);
        if (!f[1].key)
            putchar('\n');
    }
}

static void as_text(const struct connection *c, struct totals t, const struct figure *figures)
{
    printf("%s: ok, %" PRIu64 " %s of %u bytes, %s\n", program_invocation_short_name, c->done,
           c->options.lesson->unit, c->run.size,
           !t.verified       ? "payload not verified"
           : compared_all(c) ? "every byte verified"
                             : "every byte verified by the peer");
    figures_as_text(t, figures);
    if (c->run.abort_after) {
        puts("  aborted in mid-transfer and drained; each request is accounted for exactly once:");
        tally_as_text("  send queue", &c->sends);
        tally_as_text("  receive queue", &c->receives);
    }
}

static void tally_as_json(const char *queue, const struct tally *t)
{
    printf(", \"%s\": {\"posted\": %" PRIu64 ", \"completed\": %" PRIu64 ", \"covered\": %" PRIu64
           ", \"flushed\": %" PRIu64 "}",
           queue, t->posted, t->succeeded, t->covered, t->failed);
}

/* `c` is NULL for a lesson that has no struct connection. */
static void as_json(const struct options *o, const struct connection *c, struct totals t,
                    const struct figure *figures)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"lesson\": \"%s\", \"role\": \"%s\", \"verified\": %s, \"aborted\": %s",
           o->lesson->name, o->host ? "client" : "server", t.verified ? "true" : "false",
           c && c->run.abort_after ? "true" : "false");
    printf(", \"iters\": %" PRIu64 ", \"size\": %u", t.iters, t.size);
    if (c)
        printf(", \"mtu\": %u", c->run.mtu);
    printf(", \"bytes\": %" PRIu64
           ", \"seconds\": %.9f, \"usec_per_iter\": %.3f, \"mib_per_sec\": %.9g",
           t.bytes, t.seconds, t.usec_per_iter, t.mib_per_sec);
    for (const struct figure *f = figures; f && f->key; f++)
        printf(", \"%s\": %.10g", f->key, f->value);
    if (c) {
        tally_as_json("send_queue", &c->sends);
        tally_as_json("recv_queue", &c->receives);
    }
    printf(", \"max_rss_kib\": %ld}\n", usage.ru_maxrss);
}

static struct totals add_up(uint64_t iters, uint32_t size, uint64_t bytes, uint64_t elapsed)
{
    struct totals t = {iters, bytes, size, .seconds = in_seconds(MAX(elapsed, 1))};
    t.usec_per_iter = t.seconds * 1e6 / (double)MAX(iters, 1);
    t.mib_per_sec = (double)bytes / (1 << 20) / t.seconds;
    return t;
}

static bool written(void)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail("cannot write the result to stdout: %s", strerror(errno));
}

bool run_report(const struct run *run, const char *checked, const struct figure *figures)
{
    struct totals t = add_up(run->done, run->size, run->bytes, run->elapsed);
    t.verified = checked != NULL;
    if (run->options.json) {
        as_json(&run->options, NULL, t, figures);
    } else {
        printf("%s: ok, %" PRIu64 " %s%s%s\n", program_invocation_short_name, run->done,
               run->options.lesson->unit, checked ? ", " : "", checked ? checked : "");
        figures_as_text(t, figures);
    }
    return written();
}

bool report(const struct connection *c, unsigned messages, const struct figure *figures)
{
    struct totals t = add_up(c->done, c->run.size, c->done * c->run.size * messages, c->elapsed);
    /* Each payload has one reader. With two for each round, both sides must have compared. */
    unsigned comparers = compared_all(c) + (c->peer.news.done_time != 0);
    t.verified = comparers >= (messages > 1 ? 2 : 1);
    struct figure round_trips[] = {
        {"median_usec", "round trip: median", latency_percentile(&c->round_trips, 50), "us"},
        {"p99_usec", "99th percentile", latency_percentile(&c->round_trips, 99), "us"},
        {"max_usec", "worst", latency_percentile(&c->round_trips, 100), "us"},
        {0},
    };
    if (!figures && (c->options.lesson->has & HAS_ROUND_TRIPS))
        figures = round_trips;
    if (c->options.json)
        as_json(&c->options, c, t, figures);
    else
        as_text(c, t, figures);
    return written();
}
