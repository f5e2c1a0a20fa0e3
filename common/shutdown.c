/* connection_finish(): the end of a run, agreed with the peer.
 *
 * Having all our own completions is not enough to leave. If our last ACK was lost,
 * the peer will send its last message again, and our QP must be there to answer.
 *
 *   1. Say DONE, and wait for the peer's DONE.   2. Move the QP to ERR, and drain it.
 *   3. Say CLEAN, and wait for the peer's.       4. Destroy the QP.
 *
 * A side that fails at any point says FAILED instead, and goes on to step 4. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "cm.h"
#include "completions.h"
#include "deadline.h"
#include "queue_pair.h"
#include "waiting.h"

bool qp_stop(struct connection *c)
{
    struct vl_error error;
    if (!c->stopped && !vl_stop(&c->link, &error))
        return fail("%s", error.text);
    if (!c->stopped)
        detail("QP %#x is in ERR", c->qp->qp_num);
    c->stopped = true;
    return true;
}

static bool uses_ledger(const struct connection *c)
{
    return c->ledger.send.posted > 0 || c->ledger.recv.posted > 0;
}

static bool await_own_sends(struct connection *c)
{
    while (ledger_expects_send(&c->ledger)) {
        struct ibv_wc wc;
        if (completions_wait(c, &wc, 1, "our last sends to complete") < 0)
            return false;
        if (wr_kind(wc.wr_id) == WR_RECV)
            return fail("the peer sent more messages than were agreed\n"
                        "  Do both sides run the same version of the lesson?");
    }
    return true;
}

static bool exchange_done(struct connection *c)
{
    c->elapsed = now() - c->started;
    if (c->options.stock_peer) {
        /* It cannot say that it is done. Stay for a few of its retries. */
        pause_for(250 * MILLISECOND);
        return true;
    }
    struct peer_news mine = {.done_count = c->done, .done_time = compared_all(c) ? c->elapsed : 0};
    peer_tell(&c->peer, PEER_DONE, &mine);
    if (!peer_await(&c->peer, PEER_DONE, c->options.timeout, "the peer to finish"))
        return false;
    const struct peer_news *theirs = &c->peer.news;
    c->elapsed = MAX(c->elapsed, theirs->done_time);
    if (theirs->done_count != c->done)
        return fail("the two sides disagree: %" PRIu64 " %s here, %" PRIu64 " at the peer\n"
                    "  Does the peer's loop run to the end?",
                    c->done, c->options.lesson->unit, theirs->done_count);
    return true;
}

bool connection_stop(struct connection *c)
{
    if (c->run.abort_after)
        c->done = MIN(c->done, c->run.iters); /* more may get through before the abort */
    if (c->done != c->run.iters)
        return fail("stopped after %" PRIu64 " of %" PRIu64 " %s\n  Does the loop run to the end?",
                    c->done, c->run.iters, c->options.lesson->unit);
    if (c->run.abort_after && c->is_server)
        return qp_stop(c);
    if (c->lapped != c->receives.succeeded && (c->options.lesson->has & HAS_ROUND_TRIPS))
        latency_lap(&c->round_trips);
    return (c->run.abort_after || await_own_sends(c)) && exchange_done(c) && qp_stop(c);
}

/* In ERR, each outstanding request completes as flushed. That takes time, so an empty CQ
 * does not say that the last has come. The ledger does. */
static bool drain_by_ledger(struct connection *c)
{
    while (c->ledger.recv.retired < c->ledger.recv.posted || ledger_expects_send(&c->ledger)) {
        struct ibv_wc wc;
        if (connection_wait(c, &wc, 1, "the flushed requests") < 0 ||
            !ledger_retire(&c->ledger, &wc))
            return false;
    }
    c->sends = c->ledger.send;
    c->receives = c->ledger.recv;
    return true;
}

/* A lesson has waited for its sends, so what is left are receives: at most a queue full.
 * We do not know how many it posted, and stop at a pause. That is enough for a count, since
 * it is destroying the QP that makes the buffers safe to free. */
static bool drain_receives(struct connection *c)
{
    struct ibv_wc wc;
    struct vl_error error;
    while (c->receives.failed < c->plan.recv_queue &&
           vl_wait_cq(c->cq, &wc, 1, 0, -1, 100, &error) > 0) {
        if (!count_completions(c, &wc, 1))
            return false;
        c->receives.failed += wc.status != IBV_WC_SUCCESS;
    }
    c->sends.posted = c->sends.succeeded;
    c->receives.posted = c->receives.succeeded + c->receives.failed;
    return true;
}

static bool finish_well(struct connection *c)
{
    bool lesson_has_drained = c->stopped && !uses_ledger(c);
    if (!lesson_has_drained &&
        !(connection_stop(c) && (uses_ledger(c) ? drain_by_ledger(c) : drain_receives(c))))
        return false;
    if (c->run.abort_after && c->is_server && !exchange_done(c))
        return false;
    if (c->options.stock_peer)
        return true;
    peer_tell(&c->peer, PEER_CLEAN, NULL);
    return peer_await(&c->peer, PEER_CLEAN, c->options.timeout, "the peer to drain its QP");
}

static void finish_badly(struct connection *c)
{
    if (c->qp)
        async_events_harmless(c); /* one of them may be the cause */
    struct peer_news news = {0};
    snprintf(news.failed_reason, sizeof news.failed_reason, "%s", first_failure());
    /* Closing a socket with unread input resets it, which could lose this message. */
    peer_listen(&c->peer);
    if (c->mine.lesson[0] != '\0') /* only after our hello */
        peer_tell(&c->peer, PEER_FAILED, &news);
    if (c->qp)
        qp_stop(c);
}

bool connection_finish(struct connection *c, bool ok)
{
    ok = ok && finish_well(c);
    if (!ok)
        finish_badly(c);
    /* Drained or not, once the QP is gone the device touches none of our buffers. */
    struct vl_error error;
    cm_destroy_qp(c);
    c->qp = NULL;
    clear_status_line();
    return (vl_close(&c->link, &error) || fail("%s" SEE_DOCS, error.text)) && ok;
}
