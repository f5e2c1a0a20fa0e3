/* The outstanding requests of each queue, counted as hardware counts them: a slot is free again
 * only when the program has polled a completion for it or for a later request. */
#define _GNU_SOURCE
#include <stdlib.h>

#include "../hooks/hooks.h"

enum {
    SLACK = 4096 /* requests kept beyond what a queue and its CQ can hold */
};

uint64_t last_request_id;

struct request *request_new(struct queue *queue, int opcode, uint64_t wr_id,
                            const struct ibv_sge *sges, int count)
{
    /* The count may be garbage, in which case the list is not there to be read. */
    bool too_many = count < 0 || (uint32_t)count > queue->max_sge;
    if (too_many) {
        report_error(LIMIT_EXCEEDED, queue->qp ? &queue->qp->origin : NULL,
                     "num_sge is %d, but %s takes at most %u", count, queue->name, queue->max_sge);
        count = 0;
    }

    struct request *request = allocate_unset(sizeof *request + count * sizeof(struct span));
    *request = (struct request){.queue = queue,
                                .origin = current_call,
                                .id = ++last_request_id,
                                .wr_id = wr_id,
                                .opcode = opcode,
                                .signaled = true,
                                .blamed = too_many,
                                .span_count = count};
    for (int i = 0; i < count; i++) {
        request->spans[i] = (struct span){.sge = sges[i], .owner = request};
        request->bytes += sges[i].length;
    }
    return request;
}

static void count_request(const struct request *request, int change)
{
    struct queue *queue = request->queue;

    queue->count += change;
    if (!request->signaled)
        return;
    queue->signaled += change;
    if (queue->cq && request->opcode == OP_RECV)
        queue->cq->owed_receives += change;
    else if (queue->cq)
        queue->cq->owed_sends += change;
}

void ledger_add(struct request *request)
{
    struct queue *queue = request->queue;

    request->previous = queue->tail;
    *(queue->tail ? &queue->tail->next : &queue->head) = request;
    queue->tail = request;
    count_request(request, 1);
}

void ledger_remove(struct request *request)
{
    struct queue *queue = request->queue;

    *(request->previous ? &request->previous->next : &queue->head) = request->next;
    *(request->next ? &request->next->previous : &queue->tail) = request->previous;
    count_request(request, -1);
    buffers_released(request);
    free(request);
}

void ledger_clear(struct queue *queue)
{
    for (struct request *request = queue->head, *next; request; request = next) {
        next = request->next;
        ledger_remove(request);
    }
}

void ledger_give_up(struct queue *queue, const char *reason)
{
    note_once("%s is no longer checked: %s", queue->name, reason);
    queue->untracked = true;
    ledger_clear(queue);
}

/* A lenient device lets a program post for ever without polling. Memory must not follow. */
void ledger_trim(struct queue *queue)
{
    uint64_t limit = 2 * (uint64_t)queue->capacity + SLACK + (queue->cq ? queue->cq->ibv->cqe : 0);

    for (struct request *oldest = queue->head, *next; oldest && queue->count > limit;
         oldest = next) {
        if (oldest->signaled) {
            ledger_give_up(queue, "it is thousands of requests past its size");
            return;
        }
        next = oldest->next;
        ledger_remove(oldest);
    }
}

/* In the error state requests are flushed unread, and their completions may be ambiguous. */
bool ledger_checkable(const struct queue *queue)
{
    return !queue->untracked && !(queue->qp && queue->qp->failed);
}

void ledger_each_queue(void (*visit)(struct queue *, const struct region *),
                       const struct region *region)
{
    MAP_EACH (qp, qp, &qps) {
        visit(&qp->sq, region);
        visit(&qp->rq, region);
    }
    MAP_EACH (srq, srq, &srqs)
        visit(&srq->queue, region);
}

static void report_overflow(const struct request *request)
{
    const struct queue *queue = request->queue;
    const struct origin *oldest = queue->head == request ? NULL : &queue->head->origin;
    bool receive = request->opcode == OP_RECV;

    if (!receive && oldest && queue->signaled == (uint32_t)request->signaled)
        report_error(NEVER_SIGNALED, oldest,
                     "%s holds %u requests and is full of unsignaled ones, so no completion can "
                     "ever make room for " REQUEST_FORMAT,
                     queue->name, queue->capacity, REQUEST_ARGS(request));
    else
        report_error(receive ? RQ_OVERFLOW : SQ_OVERFLOW, oldest,
                     REQUEST_FORMAT " makes %u outstanding on %s, which holds %u",
                     REQUEST_ARGS(request), queue->count, queue->name, queue->capacity);
}

/* Signaled sends are sure to complete. Receives complete only if the peer sends, or on a flush. */
static void check_cq_room(const struct request *request, const struct cq *cq)
{
    uint32_t size = cq->ibv->cqe;

    if (request->opcode != OP_RECV && cq->owed_sends > size)
        report_error(CQ_OVERRUN, &cq->origin,
                     REQUEST_FORMAT " makes %u signaled sends outstanding on a CQ that holds %u",
                     REQUEST_ARGS(request), cq->owed_sends, size);
    else if (cq->owed_sends + cq->owed_receives > size)
        report_warning(CQ_OVERRUN, &cq->origin,
                       REQUEST_FORMAT " makes %u completions owed to a CQ that holds %u: %u for "
                                      "receives and %u for signaled sends",
                       REQUEST_ARGS(request), cq->owed_sends + cq->owed_receives, size,
                       cq->owed_receives, cq->owed_sends);
}

/* For the request that was added last. */
void check_room(const struct request *request)
{
    const struct queue *queue = request->queue;
    bool may_overcount = !queue->qp && queue->inexact;

    if (queue->count > queue->capacity && !may_overcount)
        report_overflow(request);
    else if (request->signaled && queue->cq)
        check_cq_room(request, queue->cq);
}
