#define _GNU_SOURCE
#include "completions.h"

#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "cm.h"
#include "deadline.h"
#include "diagnosis.h"

#define SPIN_TIME (2 * MILLISECOND)
#define LEAST_PATIENCE (1 * MICROSECOND)
#define MOST_PATIENCE (SPIN_TIME / 4)
#define HEARTBEAT (50 * MILLISECOND)
enum { POLLS_IN_A_ROW = 16, MAX_PENALTY = 256 };

static void heartbeat(struct connection *c)
{
    struct waiter *w = &c->waiter;
    uint64_t time = roughly_now();
    if (time < w->next_heartbeat)
        return;
    if (w->next_heartbeat != 0) {
        peer_tell(&c->peer, PEER_PROGRESS, NULL);
        peer_listen(&c->peer);
    }
    uint64_t signs = c->peer.messages + c->ledger.recv.succeeded;
    if (signs != w->signs_of_life || w->next_heartbeat == 0)
        w->last_sign = time;
    w->signs_of_life = signs;
    w->silence = time - w->last_sign;
    w->next_heartbeat = time + MAX(HEARTBEAT, MIN(c->options.timeout / 10, SECOND));
    if (time > c->started + SECOND)
        status_line("%" PRIu64 " of %" PRIu64 " %s (%" PRIu64 "%%)", c->done, c->run.iters,
                    c->options.lesson->unit, 100 * c->done / c->run.iters);
}

bool completion_check(struct connection *c, const struct ibv_wc *wc)
{
    if (!ledger_retire(&c->ledger, wc))
        return explain_from_events(c);
    return wc->status == IBV_WC_SUCCESS || explain_failed_completion(c, wc);
}

int completions_poll(struct connection *c, struct ibv_wc *wc, int max)
{
    if (c->waiter.progressed)
        heartbeat(c);

    int count = ibv_poll_cq(c->cq, max, wc);
    if (count < 0) {
        fail("ibv_poll_cq failed\n  Did the CQ overflow? See docs/errors.md.");
        explain_from_events(c);
        return -1;
    }
    for (int i = 0; i < count; i++) {
        if (!completion_check(c, &wc[i])) {
            c->waiter.books_closed = true;
            return -1;
        }
    }
    c->waiter.progressed = count > 0;
    return count;
}

static int spin(struct connection *c, struct ibv_wc *wc, int max)
{
    struct waiter *w = &c->waiter;
    if (w->sleeps_due > 0) {
        w->sleeps_due--;
        return 0;
    }
    uint64_t patience = w->patience ? w->patience : MOST_PATIENCE;
    for (uint64_t start = now(), spun = 0, yields = 0; spun < SPIN_TIME; spun = now() - start) {
        if (spun > patience) {
            sched_yield();
            yields++;
        }
        for (int i = 0; i < POLLS_IN_A_ROW; i++) {
            int count = completions_poll(c, wc, max);
            if (count != 0) {
                bool yield_paid = yields == 1 && i == 0;
                w->patience = yield_paid ? MAX(patience / 2, LEAST_PATIENCE)
                                         : MIN(patience + patience / 4, MOST_PATIENCE);
                w->penalty /= 2;
                return count;
            }
        }
    }
    w->sleeps_due = w->penalty;
    w->penalty = MIN(2 * w->penalty + 1, MAX_PENALTY);
    return 0;
}

bool completions_arm(struct connection *c)
{
    pause_for(c->options.arm_delay);
    int error = ibv_req_notify_cq(c->cq, 0);
    return !error || fail("ibv_req_notify_cq failed: %s\n  See docs/errors.md.", strerror(error));
}

bool completions_sleep(struct connection *c, const char *waiting_for)
{
    uint64_t start = now();
    while (!peer_lost(&c->peer)) {
        struct pollfd watch[] = {{c->channel->fd, POLLIN, 0},
                                 {c->device.context->async_fd, POLLIN, 0},
                                 {c->peer.socket, POLLIN, 0},
                                 {cm_event_fd(c), POLLIN, 0}};
        if (!wait_until(watch, 4, MAX(start, c->peer.progress_at) + c->options.timeout))
            break;
        struct ibv_cq *cq;
        void *unused;
        if (watch[0].revents && ibv_get_cq_event(c->channel, &cq, &unused) == 0) {
            ibv_ack_cq_events(cq, 1);
            return true;
        }
        if (watch[1].revents && !async_events_harmless(c))
            return false;
        if (watch[2].revents)
            peer_listen(&c->peer);
        else if (watch[3].revents && !cm_event_harmless(c, waiting_for))
            return false;
    }
    return explain_silence(c, waiting_for);
}

int completions_wait(struct connection *c, struct ibv_wc *wc, int max, const char *waiting_for)
{
    if (interrupted() || c->waiter.silence > c->options.timeout) {
        gave_up(c->options.timeout, interrupted() ? waiting_for : "a sign of life from the peer");
        return -1;
    }
    int count = completions_poll(c, wc, max);
    if (count == 0 && !c->options.events)
        count = spin(c, wc, max);
    while (count == 0) {
        if (!completions_arm(c))
            return -1;
        count = completions_poll(c, wc, max);
        if (count != 0)
            break;
        if (!completions_sleep(c, waiting_for))
            return -1;
        count = completions_poll(c, wc, max);
    }
    return count;
}

void consume_slowly(struct connection *c)
{
    if (c->options.consumer_delay > 0 && !peer_lost(&c->peer)) {
        pause_for(c->options.consumer_delay);
        heartbeat(c);
    }
}
