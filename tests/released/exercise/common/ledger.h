/* Keeps the books on work requests: each one posted is accounted for exactly once.
 *
 * A failed completion has a valid wr_id, status, qp_num and vendor_err, and nothing
 * else: not even its opcode can be trusted. So the wr_id has to say all that we will
 * want to know, which is the kind of request and its number in its queue. Unsignaled
 * requests get their own too, because they do complete when they fail.
 *
 * Each queue of an RC QP completes in the order of posting, so two counters for each
 * are enough to spot a duplicate, a missing and an unknown completion. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum wr_kind { WR_RECV = 1, WR_SEND, WR_WRITE, WR_READ };

/* Numbers start at 1, so a wr_id of 0 is never valid. */
static inline uint64_t wr_id_of(enum wr_kind kind, uint64_t number)
{
    return number << 8 | kind;
}

static inline enum wr_kind wr_kind(uint64_t wr_id)
{
    return (enum wr_kind)(wr_id & 0xff);
}

static inline uint64_t wr_number(uint64_t wr_id)
{
    return wr_id >> 8;
}

const char *wr_name(uint64_t wr_id);

struct tally {
    uint64_t posted;
    uint64_t retired; /* the sum of the next three */
    uint64_t succeeded;
    uint64_t covered; /* unsignaled, and known to be done because a later one completed */
    uint64_t failed;  /* flushed ones too */
};

enum { LEDGER_MEMORY = 4096 }; /* more than any lesson's send queue holds */

struct ledger {
    struct tally send, recv;
    bool signaled[LEDGER_MEMORY]; /* of the latest sends, by number */
};

/* Each returns the wr_id for the next request. Post requests in the order of these calls. */
uint64_t ledger_add_send(struct ledger *ledger, const struct ibv_send_wr *wr);
uint64_t ledger_add_recv(struct ledger *ledger);

/* For a post call that returned `error`: takes the request that bad_wr names, and any
 * behind it, off the books. Explains, and returns false. */
bool post_refused(struct ledger *ledger, uint64_t bad_wr_id, int error);

/* Books a completion, failed or not. False if it cannot be right. */
bool ledger_retire(struct ledger *ledger, const struct ibv_wc *wc);

/* Whether a signaled send has yet to complete. */
bool ledger_expects_send(const struct ledger *ledger);
