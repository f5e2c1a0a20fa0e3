/* What a failed completion means. */
#define _GNU_SOURCE
#include "rules.h"

RULE(WR_ID_AMBIGUOUS, "wr-id-ambiguous", "failed completions that cannot be told apart",
     "write_notify");

enum {
    TWIN_SEARCH = 256 /* requests looked at in each queue, so that a long flush stays linear */
};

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
        &WR_ID_AMBIGUOUS, &request->origin, "give every request its own wr_id, unsignaled ones too",
        "a failed completion on QP %u has wr_id %s, which fits %s %s and "
        "also %s %s; unsignaled requests complete too when they fail, and with no opcode",
        qp->number, wr_id_name(request->wr_id).chars, request->signaled ? "a" : "an unsignaled",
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
        check_peer(qp);
        break;
    default:
        break;
    }
}

void explain_completion(struct qp *qp, const struct cq *cq, struct request *request,
                        enum ibv_wc_status status)
{
    explain_failure(qp, request, status);
    if (!qp->ambiguity_reported)
        check_ambiguity(qp, cq, request);
}
