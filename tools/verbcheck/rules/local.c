/* Local buffers: that they are registered, and allow what the request does. */
#define _GNU_SOURCE
#include "rules.h"

RULE(BAD_LOCAL_BUFFER, "bad-local-buffer",
     "wrong lkey, range, access or protection domain; memory that is gone", "pingpong");

/* A key with no record is no proof: there are ways to get one that the checker does not see. */
static bool report_unknown_key(const struct request *request, uint32_t lkey)
{
    const struct origin *gone = key_departed_at(request->queue->device, lkey);

    if (gone)
        report_error(&BAD_LOCAL_BUFFER, gone,
                     "keep a region registered for as long as requests use it",
                     REQUEST_FORMAT " uses lkey 0x%x, whose region was deregistered",
                     REQUEST_ARGS(request), lkey);
    else
        note_once("lkey 0x%x is not from ibv_reg_mr; such buffers are checked only if they fail",
                  lkey);
    return gone;
}

static bool report_fault(const struct request *request, const struct span *span)
{
    const struct queue *queue = request->queue;
    const struct region *region = map_get(&queue->device->regions_by_lkey, span->sge.lkey);

    if (!region)
        return report_unknown_key(request, span->sge.lkey);
    if (span->fault == SPAN_OUTSIDE)
        report_error(&BAD_LOCAL_BUFFER, &region->origin,
                     "use the lkey of a region that holds the whole buffer",
                     REQUEST_FORMAT " uses " SPAN_FORMAT ", but lkey 0x%x covers %" PRIu64
                                    " bytes at 0x%" PRIx64,
                     REQUEST_ARGS(request), SPAN_ARGS(span), region->lkey, region->length,
                     region->iova);
    else if (span->fault == SPAN_OTHER_PD)
        report_error(&BAD_LOCAL_BUFFER, &region->origin,
                     "register the buffer in the PD that the queue was created in",
                     REQUEST_FORMAT " uses lkey 0x%x, from another protection domain than %s",
                     REQUEST_ARGS(request), region->lkey, queue->name);
    else
        report_error(&BAD_LOCAL_BUFFER, &region->origin,
                     "add IBV_ACCESS_LOCAL_WRITE to the region's access flags",
                     REQUEST_FORMAT " writes to lkey 0x%x, which lacks IBV_ACCESS_LOCAL_WRITE",
                     REQUEST_ARGS(request), region->lkey);
    return true;
}

static void check_buffers(struct request *request)
{
    for (int i = 0; i < request->span_count; i++)
        if (request->spans[i].fault)
            request->blamed |= report_fault(request, &request->spans[i]);
}
ON(receive_posted, check_buffers);

static void check_send(struct qp *qp, struct request *request, const struct ibv_send_wr *wr)
{
    (void)qp, (void)wr;
    check_buffers(request);
}
ON(send_posted, check_send);

static const struct span *without_region(const struct request *request)
{
    for (int i = 0; i < request->span_count; i++)
        if (request->spans[i].sge.length && !request->spans[i].region)
            return &request->spans[i];
    return NULL;
}

/* Soft-RoCE in Linux 6.12 flushes a send with a bad lkey. A flush has other causes too, so this
 * is no proof. */
void explain_first_flush(const struct request *request)
{
    const struct span *span = without_region(request);

    if (span)
        report_warning(&BAD_LOCAL_BUFFER, &request->origin,
                       "take sge.lkey from the region's lkey field",
                       REQUEST_FORMAT " was flushed with no failure before it, and no registered "
                                      "region has its lkey 0x%x",
                       REQUEST_ARGS(request), span->sge.lkey);
}

void explain_local_failure(const struct request *request, enum ibv_wc_status status)
{
    const struct span *span = without_region(request);

    if (span && status != IBV_WC_LOC_LEN_ERR)
        report_error(&BAD_LOCAL_BUFFER, &request->origin,
                     "take sge.lkey from the region's lkey field",
                     REQUEST_FORMAT " failed with %s, and no registered region has its lkey 0x%x",
                     REQUEST_ARGS(request), status_name(status), span->sge.lkey);
    else if (request->opcode == OP_RECV && status != IBV_WC_LOC_PROT_ERR)
        report_error(&BAD_LOCAL_BUFFER, &request->origin,
                     "post receives as long as the longest message",
                     REQUEST_FORMAT " has room for %" PRIu64 " bytes, and failed with %s, %s",
                     REQUEST_ARGS(request), request->bytes, status_name(status),
                     status == IBV_WC_LOC_LEN_ERR ? "so the message was longer"
                                                  : "which on Soft-RoCE means a longer message");
}
