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

struct totals {
    uint64_t bytes;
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

static void as_text(const struct connection *c, struct totals t, const struct figure *figures)
{
    printf("%s: ok, %" PRIu64 " %s of %u bytes, %s\n", program_invocation_short_name, c->done,
           c->options.lesson->unit, c->run.size,
           !t.verified       ? "payload not verified"
           : compared_all(c) ? "every byte verified"
                             : "every byte verified by the peer");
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

static void as_json(const struct connection *c, struct totals t, const struct figure *figures)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"lesson\": \"%s\", \"role\": \"%s\", \"verified\": %s, \"aborted\": %s",
           c->options.lesson->name, c->is_server ? "server" : "client",
           t.verified ? "true" : "false", c->run.abort_after ? "true" : "false");
    printf(", \"iters\": %" PRIu64 ", \"size\": %u, \"mtu\": %u, \"bytes\": %" PRIu64, c->done,
           c->run.size, c->run.mtu, t.bytes);
    printf(", \"seconds\": %.9f, \"usec_per_iter\": %.3f, \"mib_per_sec\": %.9g", t.seconds,
           t.usec_per_iter, t.mib_per_sec);
    for (const struct figure *f = figures; f && f->key; f++)
        printf(", \"%s\": %.10g", f->key, f->value);
    tally_as_json("send_queue", &c->sends);
    tally_as_json("recv_queue", &c->receives);
    printf(", \"max_rss_kib\": %ld}\n", usage.ru_maxrss);
}

bool report(const struct connection *c, unsigned messages, const struct figure *figures)
{
    struct totals t = {.bytes = c->done * c->run.size * messages,
                       .seconds = in_seconds(MAX(c->elapsed, 1))};
    t.usec_per_iter = t.seconds * 1e6 / (double)c->done;
    t.mib_per_sec = (double)t.bytes / (1 << 20) / t.seconds;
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
    (c->options.json ? as_json : as_text)(c, t, figures);
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail("cannot write the result to stdout: %s", strerror(errno));
}
