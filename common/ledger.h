/* Hands out wr_ids, and checks that each request posted is accounted for exactly once.
 * It is for programs that want this done for them, with completions.h. The lessons choose
 * their own wr_ids, and write_notify shows the idea.
 *
 * A wr_id holds the kind of request and its number in its queue. Each queue of an RC QP
 * completes in order, so counting spots a duplicate, a missing and an unknown completion. */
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

struct ledger {
    struct tally send, recv;
    uint64_t reads;     /* posted so far */
    uint64_t *signaled; /* the numbers of the signaled sends still outstanding, oldest first */
    size_t owed, room;  /* how many there are, and how many fit */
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
