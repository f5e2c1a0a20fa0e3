/* Values that a device may accept, but that no program means. */
#define _GNU_SOURCE
#include "rules.h"

RULE(SUSPECT_VALUE, "suspect-value", "a value that is accepted, but is surely not meant",
     "pingpong");

#define KNOWN_SEND_FLAGS                                                                           \
    (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE | IBV_SEND_IP_CSUM)

/* Stacks, mappings and the heap of a position-independent program lie this high. Few counters do,
 * and fewer still on a mapped page. */
static bool is_pointer(uint64_t value)
{
    return value >= 1ULL << 46 && value < 1ULL << 48 && is_mapped(to_pointer(value), 1);
}

static void check_atomic(const struct request *request, const struct ibv_send_wr *wr)
{
    if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD && is_pointer(wr->wr.atomic.compare_add))
        report_warning(&SUSPECT_VALUE, NULL,
                       "put the amount itself in compare_add, not its address",
                       REQUEST_FORMAT " adds 0x%" PRIx64 ", which is an address in this process",
                       REQUEST_ARGS(request), wr->wr.atomic.compare_add);
    if (request->bytes != 8 && request->span_count == wr->num_sge)
        report_warning(&SUSPECT_VALUE, NULL,
                       "give an atomic one buffer of 8 bytes, for the old value",
                       REQUEST_FORMAT " has a buffer of %" PRIu64 " bytes, and an atomic returns 8",
                       REQUEST_ARGS(request), request->bytes);
}

static void check_send(struct qp *qp, struct request *request, const struct ibv_send_wr *wr)
{
    (void)qp;
    if (is_atomic(wr->opcode))
        check_atomic(request, wr);
    if (wr->send_flags & ~KNOWN_SEND_FLAGS)
        report_warning(&SUSPECT_VALUE, NULL,
                       "zero the whole struct ibv_send_wr before filling it in",
                       REQUEST_FORMAT " has send_flags 0x%x, with bits that mean nothing",
                       REQUEST_ARGS(request), wr->send_flags);
    else if (is_fetch(wr->opcode) && (wr->send_flags & IBV_SEND_INLINE))
        report_warning(&SUSPECT_VALUE, NULL, "set IBV_SEND_INLINE only on SENDs and WRITEs",
                       REQUEST_FORMAT " is marked inline, but has no data to send",
                       REQUEST_ARGS(request));
}
ON(send_posted, check_send);

static void check_width(const struct qp *qp, bool given, const char *name, unsigned value,
                        unsigned most)
{
    if (given && value > most)
        report_warning(&SUSPECT_VALUE, NULL,
                       "stay in range; the two timers take codes, not times (man ibv_modify_qp)",
                       "QP %u gets %s %u, but the field ends at %u; a device refuses that, or "
                       "keeps the low bits",
                       qp->number, name, value, most);
}

static void check_attributes(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    check_width(qp, mask & IBV_QP_TIMEOUT, "timeout", attr->timeout, 31);
    check_width(qp, mask & IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, 31);
    check_width(qp, mask & IBV_QP_RETRY_CNT, "retry_cnt", attr->retry_cnt, 7);
    check_width(qp, mask & IBV_QP_RNR_RETRY, "rnr_retry", attr->rnr_retry, 7);
    if ((mask & IBV_QP_DEST_QPN) && attr->dest_qp_num > 0xffffff)
        report_warning(
            &SUSPECT_VALUE, NULL, "check the byte order of the number that the peer sent",
            "QP %u gets dest_qp_num 0x%x, but a QPN has 24 bits", qp->number, attr->dest_qp_num);
}
ON(modifying, check_attributes);
