/* pingpong: SEND and receive, in a loop that can run for ever.
 *
 * The rule: a SEND must find a receive waiting for it. So post receives before the
 * QP can be reached, and repost each one before the reply that invites the next SEND.
 *
 *       client                          server
 *     post receives                   post receives
 *          |---------- ping 1 ---------->|
 *          |                             | check it, repost the receive
 *          |<--------- pong 1 -----------|
 *     check it, repost the receive       |
 *          |---------- ping 2 ---------->|
 *
 * Each round gives each side two completions, one for its send and one for its
 * receive, and they can come in either order. */
#include <stdlib.h>

#include "../common/completions.h"
#include "../common/connection.h"
#include "../common/latency.h"
#include "../common/memory.h"
#include "../common/payload.h"
#include "../common/report.h"

static const struct lesson lesson = {
    .name = "pingpong",
    .summary = "Sends a message back and forth over an RC queue pair, and checks every byte.",
    .unit = "round trips",
    .has = HAS_STOCK_PEER,
    .rx_depth = 500,
};

/* Inlining saves the device a trip to memory, which matters only for small messages. */
enum { SMALL_MESSAGE = 128 };

struct pingpong {
    struct connection c;
    char *buffers; /* one to send from, then one for each posted receive */
    struct ibv_mr *mr;
    uint64_t sent, received; /* completions so far, of each kind */
    struct latency round_trips;
};

/* Receives complete in the order of posting, so their buffers are used in turn, and
 * the number in a wr_id tells which buffer it had. */
static char *receive_buffer(const struct pingpong *p, uint64_t wr_id)
{
    return p->buffers + (1 + wr_number(wr_id) % p->c.run.rx_depth) * p->c.run.size;
}

/* From this call until its completion is polled, the buffer belongs to the device. */
static bool post_receive(struct pingpong *p)
{
    uint64_t wr_id = ledger_add_recv(&p->c.ledger);
    struct ibv_sge buffer = {
        .addr = (uintptr_t)receive_buffer(p, wr_id),
        .length = p->c.run.size,
        .lkey = p->mr->lkey, /* proves to the device that this memory is registered */
    };
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &buffer, .num_sge = 1}, *bad = &wr;
    /* The call copies `wr` and `buffer`, so both can live on the stack. */
    int error = ibv_post_recv(p->c.qp, &wr, &bad);
    return error == 0 || post_refused(&p->c.ledger, bad->wr_id, error);
}

/* Call this only when the previous send has completed: there is one buffer to send
 * from, and until then the device may read it again, to resend a lost packet. */
static bool post_send(struct pingpong *p, uint64_t round)
{
    payload_fill(p->buffers, p->c.run.size, round);
    struct ibv_sge buffer = {
        .addr = (uintptr_t)p->buffers,
        .length = p->c.run.size,
        .lkey = p->mr->lkey,
    };
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_SEND,
        .sg_list = &buffer,
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED, /* ask for a completion: it frees the buffer */
    };
    if (p->c.run.size <= p->c.max_inline)
        wr.send_flags |= IBV_SEND_INLINE; /* the post copies the data into the request */
    wr.wr_id = ledger_add_send(&p->c.ledger, &wr);

    struct ibv_send_wr *bad = &wr;
    int error = ibv_post_send(p->c.qp, &wr, &bad);
    return error == 0 || post_refused(&p->c.ledger, bad->wr_id, error);
}

static bool take_message(struct pingpong *p, const struct ibv_wc *wc)
{
    /* A SEND may be shorter than the receive. byte_len says how much really came. */
    if (wc->byte_len != p->c.run.size)
        return fail("the peer sent %u bytes, not %u\n  Give both sides the same -s.", wc->byte_len,
                    p->c.run.size);
    if (!payload_check(receive_buffer(p, wc->wr_id), p->c.run.size, ++p->received))
        return false;

    /* Repost now: after reading the buffer, which the new receive gives away again,
     * and before replying. The reply is what lets the peer send again, so once it
     * leaves, a receive must already be waiting. One used, one posted: the queue
     * neither runs dry nor overflows, and even -r 1 is enough. */
    return post_receive(p);
}

