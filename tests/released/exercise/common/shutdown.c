#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "completions.h"
#include "deadline.h"
#include "diagnosis.h"
#include "queue_pair.h"
#include "stock_peer.h"

static bool unexpected_message(void)
{
    return fail("the peer sent more messages than were agreed\n"
                "  Do both sides run the same version of the lesson?");
}

static bool await_own_sends(struct connection *c)
{
    while (ledger_expects_send(&c->ledger)) {
        struct ibv_wc wc;
        if (completions_wait(c, &wc, 1, "our last sends to complete") < 0)
            return false;
        if (wr_kind(wc.wr_id) == WR_RECV)
            return unexpected_message();
    }
    return true;
}

static bool exchange_done(struct connection *c)
{
    struct peer_news mine = {.done_count = c->done, .done_time = now() - c->started};
    c->elapsed = mine.done_time;
    if (c->options.stock_peer)
        return stock_finish();
    peer_tell(&c->peer, PEER_DONE, &mine);
    if (!peer_await(&c->peer, PEER_DONE, c->options.timeout, "the peer to finish"))
        return false;
    const struct peer_news *theirs = &c->peer.news;
    c->elapsed = MAX(mine.done_time, theirs->done_time);
    if (theirs->done_count != c->done)
        return fail("the two sides disagree: %" PRIu64 " %s here, %" PRIu64 " at the peer\n"
                    "  Does the peer's loop run to the end?",
                    c->done, c->options.lesson->unit, theirs->done_count);
    return true;
}

static bool anything_owed(const struct ledger *ledger)
{
    return ledger->recv.retired < ledger->recv.posted || ledger_expects_send(ledger);
}

static bool drain(struct connection *c, uint64_t patience)
{
    if (!qp_stop(c))
        return false;
    uint64_t deadline = now() + patience;
    while (!c->waiter.books_closed && anything_owed(&c->ledger)) {
        struct ibv_wc wc[BATCH];
        int count = ibv_poll_cq(c->cq, BATCH, wc);
        for (int i = 0; i < count; i++) {
            if (!ledger_retire(&c->ledger, &wc[i])) {
                c->waiter.books_closed = true;
                return explain_from_events(c);
            }
        }
        if (count > 0)
            continue;
        if (count < 0 || now() > deadline)
            return false;
        pause_for(MILLISECOND);
    }
    return true;
}

static bool drain_cleanly(struct connection *c)
{
    uint64_t received = c->ledger.recv.succeeded;
    if (!drain(c, c->options.timeout)) {
        if (first_failure()[0] == '\0')
            fail("missing completion: a request never came back from the drained QP\n"
                 "  Did the CQ overflow? See docs/errors.md.");
        return explain_from_events(c);
    }
    return c->run.abort_after || c->ledger.recv.succeeded == received || unexpected_message();
}

static bool finish_well(struct connection *c)
{
    if (c->done != c->run.iters)
        return fail("stopped after %" PRIu64 " of %" PRIu64 " %s\n  Does the loop run to the end?",
                    c->done, c->run.iters, c->options.lesson->unit);
    bool drained = c->run.abort_after && c->is_server;
    if (drained && !drain_cleanly(c))
        return false;
    if (!c->run.abort_after && !await_own_sends(c))
        return false;
    if (!exchange_done(c) || (!drained && !drain_cleanly(c)))
        return false;
    if (c->options.stock_peer)
        return true;
    peer_tell(&c->peer, PEER_CLEAN, NULL);
    return peer_await(&c->peer, PEER_CLEAN, c->options.timeout, "the peer to drain its QP");
}

static void finish_badly(struct connection *c)
{
    struct peer_news news = {0};
    snprintf(news.failed_reason, sizeof news.failed_reason, "%s", first_failure());
    peer_listen(&c->peer);
    if (c->mine.lesson[0] != '\0')
        peer_tell(&c->peer, PEER_FAILED, &news);
    if (c->qp)
        drain(c, SECOND / 4);
}

bool connection_finish(struct connection *c, bool ok)
{
    ok = ok && finish_well(c);
    if (!ok)
        finish_badly(c);
    qp_destroy(c);
    clear_status_line();
    return ok;
}
