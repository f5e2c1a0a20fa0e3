/* The core's wait, and around it all that ends a lesson's run early, each with its reason. */
#define _GNU_SOURCE
#include "waiting.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cm.h"
#include "core/vl_parts.h"
#include "deadline.h"

/* The target of a READ or WRITE sees no completions, so it cannot tell a busy peer
 * from a stuck one. Tell it now and then that we are getting on. We need its answer
 * too: its device goes on serving READs even if the program there has stopped. */
void heartbeat(struct connection *c)
{
    uint64_t time = roughly_now();
    if (time < c->next_heartbeat)
        return;
    if (c->next_heartbeat != 0) {
        peer_tell(&c->peer, PEER_PROGRESS, NULL);
        peer_listen(&c->peer);
    }
    uint64_t signs = c->peer.messages + c->receives.succeeded;
    c->next_heartbeat = time + MAX(50 * MILLISECOND, MIN(c->options.timeout / 10, SECOND));
    if (signs != c->signs_of_life || c->last_sign == 0)
        c->last_sign = time;
    c->signs_of_life = signs;
    c->peer.silent = time - c->last_sign > c->options.timeout;
    if (time > c->started + SECOND)
        status_line("%" PRIu64 " of %" PRIu64 " %s (%" PRIu64 "%%)", c->done, c->run.iters,
                    c->options.lesson->unit, 100 * c->done / c->run.iters);
}

void consume_slowly(struct connection *c)
{
    if (c->options.consumer_delay > 0 && !peer_lost(&c->peer)) {
        pause_for(c->options.consumer_delay);
        heartbeat(c);
    }
}

bool async_events_harmless(struct connection *c)
{
    const char *reported = NULL;
    for (struct ibv_async_event event; vl_next_event(&c->device, &event);) {
        const char *cause = vl_explain_event(event.event_type);
        if (event.event_type == IBV_EVENT_PORT_ERR && event.element.port_num != c->device.port)
            continue;
        if (cause && cause != reported) {
            fail("asynchronous event: %s\n  %s" SEE_DOCS, ibv_event_type_str(event.event_type),
                 cause);
            reported = cause;
        }
    }
    return !reported;
}

bool request_failed(struct connection *c, const struct ibv_wc *wc, const char *kind,
                    uint64_t number)
{
    /* A flush is never the cause, so let an event that may be speak first. */
    if (wc->status == IBV_WC_WR_FLUSH_ERR)
        async_events_harmless(c);
    fail("%s #%" PRIu64 " failed: %s (status %d)\n  %s" SEE_DOCS "%s", kind, number,
         ibv_wc_status_str(wc->status), wc->status, vl_explain(wc->status),
         wc->status == IBV_WC_RETRY_EXC_ERR
             ? "\n  If the link has a long delay, raise --ack-timeout on both sides."
             : "");
    if (wc->vendor_err)
        note("the device adds vendor error %#x", wc->vendor_err);
    peer_listen(&c->peer);
    return peer_lost(&c->peer) && peer_report(&c->peer, "that completion");
}

bool post_failed(const char *call, int error)
{
    /* The calls return the error, and need not set errno. Some return only -1. */
    const char *name = error == -1 ? "no reason given" : strerror(abs(error));
    return fail("%s failed: %s\n  %s" SEE_DOCS, call, abs(error) == ENOMEM ? "ENOMEM" : name,
                vl_explain_post(error));
}

bool count_completions(struct connection *c, const struct ibv_wc *wc, int count)
{
    for (int i = 0; i < count; i++) {
        if (wc[i].status != IBV_WC_SUCCESS)
            continue;
        bool is_receive = wc[i].opcode & IBV_WC_RECV;
        (is_receive ? &c->receives : &c->sends)->succeeded++;
        if (is_receive && c->stopped && !c->run.abort_after)
            return fail("the peer sent more messages than were agreed\n"
                        "  Do both sides run the same version of the lesson?");
    }
    return true;
}

