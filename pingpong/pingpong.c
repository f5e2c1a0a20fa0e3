/* pingpong: SEND and receive, in a loop that can run for ever.
 *
 * The rule: a SEND must find a receive waiting for it. So post receives before the
 * queue pair (QP) can be reached, and repost each one before the reply that invites
 * the next SEND.
 *
 *       client                          server
 *     post receives                   post receives
 *          |---------- ping 1 ---------->|
 *          |                             | check it, repost the receive
 *          |<--------- pong 1 -----------|
 *     check it, repost the receive       |
 *          |---------- ping 2 ---------->|
 *
 * Each round gives each side two completions, one for its send and one for its receive.
 * Start at client() and server(), and follow them into wait_for().
 *
 * The steps that hello took by hand to connect its QP, and to wait on the completion
 * queue (CQ), are now behind the connection_ calls. The memory, the requests and what
 * their completions mean are still ours. */
#include <stdlib.h>

#include "../common/lesson.h"

static const struct lesson lesson = {
    .name = "pingpong",
    .summary = "Sends a message back and forth over an RC queue pair, and checks every byte.",
    .unit = "round trips",
    .has = HAS_STOCK_PEER | HAS_ROUND_TRIPS,
    .rx_depth = 500,
};

static struct connection c;     /* c.run has the options: size (-s), iters (-n), rx_depth (-r) */
static char *buffers;           /* number 0 to send from, and 1 to rx_depth to receive into */
static struct ibv_mr *mr;       /* one memory region for them all */
static uint64_t sent, received; /* completions so far, of each kind */

/* A completion does not say which memory its request used. It only gives back the wr_id,
 * 64 bits that are ours to choose. We choose the number of the buffer: that tells a send
 * from a receive, and where a message has landed. */
enum { SEND_BUFFER = 0 };

static char *buffer_at(uint64_t number)
{
    return buffers + number * c.run.size;
}

/* From this call until we poll its completion, the buffer belongs to the device. Messages
 * fill the receives in the order of posting, so each needs a buffer of its own. A full queue
 * refuses another, with ENOMEM. */
static bool post_receive(uint64_t number)
{
    struct ibv_sge sge = {(uintptr_t)buffer_at(number), c.run.size, mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = number, .sg_list = &sge, .num_sge = 1}, *refused;
    int error = ibv_post_recv(c.qp, &wr, &refused);
    return error == 0 || post_failed("ibv_post_recv", error);
}

/* Call this only when the previous send has completed. There is one buffer to send from,
 * and until then the device may read it again, to resend a lost packet. */
static bool post_send(uint64_t round)
{
    payload_fill(buffer_at(SEND_BUFFER), c.run.size, round); /* a pattern for the peer to check */
    struct ibv_sge sge = {(uintptr_t)buffer_at(SEND_BUFFER), c.run.size, mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = SEND_BUFFER,
        .opcode = IBV_WR_SEND,
        .sg_list = &sge,
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED, /* ask for a completion: it gives the buffer back */
    };
    struct ibv_send_wr *refused;
    int error = ibv_post_send(c.qp, &wr, &refused);
    return error == 0 || post_failed("ibv_post_send", error);
}

/* A send succeeds when the peer's device has acknowledged it. (On iWARP it is sooner: when
 * our own TCP has the data.) That does not mean that the peer's program has seen it. */
static bool take_send(const struct ibv_wc *wc)
{
    sent++;
    return wc->status == IBV_WC_SUCCESS || request_failed(&c, wc, "send", sent);
}

