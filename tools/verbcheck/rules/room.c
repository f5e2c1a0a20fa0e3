/* That queues and CQs have room for what is posted. */
#define _GNU_SOURCE
#include "rules.h"

RULE(SQ_OVERFLOW, "sq-overflow", "more sends outstanding than the queue holds", "read_loop");
RULE(RQ_OVERFLOW, "rq-overflow", "more receives outstanding than the queue holds", "pingpong");
RULE(NEVER_SIGNALED, "never-signaled", "a send queue full of unsignaled requests", "write_notify");
RULE(CQ_OVERRUN, "cq-overrun", "more completions owed than the CQ holds", "write_notify");

#define REPOST "fill the queue once, then post one receive for each that completes"
#define SIZE_THE_CQ "size the CQ for all the queues that feed it"

static void report_overflow(const struct request *request)
{
    const struct queue *queue = request->queue;
    const struct origin *oldest = queue->head == request ? NULL : &queue->head->origin;
    bool receive = request->opcode == OP_RECV;

    if (!receive && oldest && queue->signaled == (uint32_t)request->signaled)
        report_error(
            &NEVER_SIGNALED, oldest,
            "set IBV_SEND_SIGNALED at least once in every max_send_wr requests, and poll for it",
            "%s holds %u requests and is full of unsignaled ones, so no completion can "
            "ever make room for " REQUEST_FORMAT,
            queue->name, queue->capacity, REQUEST_ARGS(request));
    else
        report_error(receive ? &RQ_OVERFLOW : &SQ_OVERFLOW, oldest,
                     receive ? REPOST
                             : "count outstanding requests, and poll a completion before posting "
                               "past max_send_wr",
                     REQUEST_FORMAT " makes %u outstanding on %s, which holds %u",
                     REQUEST_ARGS(request), queue->count, queue->name, queue->capacity);
}

/* Signaled sends are sure to complete. Receives complete only if the peer sends, or on a flush. */
static void check_cq_room(const struct request *request, const struct cq *cq)
{
    uint32_t size = cq->ibv->cqe;

    if (request->opcode != OP_RECV && cq->owed_sends > size)
        report_error(&CQ_OVERRUN, &cq->origin,
                     "signal fewer requests, poll before posting more, or make the CQ larger",
                     REQUEST_FORMAT " makes %u signaled sends outstanding on a CQ that holds %u",
                     REQUEST_ARGS(request), cq->owed_sends, size);
    else if (cq->owed_sends + cq->owed_receives > size)
        report_warning(&CQ_OVERRUN, &cq->origin, SIZE_THE_CQ,
                       REQUEST_FORMAT " makes %u completions owed to a CQ that holds %u: %u for "
                                      "receives and %u for signaled sends",
                       REQUEST_ARGS(request), cq->owed_sends + cq->owed_receives, size,
                       cq->owed_receives, cq->owed_sends);
}

static void check_room(struct request *request)
{
    const struct queue *queue = request->queue;

    if (queue->count > queue->capacity && !may_overcount(queue))
        report_overflow(request);
    else if (request->signaled && queue->cq)
        check_cq_room(request, queue->cq);
}
ON(receive_posted, check_room);

static void check_send(struct qp *qp, struct request *request, const struct ibv_send_wr *wr)
{
    (void)qp, (void)wr;
    check_room(request);
}
ON(send_posted, check_send);

void explain_full_srq(const struct queue *queue)
{
    report_error(&RQ_OVERFLOW, NULL, REPOST, "%s holds %u receives, and is full", queue->name,
                 queue->capacity);
}

void explain_cq_error(const struct cq *cq)
{
    if (cq->owed_sends + cq->owed_receives > (uint32_t)cq->ibv->cqe)
        report_error(&CQ_OVERRUN, &cq->origin, SIZE_THE_CQ,
                     "the device reports an error on a CQ that holds %d completions and is owed %u",
                     cq->ibv->cqe, cq->owed_sends + cq->owed_receives);
}