/* After a sleep that the CQ did not end. The end of the connection is no news once we have
 * stopped the QP ourselves. */
static bool alarms_harmless(struct connection *c, const char *waiting_for)
{
    if (c->stopped)
        return true;
    if (!async_events_harmless(c))
        return false;
    peer_listen(&c->peer);
    return peer_lost(&c->peer) || cm_events_harmless(c, waiting_for);
}

/* The timeout starts anew whenever the peer makes progress. */
static bool time_is_up(const struct connection *c, uint64_t since)
{
    return interrupted() || now() >= MAX(since, c->peer.progress_at) + c->options.timeout;
}

static bool give_up(const struct connection *c, const char *waiting_for)
{
    if (!interrupted() && !c->stopped && peer_lost(&c->peer))
        return peer_report(&c->peer, waiting_for);
    if (!interrupted() && c->plan.max_rd_atomic == 0 &&
        (c->ledger.reads > 0 || strstr(waiting_for, "READ")))
        return fail("timed out while waiting for %s\n"
                    "  The QP's max_rd_atomic is 0, so the device lets no READ out.",
                    waiting_for);
    return gave_up(c->options.timeout, waiting_for);
}

static bool only_interrupted(const struct vl_error *error)
{
    return error->code == ETIMEDOUT || error->code == EINTR || fail("%s" SEE_DOCS, error->text);
}

/* For what the last wait returned. By now the lesson has had its chance to answer that,
 * so reading the clock seldom delays a reply. */
static bool keep_up(struct connection *c, const char *waiting_for)
{
    if ((c->options.lesson->has & HAS_ROUND_TRIPS) &&
        (c->lapped != c->receives.succeeded || c->round_trips.last_lap == 0))
        latency_lap(&c->round_trips);
    c->lapped = c->receives.succeeded;
    if (!c->stopped)
        heartbeat(c);
    if (interrupted() || c->peer.silent)
        return gave_up(c->options.timeout,
                       interrupted() ? waiting_for : "a sign of life from the peer");
    return true;
}

int connection_wait(struct connection *c, struct ibv_wc *wc, int max, const char *waiting_for)
{
    if (!keep_up(c, waiting_for))
        return -1;
    for (uint64_t since = 0;;) {
        /* A request of ours that the peer's device refuses fails both QPs. The peer's word of
         * that can overtake our own completion, which tells more. So give that a last slice. */
        bool last = !c->stopped && peer_lost(&c->peer);
        struct vl_error error;
        int count = vl_wait_cq(c->cq, wc, max, since ? 0 : c->link.config.spin_us,
                               last || c->stopped ? -1 : c->alarms, SLICE_MS, &error);
        if (count > 0)
            return count_completions(c, wc, count) ? count : -1;
        since = since ? since : now();
        if ((count < 0 && !only_interrupted(&error)) || !alarms_harmless(c, waiting_for))
            return -1;
        if (last || time_is_up(c, since)) {
            give_up(c, waiting_for);
            return -1;
        }
    }
}

bool connection_sleep(struct connection *c, const char *waiting_for)
{
    for (uint64_t since = now(); !time_is_up(c, since) && !peer_lost(&c->peer);) {
        struct vl_error error;
        int woken = vl_sleep(c->cq, c->stopped ? -1 : c->alarms, SLICE_MS, &error);
        if (woken > 0)
            return true;
        if ((woken < 0 && !only_interrupted(&error)) || !alarms_harmless(c, waiting_for))
            return false;
    }
    /* An event that is on its way gets a moment more. If none comes, is the CQ empty? */
    struct ibv_wc wc;
    bool waiting = !interrupted() && ibv_poll_cq(c->cq, 1, &wc) == 1;
    if (waiting && !wait_until(&(struct pollfd){vl_fd(c->cq), POLLIN, 0}, 1, now() + SECOND / 4))
        return fail("lost wakeup: slept while a completion lay in the CQ\n"
                    "  Was the CQ armed, and polled again after that?" SEE_DOCS);
    return give_up(c, waiting_for);
}
