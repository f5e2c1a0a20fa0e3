/* READs, WRITEs and atomics, checked against what the peer allows. */
#define _GNU_SOURCE
#include "../hooks/hooks.h"

#define TARGET_FORMAT REQUEST_FORMAT " targets %" PRIu64 " bytes at 0x%" PRIx64 " with rkey 0x%x"
#define TARGET_ARGS(request)                                                                       \
    REQUEST_ARGS(request), (request)->bytes, (request)->remote_addr, (request)->rkey

enum {
    MAX_RELOADS = 4 /* for keys that are not on the peer's sheet; it is never read per post */
};

enum fault {
    NO_FAULT,
    UNKNOWN_KEY, /* no proof: it may be a memory window's, or newer than the sheet */
    QP_FORBIDS,
    REGION_FORBIDS,
    OTHER_PD,
    OUT_OF_RANGE
};

static bool too_deep(const struct qp *qp, const struct fact *peer)
{
    return peer && qp->self.qp.max_rd_atomic > peer->qp.max_dest_rd_atomic;
}

static void check_depth(struct qp *qp, struct request *request)
{
    if (qp->self.qp.max_rd_atomic == 0) {
        report_error(READ_DEPTH, &qp->rts_at,
                     REQUEST_FORMAT " can never start: QP %u has max_rd_atomic 0",
                     REQUEST_ARGS(request), qp->number);
        return;
    }
    if (qp->peer.depth_checked || !peer_fact(qp))
        return;
    qp->peer.depth_checked = true;

    const struct fact *peer = too_deep(qp, peer_fact(qp)) ? peer_confirm(qp) : NULL;
    if (too_deep(qp, peer))
        report_error(READ_DEPTH, &qp->rts_at,
                     REQUEST_FORMAT " is on QP %u with max_rd_atomic %u, but its peer, QP %u, has "
                                    "max_dest_rd_atomic %u",
                     REQUEST_ARGS(request), qp->number, qp->self.qp.max_rd_atomic, peer->qp.own.qpn,
                     peer->qp.max_dest_rd_atomic);
}

static unsigned access_needed(int opcode, const char **name)
{
    *name = is_atomic(opcode) ? "ATOMIC" : is_write(opcode) ? "WRITE" : "READ";
    if (is_atomic(opcode))
        return IBV_ACCESS_REMOTE_ATOMIC;
    return is_write(opcode) ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
}

static enum fault find_fault(const struct qp *qp, const struct request *request,
                             const struct fact **found)
{
    const struct fact *peer = peer_fact(qp);
    const char *name;
    unsigned access = access_needed(request->opcode, &name);

    if (!peer || request->bytes == 0) /* an empty transfer needs no key */
        return NO_FAULT;
    if (!(peer->access & access))
        return QP_FORBIDS;

    const struct fact *region = sheet_region(qp->peer.sheet, peer->device, request->rkey);
    *found = region;
    if (!region)
        return UNKNOWN_KEY;
    if (region->pd != peer->pd)
        return OTHER_PD;
    if (!(region->access & access))
        return REGION_FORBIDS;

    uint64_t offset = request->remote_addr - region->region.iova, length = region->region.length;
    return offset > length || request->bytes > length - offset ? OUT_OF_RANGE : NO_FAULT;
}

static bool report_fault(struct qp *qp, struct request *request, const struct origin *earlier)
{
    const struct fact *region = NULL;
    enum fault fault = find_fault(qp, request, &region);
    const char *name;

    if (fault == NO_FAULT || fault == UNKNOWN_KEY)
        return false;
    access_needed(request->opcode, &name);
    if (fault == OUT_OF_RANGE)
        report_error(BAD_REMOTE_BUFFER, earlier,
                     TARGET_FORMAT ", which covers %" PRIu64 " bytes at 0x%" PRIx64,
                     TARGET_ARGS(request), region->region.length, region->region.iova);
    else if (fault == OTHER_PD)
        report_error(BAD_REMOTE_BUFFER, earlier,
                     TARGET_FORMAT ", from another protection domain than the peer's QP",
                     TARGET_ARGS(request));
    else
        report_error(BAD_REMOTE_BUFFER, earlier,
                     TARGET_FORMAT ", but the peer's %s IBV_ACCESS_REMOTE_%s", TARGET_ARGS(request),
                     fault == QP_FORBIDS ? "qp_access_flags lack" : "region lacks", name);
    request->blamed = qp->peer.remote_reported = true;
    return true;
}

void check_remote_access(struct qp *qp, struct request *request)
{
    const struct fact *region;

    if (qp->self.kind != FACT_QP || !(is_fetch(request->opcode) || is_write(request->opcode)))
        return;
    if (is_fetch(request->opcode))
        check_depth(qp, request);
    if (is_atomic(request->opcode) && request->remote_addr % 8 != 0) {
        report_error(BAD_REMOTE_BUFFER, NULL, TARGET_FORMAT ", which is not a multiple of 8",
                     TARGET_ARGS(request));
        request->blamed = true;
    }
    if (qp->peer.remote_reported || !rule_enabled(BAD_REMOTE_BUFFER))
        return;

    enum fault fault = find_fault(qp, request, &region);
    if (fault == UNKNOWN_KEY && qp->peer.reloads < MAX_RELOADS) {
        qp->peer.reloads++;
        share_reload(qp->peer.sheet);
        fault = find_fault(qp, request, &region);
    }
    if (fault > UNKNOWN_KEY && peer_confirm(qp))
        report_fault(qp, request, NULL);
}

/* The completion is proof in itself. The peer's facts, if any, only add the reason. */
void explain_remote_failure(struct qp *qp, struct request *request)
{
    const struct fact *region;

    if (qp->peer.sheet)
        share_reload(qp->peer.sheet);
    if (!report_fault(qp, request, &request->origin))
        report_error(BAD_REMOTE_BUFFER, &request->origin, TARGET_FORMAT ", and the peer refused%s",
                     TARGET_ARGS(request),
                     find_fault(qp, request, &region) == UNKNOWN_KEY
                         ? ": it has no region with that rkey and remote access"
                         : " access");
}
