#include "ledger.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"

const char *wr_name(uint64_t wr_id)
{
    static const char *const names[] = {"request", "receive", "send", "RDMA write", "RDMA read"};
    return names[wr_kind(wr_id) <= WR_READ ? wr_kind(wr_id) : 0];
}

uint64_t ledger_add_send(struct ledger *ledger, const struct ibv_send_wr *wr)
{
    uint64_t number = ++ledger->send.posted;
    ledger->signaled[number % LEDGER_MEMORY] = wr->send_flags & IBV_SEND_SIGNALED;
    if (wr->opcode == IBV_WR_RDMA_READ)
        return wr_id_of(WR_READ, number);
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

    const char *call = is_recv ? "ibv_post_recv" : "ibv_post_send";
    if (abs(error) == ENOMEM)
        return fail("%s refused %s #%" PRIu64 ": the queue is full (ENOMEM)\n"
                    "  %" PRIu64 " requests are outstanding. Each holds its place until a "
                    "completion covers it.\n  See docs/errors.md.",
                    call, wr_name(bad_wr_id), number, queue->posted - queue->retired);
    return fail("%s refused %s #%" PRIu64 ": %s\n"
                "  Is the queue full, or the connection gone? See docs/errors.md.",
                call, wr_name(bad_wr_id), number,
                error == -1 ? "the provider gives no reason" : strerror(abs(error)));
}

static uint64_t first_signaled(const struct ledger *ledger, uint64_t last)
{
    uint64_t number = ledger->send.retired + 1;
    if (ledger->send.posted - ledger->send.retired > LEDGER_MEMORY)
        number = ledger->send.posted - LEDGER_MEMORY + 1;
    for (; number <= last; number++)
        if (ledger->signaled[number % LEDGER_MEMORY])
            return number;
    return 0;
}

bool ledger_expects_send(const struct ledger *ledger)
{
    return first_signaled(ledger, ledger->send.posted) != 0;
}

bool ledger_retire(struct ledger *ledger, const struct ibv_wc *wc)
{
    enum wr_kind kind = wr_kind(wc->wr_id);
    uint64_t number = wr_number(wc->wr_id);
    struct tally *queue = kind == WR_RECV ? &ledger->recv : &ledger->send;
    if (kind < WR_RECV || kind > WR_READ || number == 0 || number > queue->posted)
        return fail("unknown completion: wr_id %#" PRIx64 " was never posted\n"
                    "  Did ibv_poll_cq really fill in this entry? See docs/errors.md.",
                    wc->wr_id);
    if (number <= queue->retired)
        return fail("duplicate completion: %s #%" PRIu64 " was already accounted for\n"
                    "  Was an entry read twice, or do requests share a wr_id? See docs/errors.md.",
                    wr_name(wc->wr_id), number);

    uint64_t missing = kind == WR_RECV ? queue->retired + 1 : first_signaled(ledger, number - 1);
    if (missing != 0 && missing < number)
        return fail("missing completion: %s #%" PRIu64 " completed, but #%" PRIu64 " never did\n"
                    "  Did the CQ overflow? See docs/errors.md.",
                    wr_name(wc->wr_id), number, missing);

    queue->covered += number - 1 - queue->retired;
    queue->retired = number;
    if (wc->status == IBV_WC_SUCCESS)
        queue->succeeded++;
    else
        queue->failed++;
    return true;
}
