#define _GNU_SOURCE
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "deadline.h"

struct totals {
    uint64_t bytes;
    double seconds, usec_per_iter, mib_per_sec;
};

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
           c->options.stock_peer ? "payload not verified" : "every byte verified");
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
        tally_as_text("  send queue", &c->ledger.send);
        tally_as_text("  receive queue", &c->ledger.recv);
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
           c->options.stock_peer ? "false" : "true", c->run.abort_after ? "true" : "false");
    printf(", \"iters\": %" PRIu64 ", \"size\": %u, \"mtu\": %u, \"bytes\": %" PRIu64, c->done,
           c->run.size, c->run.mtu, t.bytes);
    printf(", \"seconds\": %.9f, \"usec_per_iter\": %.3f, \"mib_per_sec\": %.9g", t.seconds,
           t.usec_per_iter, t.mib_per_sec);
    for (const struct figure *f = figures; f && f->key; f++)
        printf(", \"%s\": %.10g", f->key, f->value);
    tally_as_json("send_queue", &c->ledger.send);
    tally_as_json("recv_queue", &c->ledger.recv);
    printf(", \"max_rss_kib\": %ld}\n", usage.ru_maxrss);
}

bool report(const struct connection *c, unsigned messages, const struct figure *figures)
{
    struct totals t = {.bytes = c->done * c->run.size * messages,
                       .seconds = in_seconds(MAX(c->elapsed, 1))};
    t.usec_per_iter = t.seconds * 1e6 / (double)c->done;
    t.mib_per_sec = (double)t.bytes / (1 << 20) / t.seconds;
    (c->options.json ? as_json : as_text)(c, t, figures);
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail("cannot write the result to stdout: %s", strerror(errno));
}
