/* That the two ends of a connection agree. */
#define _GNU_SOURCE
#include "rules.h"

static void report_disagreement(struct qp *qp, const struct fact *peer)
{
    const struct fact *self = &qp->self;

    if (self->qp.peer.qpn != peer->qp.own.qpn) {
        report_error(&BAD_ADDRESS, &qp->rtr_at,
                     "set dest_qp_num to the number that the peer sent for this very connection, "
                     "and check its byte order",
                     "QP %u sends to QPN %u, but the QP that waits for it at %s is %u", qp->number,
                     self->qp.peer.qpn, gid_name(peer->qp.own.gid).chars, peer->qp.own.qpn);
        return;
    }
    if (self->qp.send_psn != peer->qp.receive_psn)
        report_error(
            &BAD_ADDRESS, &qp->rts_at,
            "set sq_psn to the PSN that this side announced, and the peer's rq_psn to the same",
            "QP %u starts at sq_psn %u, but its peer, QP %u, has rq_psn %u", qp->number,
            self->qp.send_psn, peer->qp.own.qpn, peer->qp.receive_psn);
    if (self->qp.mtu != peer->qp.mtu)
        report_error(&MTU_MISMATCH, &qp->rtr_at,
                     "exchange the ports' active_mtu, and use the smaller on both sides",
                     "QP %u has a path MTU of %d, but its peer, QP %u, has %d", qp->number,
                     mtu_bytes(self->qp.mtu), peer->qp.own.qpn, mtu_bytes(peer->qp.mtu));
}

void check_peer(struct qp *qp)
{
    const struct fact *peer = peer_search(qp);

    if (peer)
        report_disagreement(qp, peer);
}
