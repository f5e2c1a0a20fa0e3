/* Local buffers: that they are registered, that a source stays as it was, and that no two
 * outstanding requests land on the same bytes. */
#define _GNU_SOURCE
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checker.h"

#define SPAN_FORMAT "%u bytes at 0x%" PRIx64
#define SPAN_ARGS(span) (span)->sge.length, (span)->sge.addr
#define SOURCE_FORMAT "the source of " REQUEST_FORMAT " (%" PRIu64 " bytes, from 0x%" PRIx64 ")"
#define SOURCE_ARGS(request) REQUEST_ARGS(request), (request)->bytes, (request)->spans[0].sge.addr

enum {
    NEARBY = 8 /* requests at the head of a queue that may share a buffer with the other queue */
};

/* The spans that the device will write, which are disjoint, as a tsearch(3) tree. */
static void *claims;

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

/* Spans that overlap compare equal. */
static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left, *b = right;

    if ((uintptr_t)a->host + a->sge.length <= (uintptr_t)b->host)
        return -1;
    return (uintptr_t)b->host + b->sge.length <= (uintptr_t)a->host;
}

static void unclaim(struct span *span)
{
    if (span->claimed)
        tdelete(span, &claims, compare_spans);
    span->claimed = false;
}

static void claim(struct span *span)
{
    for (;;) {
        struct span **found = tsearch(span, &claims, compare_spans);

        if (!found)
            return;

        struct span *other = *found;
        if (other == span) {
            span->claimed = true;
            return;
        }
        if (ledger_checkable(other->owner->queue)) {
            report_warning(BUFFER_OVERLAP, &other->owner->origin,
                           REQUEST_FORMAT " lands on " SPAN_FORMAT ", while " REQUEST_FORMAT
                                          " is outstanding on " SPAN_FORMAT,
                           REQUEST_ARGS(span->owner), SPAN_ARGS(span), REQUEST_ARGS(other->owner),
                           SPAN_ARGS(other));
            return;
        }
        unclaim(other);
    }
}

/* Pages stay pinned after munmap, so the device can read what would crash the checker. */
static bool is_mapped(const struct span *span)
{
    size_t offset = (uintptr_t)span->host & (getpagesize() - 1);

    return msync(span->host - offset, offset + span->sge.length, MS_ASYNC) == 0;
}

static bool hash_source(const struct request *request, uint64_t *hash)
{
    *hash = 0;
    for (int i = 0; i < request->span_count; i++) {
        const struct span *span = &request->spans[i];

        if (span->host && !is_mapped(span))
            return false;
        if (span->host)
            *hash = hash_bytes(*hash, span->host, span->sge.length);
    }
    return true;
}

void buffers_posted(struct request *request)
{
    bool is_source = is_send(request->opcode) || is_write(request->opcode);

    if (request->inlined || (!is_source && !lands_locally(request)))
        return;
    for (int i = 0; i < request->span_count; i++) {
        struct span *span = &request->spans[i];

        if (span->sge.length)
            resolve(request, span);
        if (span->host && !is_source && rule_enabled(BUFFER_OVERLAP))
            claim(span);
    }
    if (!is_source || !rule_enabled(BUFFER_CHANGED))
        return;
    request->hashed = hash_source(request, &request->hash);
    if (!request->hashed)
        report_error(BAD_LOCAL_BUFFER, NULL, REQUEST_FORMAT " sends memory that has been unmapped",
                     REQUEST_ARGS(request));
}

static bool share_bytes(const struct request *one, const struct request *other)
{
    for (int i = 0; i < one->span_count; i++)
        for (int j = 0; j < other->span_count; j++)
            if (one->spans[i].host && other->spans[j].host &&
                compare_spans(&one->spans[i], &other->spans[j]) == 0)
                return true;
    return false;
}

/* In a program that sends and receives in one buffer, it is the reply that changes the source.
 * The two completions come in either order, so each of them looks for the other request. */
static void find_shared_buffer(struct request *request, struct queue *opposite)
{
    struct request *other = opposite->head;

    for (int i = 0; other && i < NEARBY; other = other->next, i++)
        if (share_bytes(request, other))
            request->landed_on = other->landed_on = true;
}

void buffers_completed(struct qp *qp, struct request *request)
{
    uint64_t hash;

    if (request->opcode == OP_RECV)
        find_shared_buffer(request, &qp->sq);
    if (!request->hashed)
        return;

    bool mapped = hash_source(request, &hash);
    if (mapped && hash == request->hash)
        return;
    find_shared_buffer(request, receive_queue(qp));
    if (mapped && request->landed_on)
        report_warning(BUFFER_CHANGED, &request->origin,
                       SOURCE_FORMAT " changed before its completion, and is a receive's buffer "
                                     "too; that is safe only if the peer sends nothing but replies",
                       SOURCE_ARGS(request));
    else
        report_error(BUFFER_CHANGED, &request->origin,
                     SOURCE_FORMAT " %s between its post and the completion that covers it",
                     SOURCE_ARGS(request), mapped ? "changed" : "was unmapped");
}

static void release(struct span *span)
{
    unclaim(span);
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