static bool take_message(const struct ibv_wc *wc)
{
    /* The status comes first. A failed completion keeps its wr_id, but its byte_len and
     * its opcode mean nothing. */
    received++;
    if (wc->status != IBV_WC_SUCCESS)
        return request_failed(&c, wc, "receive", received);

    /* The peer decides how long a message is, up to the size of our receive. */
    if (wc->byte_len != c.run.size)
        return fail("the peer sent %u bytes, not %u\n  Give both sides the same -s.", wc->byte_len,
                    c.run.size);
    if (!payload_check(buffer_at(wc->wr_id), c.run.size, received))
        return false;

    /* Repost now: after reading the buffer, which the new receive gives away again,
     * and before replying. The reply is what lets the peer send again, so once it
     * leaves, a receive must already be waiting. One used, one posted: the queue
     * neither runs dry nor overflows, and even -r 1 is enough. */
    return post_receive(wc->wr_id);
}

/* Takes completions until both counts are reached. Each queue completes in order, but
 * there is no order between the two: the peer's reply can be here while the ACK for our
 * own message is late or lost. So look at what each completion is, never at its turn. */
static bool wait_for(uint64_t sends, uint64_t receives)
{
    while (sent < sends || received < receives) {
        struct ibv_wc wc;
        if (connection_wait(&c, &wc, 1, received < receives ? "a message" : "our send") < 0)
            return false;
        if (!(wc.wr_id == SEND_BUFFER ? take_send(&wc) : take_message(&wc)))
            return false;
    }
    return true;
}

/* A round is over when the ping has completed and the pong has come. */
static bool client(void)
{
    for (uint64_t round = 1; round <= c.run.iters; round++) {
        if (!post_send(round) || !wait_for(round, round))
            return false;
        c.done = round;
    }
    return true;
}

/* A pong needs two things: this round's ping, and the buffer back from the last pong. */
static bool server(void)
{
    for (uint64_t round = 1; round <= c.run.iters; round++) {
        if (!wait_for(round - 1, round) || !post_send(round))
            return false;
        c.done = round;
    }
    /* Posted is not delivered. Destroying the QP now could cut off the last pong. */
    return wait_for(c.run.iters, c.run.iters);
}

/* Steps 3 to 7 of hello: size the queues, register the memory, post the first receives.
 * The plan holds the numbers that hello gave to ibv_create_cq, _create_qp and _modify_qp. */
static bool prepare(void)
{
    struct queue_plan plan = {
        .send_queue = 1,
        .recv_queue = c.run.rx_depth,
        /* Room for all that is posted: if the QP fails, it all completes at once. */
        .completion_queue = 1 + c.run.rx_depth,
        /* A SEND that finds no receive is answered "receiver not ready" (RNR), and the
         * sender's device can try again. 7 means for ever, which turns a missing receive
         * into a slow program or a hang. With 0 it is an error at once, so no retry
         * hides a late receive. */
        .rnr_retry = 0,
    };
    size_t bytes = (1 + (size_t)c.run.rx_depth) * c.run.size;
    if (!connection_create(&c, plan) || !(buffers = memory_alloc(bytes)))
        return false;

    /* Registering is slow, so do it once, not for each message. Receives write to this
     * memory, hence LOCAL_WRITE. The peer needs no access: a SEND names no address. */
    mr = ibv_reg_mr(c.pd, buffers, bytes, IBV_ACCESS_LOCAL_WRITE);
    if (!mr)
        return registration_failed();

    /* The QP is in INIT: it takes receives, but no packet can reach it yet. Receives
     * posted only after connection_start() would race with the peer's first SEND.
     *
     * One would do here, since the peer never has two messages on their way; 500 is the
     * custom of ibv_rc_pingpong. If a peer can send several without waiting, post that many. */
    for (uint64_t number = 1; number <= c.run.rx_depth; number++)
        if (!post_receive(number))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    bool ok = connection_open(&c, parse_options(&lesson, argc, argv)) && prepare() &&
              connection_start(&c) && (c.is_server ? server() : client());

    /* The QP goes first, because its posted receives still point into the buffers. */
    ok = connection_finish(&c, ok);
    ok = deregister(mr) && ok;
    free(buffers);
    ok = connection_close(&c) && ok;
    return ok && report(&c, 2, NULL) ? 0 : 1; /* 2: messages in a round */
}
