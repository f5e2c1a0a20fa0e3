#include "ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lesson.h"

const char *wr_name(uint64_t wr_id)
{
    static const char *const names[] = {"request", "receive", "send", "RDMA write", "RDMA read"};
    return names[wr_kind(wr_id) <= WR_READ ? wr_kind(wr_id) : 0];
}

uint64_t ledger_add_send(struct ledger *ledger, const struct ibv_send_wr *wr)
{
    uint64_t number = ++ledger->send.posted;
    if (wr->send_flags & IBV_SEND_SIGNALED) {
        if (ledger->owed == ledger->room) {
            ledger->room = 2 * ledger->room + 16;
            uint64_t *larger = realloc(ledger->signaled, ledger->room * sizeof *larger);
            if (!larger)
                exit(!fail("out of memory"));
            ledger->signaled = larger;
        }
        ledger->signaled[ledger->owed++] = number;
    }
    if (wr->opcode == IBV_WR_RDMA_READ) {
        ledger->reads++;
        return wr_id_of(WR_READ, number);
    }
    bool writes = wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    return wr_id_of(writes ? WR_WRITE : WR_SEND, number);
}

uint64_t ledger_add_recv(struct ledger *ledger)
{
    return wr_id_of(WR_RECV, ++ledger->recv.posted);
}

bool post_refused(struct ledger *ledger, uint64_t bad_wr_id, int error)
{
    bool is_recv = wr_kind(bad_wr_id) == WR_RECV;
    struct tally *queue = is_recv ? &ledger->recv : &ledger->send;
    uint64_t number = wr_number(bad_wr_id);
    if (number > queue->retired && number <= queue->posted)
        queue->posted = number - 1;
    while (ledger->owed > 0 && ledger->signaled[ledger->owed - 1] > ledger->send.posted)
        ledger->owed--;
    return post_failed(is_recv ? "ibv_post_recv" : "ibv_post_send", error);
}

bool ledger_expects_send(const struct ledger *ledger)
{
    return ledger->owed > 0;
}

bool ledger_retire(struct ledger *ledger, const struct ibv_wc *wc)
{
    enum wr_kind kind = wr_kind(wc->wr_id);
    uint64_t number = wr_number(wc->wr_id);
    struct tally *queue = kind == WR_RECV ? &ledger->recv : &ledger->send;
    if (kind < WR_RECV || kind > WR_READ || number == 0 || number > queue->posted)
        return fail("unknown completion: wr_id %#" PRIx64 " was never posted\n"
                    "  Did ibv_poll_cq really fill in this entry?" SEE_DOCS,
                    wc->wr_id);
    if (number <= queue->retired)
        return fail("duplicate completion: %s #%" PRIu64 " was already accounted for\n"
                    "  Was an entry read twice, or do requests share a wr_id?" SEE_DOCS,
                    wr_name(wc->wr_id), number);

    /* Every receive completes. Of the sends, only unsignaled ones may be passed over. */
    uint64_t next_signaled = ledger->owed > 0 ? ledger->signaled[0] : UINT64_MAX;
    uint64_t missing = kind == WR_RECV ? queue->retired + 1 : next_signaled;
    if (missing < number)
        return fail("missing completion: %s #%" PRIu64 " completed, but #%" PRIu64 " never did\n"
                    "  Did the CQ overflow?" SEE_DOCS,
                    wr_name(wc->wr_id), number, missing);

    if (kind != WR_RECV && number == next_signaled)
        memmove(ledger->signaled, ledger->signaled + 1, --ledger->owed * sizeof number);
    queue->covered += number - 1 - queue->retired;
    queue->retired = number;
    if (wc->status == IBV_WC_SUCCESS)
        queue->succeeded++;
    else
        queue->failed++;
    return true;
}
