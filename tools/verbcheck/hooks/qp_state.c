/* Follows a QP's state, whether the program or the device changed it. */
#define _GNU_SOURCE
#include "hooks.h"

/* A reset discards requests with no completion. Some providers also purge the QP's completions
 * from the CQ and others leave them, so the counts are no longer exact. */
static void discard_requests(struct qp *qp)
{
    wr_list_clear(&qp->held);
    qp->sq.inexact |= qp->sq.count > 0;
    qp->rq.inexact |= qp->rq.count > 0;
    if (qp->srq && qp->state >= IBV_QPS_RTR)
        qp->srq->queue.inexact = true;
    ledger_clear(&qp->sq);
    ledger_clear(&qp->rq);
    peer_disconnect(qp);
}

void qp_set_state(struct qp *qp, enum ibv_qp_state state)
{
    enum ibv_qp_state from = qp->state;

    if (state == IBV_QPS_RESET)
        discard_requests(qp);
    if (state == from)
        return;
    qp->state = state;
    qp->failed = state == IBV_QPS_ERR || state == IBV_QPS_SQE;
    if (state == IBV_QPS_RTR)
        qp->sq.cq->connected = qp->rq.cq->connected = true;
    if (qp->failed && qp->self.kind == FACT_QP && qp->fact) {
        qp->self.qp.failed = true;
        share_put(&qp->fact, &qp->self);
    }
    trace_state(qp, from);
}

void qp_refresh_state(struct qp *qp)
{
    enum ibv_qp_state state = qp_device_state(qp);

    if (state != qp->state)
        qp_set_state(qp, state);
}
