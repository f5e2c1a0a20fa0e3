/* Local buffers: that they are registered, and allow what the request does. */
#define _GNU_SOURCE
#include "../hooks/hooks.h"

static bool lands_locally(const struct request *request)
{
    return request->opcode == OP_RECV || is_fetch(request->opcode);
}

/* A key with no record is no proof: there are ways to get one that the checker does not see. */
static void unknown_key(struct request *request, const struct span *span)
{
    const struct origin *gone = region_deregistered_at(request->queue->device, span->sge.lkey);

    if (gone) {
        report_error(BAD_LOCAL_BUFFER, gone,
                     REQUEST_FORMAT " uses lkey 0x%x, whose region was deregistered",
                     REQUEST_ARGS(request), span->sge.lkey);
        request->blamed = true;
    } else {
        note_once("lkey 0x%x is not from ibv_reg_mr; such buffers are checked only if they fail",
                  span->sge.lkey);
    }
}

static void resolve(struct request *request, struct span *span)
{
    const struct queue *queue = request->queue;
    struct region *region = map_get(&queue->device->regions_by_lkey, span->sge.lkey);

    if (!region) {
        unknown_key(request, span);
        return;
    }

    uint64_t offset = span->sge.addr - region->iova;
    if (offset > region->length || span->sge.length > region->length - offset) {
        report_error(BAD_LOCAL_BUFFER, &region->origin,
                     REQUEST_FORMAT " uses " SPAN_FORMAT ", but lkey 0x%x covers %" PRIu64
                                    " bytes at 0x%" PRIx64,
                     REQUEST_ARGS(request), SPAN_ARGS(span), region->lkey, region->length,
                     region->iova);
    } else if (region->pd->handle != queue->pd->handle) {
        report_error(BAD_LOCAL_BUFFER, &region->origin,
                     REQUEST_FORMAT " uses lkey 0x%x, from another protection domain than %s",
                     REQUEST_ARGS(request), region->lkey, queue->name);
    } else if (lands_locally(request) && !(region->access & IBV_ACCESS_LOCAL_WRITE)) {
        report_error(BAD_LOCAL_BUFFER, &region->origin,
                     REQUEST_FORMAT " writes to lkey 0x%x, which lacks IBV_ACCESS_LOCAL_WRITE",
                     REQUEST_ARGS(request), region->lkey);
    } else {
        span->region = region;
        span->host = region->host ? region->host + offset : NULL;
        region->users++;
        return;
    }
    request->blamed = true;
}

void buffers_posted(struct request *request)
{
    if (!has_source(request) && !lands_locally(request))
        return;
    for (int i = 0; i < request->span_count; i++) {
        struct span *span = &request->spans[i];

        if (span->sge.length)
            resolve(request, span);
        /* Even with buffer-overlap off: changed_posted() looks at the claims too. */
        if (span->host && lands_locally(request))
            overlap_claim(span);
    }
}

static void release(struct span *span)
{
    overlap_unclaim(span);
    if (span->region)
        span->region->users--;
    span->region = NULL;
    span->host = NULL;
}

void buffers_released(struct request *request)
{
    for (int i = 0; i < request->span_count; i++)
        release(&request->spans[i]);
}

void buffers_deregistered(struct request *request, const struct region *region)
{
    for (int i = 0; i < request->span_count; i++) {
        if (request->spans[i].region == region) {
            release(&request->spans[i]);
            request->hashed = false;
            request->blamed = true;
        }
    }
}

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
        report_warning(BAD_LOCAL_BUFFER, &request->origin,
                       REQUEST_FORMAT " was flushed with no failure before it, and no registered "
                                      "region has its lkey 0x%x",
                       REQUEST_ARGS(request), span->sge.lkey);
}

void explain_local_failure(const struct request *request, enum ibv_wc_status status)
{
    const struct span *span = without_region(request);

    if (span && status != IBV_WC_LOC_LEN_ERR)
        report_error(BAD_LOCAL_BUFFER, &request->origin,
                     REQUEST_FORMAT " failed with %s, and no registered region has its lkey 0x%x",
                     REQUEST_ARGS(request), status_name(status), span->sge.lkey);
    else if (request->opcode == OP_RECV && status != IBV_WC_LOC_PROT_ERR)
        report_error(BAD_LOCAL_BUFFER, &request->origin,
                     REQUEST_FORMAT " has room for %" PRIu64 " bytes, and failed with %s, %s",
                     REQUEST_ARGS(request), request->bytes, status_name(status),
                     status == IBV_WC_LOC_LEN_ERR ? "so the message was longer"
                                                  : "which on Soft-RoCE means a longer message");
}