/* Takes completions as they come, until both counts are reached. It may be the
 * receive that comes first: the peer's message can arrive while the ACK for ours is
 * late or lost. So look at what each completion is, and never at its position. */
static bool wait_for(struct pingpong *p, uint64_t sent, uint64_t received)
{
    while (p->sent < sent || p->received < received) {
        struct ibv_wc wc[2];
        const char *what = p->received < received ? "the peer's message" : "our send to complete";
        int count = completions_wait(&p->c, wc, 2, what);
        if (count < 0)
            return false;
        for (int i = 0; i < count; i++) {
            if (wr_kind(wc[i].wr_id) == WR_SEND)
                p->sent++;
            else if (!take_message(p, &wc[i]))
                return false;
        }
    }
    return true;
}

/* The two sides differ only in who speaks first. */
static bool play(struct pingpong *p)
{
    uint64_t rounds = p->c.run.iters;
    if (p->c.is_server && !wait_for(p, 0, 1))
        return false;
    for (uint64_t round = 1; round <= rounds; round++) {
        if (!post_send(p, round))
            return false;
        /* From one send to the next is a round trip. Read the clock while the message
         * travels: whatever we do before the post, the peer has to wait for. */
        latency_lap(&p->round_trips);

        /* The client waits for this round's pong, the server for the next round's ping. */
        uint64_t awaited = p->c.is_server && round < rounds ? round + 1 : round;
        if (!wait_for(p, round, awaited))
            return false;
        p->c.done = round;
    }
    /* The client's last lap ends with the last pong. No ping answers that one, so the
     * server counts its wait for the ACK only if it has no other lap. */
    if (!p->c.is_server || rounds == 1)
        latency_lap(&p->round_trips);
    return true;
}

static bool prepare(struct pingpong *p)
{
    const struct parameters *run = &p->c.run;
    struct queue_plan plan = {
        .send_queue = 1,
        .recv_queue = run->rx_depth,
        /* Room for all that is posted: if the QP fails, it all completes at once. */
        .completion_queue = 1 + run->rx_depth,
        .inline_bytes = run->size <= SMALL_MESSAGE ? run->size : 0,
    };
    size_t bytes = (1 + (size_t)run->rx_depth) * run->size;
    if (!connection_create(&p->c, plan) || !(p->buffers = memory_alloc(bytes)))
        return false;

    /* Registering pins the memory and tells the device where it is. Receives write to
     * it, hence LOCAL_WRITE. The peer needs no access: a SEND names no address. */
    p->mr = ibv_reg_mr(p->c.pd, p->buffers, bytes, IBV_ACCESS_LOCAL_WRITE);
    if (!p->mr)
        return registration_failed();

    /* The QP is in INIT: it takes receives, but no packet can reach it yet. Receives
     * posted only after connection_start() would race with the peer's first SEND. */
    for (uint32_t i = 0; i < run->rx_depth; i++)
        if (!post_receive(p))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    static struct pingpong p;
    bool ok = connection_open(&p.c, parse_options(&lesson, argc, argv)) && prepare(&p) &&
              connection_start(&p.c) && play(&p);

    /* The QP goes first, because its posted receives still point into the buffers. */
    ok = connection_finish(&p.c, ok);
    if (p.mr)
        ibv_dereg_mr(p.mr);
    free(p.buffers);
    connection_close(&p.c);

    struct figure figures[] = {
        {"median_usec", "round trip: median", latency_percentile(&p.round_trips, 50), "us"},
        {"p99_usec", "99th percentile", latency_percentile(&p.round_trips, 99), "us"},
        {"max_usec", "worst", latency_percentile(&p.round_trips, 100), "us"},
        {0},
    };
    return ok && report(&p.c, 2, figures) ? 0 : 1;
}
