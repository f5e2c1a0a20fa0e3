/* Finds the other end of a connected QP among the shared facts, and compares the two.
 *
 * The search starts at the first send, when the peer has to be ready. A peer is a QP that this
 * one points at and that points back. Nothing is held against a program until the facts have been
 * read afresh and their process is known to be alive. */
#define _GNU_SOURCE
#include <string.h>
#include <unistd.h>

#include "peer.h"

enum {
    MAX_SEARCHES = 4,
    LIVENESS_WAITS = 40, /* a live process beats four times in as many waits */
    LIVENESS_WAIT_US = 25000
};

enum match {
    NO_MATCH,
    WRONG_QPN, /* it waits for this QP and its PSN, but this QP points at another number */
    AT_ODDS,
    AGREED
};

static unsigned unseen_and_gone;

void peer_publish(struct qp *qp)
{
    if (qp->self.kind != FACT_QP)
        return;
    qp->self.device = qp->device->id;
    qp->self.pd = qp->sq.pd->handle;
    qp->self.qp.own.qpn = qp->number;
    share_put(&qp->fact, &qp->self);
    share_start();
}

/* For a QP on an SRQ this counts receives that other QPs may yet take, so it errs high. */
uint64_t receive_bound(struct qp *qp)
{
    const struct queue *queue = receive_queue(qp);

    return qp->failed || queue->untracked ? UINT64_MAX : qp->peer.receives + queue->count;
}

void publish_receive_bounds(void)
{
    bool any = false;

    MAP_EACH (qp, qp, &qps) {
        if (qp->fact && qp->self.qp.receive_bound != receive_bound(qp)) {
            qp->self.qp.receive_bound = receive_bound(qp);
            share_put(&qp->fact, &qp->self);
        }
        any |= qp->fact != 0;
    }
    if (any)
        share_beat();
}

/* Reading the folder takes milliseconds when it is remote. Done once during set-up, it often
 * spares the first send the wait. */
void peer_look_ahead(void)
{
    static bool done;

    if (!done)
        share_scan();
    done = true;
}

static bool points_at_port(const struct fact *from, const struct fact *to)
{
    if (from->qp.global)
        return memcmp(from->qp.peer.gid, to->qp.own.gid, sizeof to->qp.own.gid) == 0;
    return from->qp.peer.lid == to->qp.own.lid;
}

static enum match compare(const struct qp *qp, const struct fact *other)
{
    const struct fact *self = &qp->self;

    if (other->kind != FACT_QP || other->qp.peer.qpn != qp->number ||
        !points_at_port(self, other) || !points_at_port(other, self))
        return NO_MATCH;

    bool psn_agrees = self->qp.send_psn == other->qp.receive_psn;
    if (self->qp.peer.qpn != other->qp.own.qpn)
        return psn_agrees ? WRONG_QPN : NO_MATCH;
    return psn_agrees && self->qp.mtu == other->qp.mtu ? AGREED : AT_ODDS;
}

static void detach(struct qp *qp)
{
    if (qp->peer.sheet)
        qp->peer.sheet->users--;
    qp->peer.sheet = NULL;
}

static enum match attach_best(struct qp *qp)
{
    enum match best = NO_MATCH;

    detach(qp);
    for (struct sheet *sheet = &own_sheet; sheet; sheet = sheet->next) {
        for (size_t slot = 1; slot < sheet->count; slot++) {
            enum match match = compare(qp, &sheet->facts[slot]);

            if (match > best || (match && match == best && sheet->alive)) {
                best = match;
                qp->peer.sheet = sheet;
                qp->peer.slot = slot;
            }
        }
    }
    if (qp->peer.sheet)
        qp->peer.sheet->users++;
    return best;
}

const struct fact *peer_fact(const struct qp *qp)
{
    const struct sheet *sheet = qp->peer.sheet;

    if (!sheet || qp->peer.slot >= sheet->count || !compare(qp, &sheet->facts[qp->peer.slot]))
        return NULL;
    return &sheet->facts[qp->peer.slot];
}

struct qp *local_peer(const struct qp *qp)
{
    const struct fact *peer = qp->peer.sheet == &own_sheet ? peer_fact(qp) : NULL;

    if (!peer)
        return NULL;
    MAP_EACH (device, device, &devices)
        if (device->id == peer->device)
            return map_get(&device->qps_by_number, peer->qp.own.qpn);
    return NULL;
}

/* A process killed on another host leaves its file behind, and only its silence gives it away.
 * This side keeps beating while it waits, since the peer may be waiting for the same reason. */
const struct fact *peer_confirm(struct qp *qp)
{
    struct sheet *sheet = qp->peer.sheet;

    if (!sheet)
        return NULL;
    for (int i = 0; share_reload(sheet) && !sheet->alive && i < LIVENESS_WAITS; i++) {
        publish_receive_bounds();
        usleep(LIVENESS_WAIT_US);
    }
    if (!sheet->alive) {
        detach(qp);
        qp->peer.searches = MAX_SEARCHES;
    }
    return peer_fact(qp);
}

const struct fact *peer_search(struct qp *qp)
{
    if (qp->peer.sheet || qp->self.kind != FACT_QP || qp->peer.searches >= MAX_SEARCHES)
        return NULL;
    qp->peer.searches++;
    if (attach_best(qp) == AGREED)
        return NULL;
    detach(qp);
    share_scan();
    return attach_best(qp) == AGREED ? NULL : peer_confirm(qp);
}

static bool is_unseen(const struct qp *qp)
{
    return qp->peer.wanted && !qp->peer.sheet;
}

void peer_disconnect(struct qp *qp)
{
    unseen_and_gone += is_unseen(qp);
    detach(qp);
    share_drop(&qp->fact);
    memset(&qp->peer, 0, sizeof qp->peer);
    memset(&qp->self, 0, sizeof qp->self);
}

unsigned peer_unseen_count(void)
{
    unsigned count = unseen_and_gone;

    MAP_EACH (qp, qp, &qps)
        count += is_unseen(qp);
    return count;
}
