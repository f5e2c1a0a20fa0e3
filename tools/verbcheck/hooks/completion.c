/* Matches each completion to its request, and retires what it covers. */
#define _GNU_SOURCE
#include "hooks.h"

enum {
    TWIN_SEARCH = 256 /* requests looked at in each queue, so that a long flush stays linear */
};

/* A send queue completes in order. Unsignaled requests are skipped, unless they fail. */
static struct request *match_send(const struct queue *queue, const struct ibv_wc *wc)
{
    for (struct request *request = queue->head; request; request = request->next) {
        if (request->wr_id == wc->wr_id && (request->signaled || wc->status != IBV_WC_SUCCESS))
            return request;
        if (request->signaled)
            break;
    }
    return NULL;
}

/* An SRQ feeds several QPs, whose completions may overtake each other. */
static struct request *match_receive(const struct queue *queue, const struct ibv_wc *wc)
{
    for (struct request *request = queue->head; request; request = request->next) {
        if (request->wr_id == wc->wr_id)
            return request;
        if (queue->qp)
            break;
    }
    return NULL;
}

/* A failed completion has no opcode, so only its CQ and wr_id say which queue it is from. */
static struct request *match_failed(struct qp *qp, const struct cq *cq, const struct ibv_wc *wc)
{
    struct request *send = qp->sq.cq == cq ? match_send(&qp->sq, wc) : NULL;
    struct request *receive = qp->rq.cq == cq ? match_receive(receive_queue(qp), wc) : NULL;
    bool receive_status = wc->status == IBV_WC_WR_FLUSH_ERR || wc->status == IBV_WC_LOC_LEN_ERR;

    return send && !(receive && receive_status) ? send : receive;
}

static struct request *match_successful(struct qp *qp, const struct ibv_wc *wc)
{
    bool receive = wc->opcode & IBV_WC_RECV;
    struct queue *queue = receive ? receive_queue(qp) : &qp->sq;
    struct request *request = receive ? match_receive(queue, wc) : match_send(queue, wc);

    if (!request && ledger_checkable(queue) && !queue->inexact)
        ledger_give_up(queue, "a completion matches no request that verbcheck saw");
    qp->peer.receives += receive;
    return request;
}

/* Signaled requests of one kind can still be told apart by their order. */
static const struct request *twin_in(const struct queue *queue, const struct request *request)
{
    const struct request *other = queue->head;

    for (int i = 0; other && i < TWIN_SEARCH; other = other->next, i++)
        if (other != request && other->wr_id == request->wr_id &&
            (other->opcode != request->opcode || !other->signaled || !request->signaled))
            return other;
    return NULL;
}

static void check_ambiguity(struct qp *qp, const struct cq *cq, const struct request *request)
{
    const struct request *twin = qp->sq.cq == cq ? twin_in(&qp->sq, request) : NULL;

    if (!twin && qp->rq.cq == cq)
        twin = twin_in(receive_queue(qp), request);
    if (!twin)
        return;
    qp->ambiguity_reported = true;
    report_warning(
        WR_ID_AMBIGUOUS, &request->origin,
        "a failed completion on QP %u has wr_id %" PRIu64 ", which fits %s %s and "
        "also %s %s; unsignaled requests complete too when they fail, and with no opcode",
        qp->number, request->wr_id, request->signaled ? "a" : "an unsignaled",
        opcode_name(request->opcode), twin->signaled ? "a" : "an unsignaled",
        opcode_name(twin->opcode));
}

/* With shared wr_ids the match may have fallen on an earlier request that cannot fail this way. */
static struct request *culprit(struct request *match, bool (*can_fail)(int opcode))
{
    for (struct request *request = match; request; request = request->next) {
        if (request->wr_id == match->wr_id && can_fail(request->opcode))
            return request->blamed ? NULL : request;
        if (request->signaled)
            break;
    }
    return NULL;
}

static bool is_one_sided(int opcode)
{
    return is_fetch(opcode) || is_write(opcode);
}

static void explain_failure(struct qp *qp, struct request *request, enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RNR_RETRY_EXC_ERR:
        request = culprit(request, needs_receive);
        if (request)
            explain_rnr_failure(qp, request);
        break;
    case IBV_WC_REM_ACCESS_ERR:
        request = culprit(request, is_one_sided);
        if (request)
            explain_remote_failure(qp, request);
        break;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
        if (!request->blamed)
            explain_local_failure(request, status);
        break;
    case IBV_WC_WR_FLUSH_ERR:
        if (!qp->failed && !request->blamed && request->opcode != OP_RECV)
            explain_first_flush(request);
        break;
    case IBV_WC_RETRY_EXC_ERR:
        peer_search(qp);
        break;
    default:
        break;
    }
}

/* Returns how many earlier requests went with it. */
static unsigned retire(struct qp *qp, struct request *request, bool succeeded)
{
    struct queue *queue = request->queue;
    unsigned covered = 0;

    for (struct request *each = request->opcode == OP_RECV ? request : queue->head, *next;;
         each = next, covered++) {
        bool last = each == request;

        next = each->next;
        if (succeeded)
            changed_completed(qp, each);
        ledger_remove(each);
        queue->retired++;
        if (last)
            return covered;
    }
}

bool completion_polled(struct cq *cq, const struct ibv_wc *wc)
{
    struct qp *qp = map_get(&cq->device->qps_by_number, wc->qp_num);
    bool succeeded = wc->status == IBV_WC_SUCCESS;
    struct request *request = NULL, copy;
    unsigned covered = 0;

    cq->delivered++;
    if (qp)
        request = succeeded ? match_successful(qp, wc) : match_failed(qp, cq, wc);
    if (request) {
        if (!succeeded) {
            explain_failure(qp, request, wc->status);
            if (!qp->ambiguity_reported)
                check_ambiguity(qp, cq, request);
        } else if (request->queue->retired == 0 && qp->peer.wanted) {
            peer_search(qp); /* the peer may have connected after the first send */
        }
        wakeup_completed(cq, request);
        copy = *request;
        covered = retire(qp, request, succeeded);
    }
    trace_completion(cq, wc, qp, request ? &copy : NULL, covered);
    if (request && !succeeded && !qp->failed) {
        if (qp->ibv->qp_type == IBV_QPT_RC)
            qp_set_state(qp, IBV_QPS_ERR);
        else
            qp_refresh_state(qp);
    }
    return request && copy.opcode == OP_RECV;
}
