/* QP states and the transitions between them. */
#define _GNU_SOURCE
#include "hooks.h"

#define ADDRESSING (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define TUNING (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS)
#define MIGRATION (IBV_QP_CUR_STATE | IBV_QP_PATH_MIG_STATE)

/* The attributes of the three steps from RESET to RTS, by the state that each starts from. */
static const struct step {
    int required, optional;
} steps[][IBV_QPS_RTS] = {
    [IBV_QPT_RC] = {{ADDRESSING | IBV_QP_ACCESS_FLAGS, 0},
                    {PATH | RESPONDER, TUNING | IBV_QP_PKEY_INDEX},
                    {IBV_QP_SQ_PSN | REQUESTER, TUNING | MIGRATION | IBV_QP_MIN_RNR_TIMER}},
    [IBV_QPT_UC] = {{ADDRESSING | IBV_QP_ACCESS_FLAGS, 0},
                    {PATH, TUNING | IBV_QP_PKEY_INDEX},
                    {IBV_QP_SQ_PSN, TUNING | MIGRATION}},
    [IBV_QPT_UD] = {{ADDRESSING | IBV_QP_QKEY, 0},
                    {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
                    {IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY}},
};

static void add_attribute_names(struct text *text, const char *label, int mask)
{
    static const char *const names[] = {"STATE",
                                        "CUR_STATE",
                                        "EN_SQD_ASYNC_NOTIFY",
                                        "ACCESS_FLAGS",
                                        "PKEY_INDEX",
                                        "PORT",
                                        "QKEY",
                                        "AV",
                                        "PATH_MTU",
                                        "TIMEOUT",
                                        "RETRY_CNT",
                                        "RNR_RETRY",
                                        "RQ_PSN",
                                        "MAX_QP_RD_ATOMIC",
                                        "ALT_PATH",
                                        "MIN_RNR_TIMER",
                                        "SQ_PSN",
                                        "MAX_DEST_RD_ATOMIC",
                                        "PATH_MIG_STATE",
                                        "CAP",
                                        "DEST_QPN"};

    for (size_t bit = 0; bit < LENGTH(names); bit++) {
        if (mask & 1 << bit) {
            text_add(text, "%s IBV_QP_%s", label, names[bit]);
            label = ",";
        }
    }
}

static bool is_legal(enum ibv_qp_state from, enum ibv_qp_state to)
{
    switch (to) {
    case IBV_QPS_RESET:
        return true;
    case IBV_QPS_INIT:
        return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT;
    case IBV_QPS_RTS:
        return from >= IBV_QPS_RTR && from <= IBV_QPS_SQE;
    case IBV_QPS_SQD:
        return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    case IBV_QPS_ERR:
        return from != IBV_QPS_RESET;
    default:
        return false;
    }
}

/* The kernel enforces these rules on every device, but says only EINVAL. */
static bool explain_transition(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    enum ibv_qp_state from = qp_refresh_state(qp);
    enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
    struct text faults = {0};

    if (!is_legal(from, to)) {
        report_error(WRONG_STATE, &qp->modified_at, "QP %u cannot go from %s to %s%s", qp->number,
                     state_name(from), state_name(to),
                     mask & IBV_QP_STATE ? "" : " (the mask lacks IBV_QP_STATE)");
        return true;
    }
    if (from >= IBV_QPS_RTS || to != from + 1)
        return false;

    const struct step *step = &steps[qp->ibv->qp_type][from];
    add_attribute_names(&faults, " lacks", step->required & ~mask);
    add_attribute_names(&faults, faults.length ? " and may not have" : " may not have",
                        mask & ~(step->required | step->optional | IBV_QP_STATE));
    if (faults.length)
        report_error(WRONG_STATE, NULL, "the mask that takes %s QP %u from %s to %s%s",
                     qp_type_name(qp->ibv->qp_type), qp->number, state_name(from), state_name(to),
                     faults.chars);
    return faults.length > 0;
}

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
    trace_state(qp, from);
}

/* Not on iWARP, where some drivers leave the state out of their answer. */
enum ibv_qp_state qp_refresh_state(struct qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    if (!qp->device->iwarp && REAL(ibv_query_qp)(qp->ibv, &attr, IBV_QP_STATE, &init) == 0)
        qp_set_state(qp, attr.qp_state);
    return qp->state;
}

static void record_attributes(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct fact *self = &qp->self;

    if (mask & IBV_QP_ACCESS_FLAGS)
        self->access = attr->qp_access_flags;
    if (mask & IBV_QP_PATH_MTU)
        self->qp.mtu = attr->path_mtu;
    if (mask & IBV_QP_DEST_QPN)
        self->qp.peer.qpn = attr->dest_qp_num & 0xffffff;
    if (mask & IBV_QP_RQ_PSN)
        self->qp.receive_psn = attr->rq_psn & 0xffffff;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        self->qp.max_dest_rd_atomic = attr->max_dest_rd_atomic;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
        self->qp.max_rd_atomic = attr->max_rd_atomic;
    if (mask & IBV_QP_RNR_RETRY)
        qp->peer.rnr_retry = attr->rnr_retry;
    if (mask & IBV_QP_SQ_PSN) {
        self->qp.send_psn = attr->sq_psn & 0xffffff;
        qp->rts_at = current_call;
    }
    if (mask & IBV_QP_AV) {
        record_address(qp, &attr->ah_attr);
        qp->rtr_at = current_call;
    }
    /* The peer needs nothing that RTS sets, and each update costs a write. */
    if (mask & (IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC))
        peer_publish(qp);
    if ((mask & IBV_QP_SQ_PSN) && self->kind == FACT_QP)
        peer_look_ahead();
}

static int modify(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
    bool checked = !qp->device->iwarp, has_address = checked && (mask & IBV_QP_AV);
    bool address_ok = has_address && check_address(qp->ibv->context, &attr->ah_attr);

    if (has_address && (mask & IBV_QP_PATH_MTU))
        check_path_mtu(qp, attr->ah_attr.port_num, attr->path_mtu);
    strict_release(qp);

    int result = REAL(ibv_modify_qp)(qp->ibv, attr, mask);
    keep_errno();
    if (result == 0) {
        if (checked)
            record_attributes(qp, attr, mask);
        if (mask & IBV_QP_STATE) {
            qp_set_state(qp, attr->qp_state);
            qp->modified_at = current_call;
        }
    } else if (checked && !explain_transition(qp, attr, mask)) {
        explain_depth_failure(qp->ibv->context, attr, mask);
        if (address_ok)
            explain_address_failure(qp->ibv->context, &attr->ah_attr, result);
    }
    post_ex_attach(qp);
    return result;
}

EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int attr_mask)
{
    ENTER("ibv_modify_qp");
    struct qp *qp = record_of(&qps, ibv);
    int result = qp ? modify(qp, attr, attr_mask) : 0;

    leave();
    return qp ? result : REAL(ibv_modify_qp)(ibv, attr, attr_mask);
}
