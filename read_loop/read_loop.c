/* read_loop: RDMA READs back to back, paced by a sliding window.
 *
 * A READ copies from the peer's memory into ours. It is one-sided: the peer's device
 * serves it alone, and the program there posts nothing and gets no completion. So
 * the owner of the data has to say where it is, and be told when the reader has
 * finished. For those two messages we use SEND, as in pingpong.
 *
 * The rule: agree with the peer how many READs may be outstanding, and post another
 * only when a completion has made room for it.
 *
 *       client (owns the data)            server (reads it)
 *          |--- advert: addr, rkey, size --->|  one SEND for each buffer
 *          |<------------ READ 1 ------------|  \  at most `depth`
 *          |<------------ READ 2 ------------|  /  in flight
 *          |------------- data 1 ----------->|  check it: now there is room
 *          |<------------ READ 3 ------------|
 *          |<------------ receipt -----------|  a SEND: "I have finished"
 *
 * `depth` sets two limits, which guard different things. The window is the READs that
 * we have posted and not yet used. It guards us: our send queue, and the buffers in which
 * the data lands. The QP attribute max_rd_atomic guards the peer, whose device has to
 * remember each READ it serves.
 *
 * Start at server() and describe_read(). prepare() sets the QP attributes. */
#define _GNU_SOURCE
#include <endian.h>
#include <stdlib.h>
#include <sys/param.h>

#include "../common/lesson.h"

static const struct lesson lesson = {
    .name = "read_loop",
    .summary = "The server RDMA-READs the client's buffers in a loop, and checks every byte.",
    .unit = "reads",
    .has = HAS_DEPTH | HAS_CONSUMER_DELAY,
    .rx_depth = 32,
};

/* These cross the network, so they are big-endian and have no padding. An advert holds all
 * that a READ needs: an address in the owner's process, and the remote key (rkey) of the
 * region there. Registering gives a region two keys. The lkey is for our own requests, and
 * the rkey for the peer's: it grants the remote access that the region was registered with. */
union message {
    struct advert {
        uint64_t addr;
        uint32_t rkey, size;
    } advert;
    struct receipt {
        uint64_t reads, most_in_flight;
    } receipt;
};

static struct connection c;
static uint32_t depth, adverts;         /* READs in flight at most; buffers that the client lends */
static union message *messages;         /* the adverts, then the receipt */
static struct ibv_mr *messages_mr;      /* one region for all of those */
static char *buffers;                   /* the client's data, or where the server's READs land */
static struct ibv_mr **regions;         /* one for each buffer, then NULL */
static uint64_t posted, most_in_flight; /* READs: so far, and at most, for the report */

enum { BATCH = 16 }; /* the most requests in one post, and completions in one poll */

/* SENDs and receives are as in pingpong, with the message's index as their wr_id. */
static bool post_receive(uint32_t index)
{
    struct ibv_sge sge = {(uintptr_t)&messages[index], sizeof *messages, messages_mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = index, .sg_list = &sge, .num_sge = 1}, *refused;
    int error = ibv_post_recv(c.qp, &wr, &refused);
    return error == 0 || post_failed("ibv_post_recv", error);
}

static bool post_send(uint32_t index)
{
    struct ibv_sge sge = {(uintptr_t)&messages[index], sizeof *messages, messages_mr->lkey};
    struct ibv_send_wr wr = {.wr_id = index, .sg_list = &sge, .num_sge = 1}, *refused;
    wr.opcode = IBV_WR_SEND;
    wr.send_flags = IBV_SEND_SIGNALED;
    int error = ibv_post_send(c.qp, &wr, &refused);
    return error == 0 || post_failed("ibv_post_send", error);
}

/* Waits for `count` of those to complete, in any order. A completion's opcode says what kind
 * of request it was, but only once we have seen that its status is good. */
static bool await_messages(uint32_t count, const char *waiting_for)
{
    for (struct ibv_wc wc; count > 0; count--) {
        if (connection_wait(&c, &wc, 1, waiting_for) < 0)
            return false;
        if (wc.status != IBV_WC_SUCCESS)
            return request_failed(&c, &wc, "message", wc.wr_id + 1);
        if (wc.opcode == IBV_WC_RECV && wc.byte_len != sizeof *messages)
            return fail("the peer sent a message of %u bytes\n  Both sides must run read_loop.",
                        wc.byte_len);
    }
    return true;
}

/* The owner. It fills each buffer before it advertises it, and then leaves it alone: a READ
 * can come at any moment, and one that meets a change gets a mix of old and new bytes.
 *
 * No pause is needed between the adverts. Each has memory of its own, a place in our send
 * queue, and a receive that the server posted before connecting. */
static bool client(void)
{
    for (uint32_t i = 0; i < adverts; i++) {
        payload_fill(regions[i]->addr, c.run.size, i + 1);
        messages[i].advert = (struct advert){htobe64((uintptr_t)regions[i]->addr),
                                             htobe32(regions[i]->rkey), htobe32(c.run.size)};
        if (!post_send(i))
            return false;
    }
    /* We see nothing of the READs. Only the server can tell us when the buffers are ours
     * again, so wait for one completion more than we sent adverts: its receipt. */
    if (!await_messages(adverts + 1, "the server's receipt"))
        return false;
    c.done = be64toh(messages[adverts].receipt.reads);
    most_in_flight = be64toh(messages[adverts].receipt.most_in_flight);
    return true;
}

/* READs are numbered from 0, and go round and round both the peer's buffers and ours. Each
 * names two places: its SGE is in our memory, under our lkey, and wr.rdma is in the peer's,
 * under its rkey. The remote address means nothing in this process. Never dereference it. */
static void describe_read(uint64_t number, struct ibv_send_wr *wr, struct ibv_sge *sge)
{
    const struct advert *advert = &messages[number % adverts].advert;
    const struct ibv_mr *landing = regions[number % depth];
    *sge = (struct ibv_sge){(uintptr_t)landing->addr, c.run.size, landing->lkey};
    *wr = (struct ibv_send_wr){
        .wr_id = number,
        .opcode = IBV_WR_RDMA_READ, /* in the send queue, although the data comes our way */
        .sg_list = sge,             /* where it lands, and how much to read */
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED, /* only the completion says that the data is here */
        /* The peer's device checks these. One byte outside the region gives "remote access
         * error", which ends the connection. */
        .wr.rdma.remote_addr = be64toh(advert->addr),
        .wr.rdma.rkey = be32toh(advert->rkey),
    };
}

/* Posts READs until `posted` reaches `limit`. Requests that are chained by `next` go in one
 * call, which wakes the device once for them all. If the call fails, `refused` is the first
 * that was not posted, and those before it were. */
static bool post_reads(uint64_t limit)
{
    while (posted < limit) {
        struct ibv_send_wr chain[BATCH], *refused;
        struct ibv_sge sges[BATCH];
        for (int i = 0; i < BATCH && posted < limit; i++) {
            describe_read(posted++, &chain[i], &sges[i]);
            if (i > 0)
                chain[i - 1].next = &chain[i];
        }
        int error = ibv_post_send(c.qp, chain, &refused);
        if (error != 0)
            return post_failed("ibv_post_send", error);
    }
    most_in_flight = MAX(most_in_flight, posted - c.done);
    return true;
}

/* A queue completes in the order of posting, so the next READ to complete is the oldest:
 * number c.done. Until its completion, its buffer may hold old data, new data or both. Do
 * not watch the memory, and do not sleep and hope. No amount of time says that it is done. */
static bool take_data(void)
{
    struct ibv_wc wc[BATCH];
    int count = connection_wait(&c, wc, BATCH, "a READ to complete");
    for (int i = 0; i < count; i++, c.done++) {
        if (wc[i].status != IBV_WC_SUCCESS)
            return request_failed(&c, &wc[i], "RDMA read", c.done + 1);
        consume_slowly(&c);
        if (!payload_check(regions[c.done % depth]->addr, c.run.size, c.done % adverts + 1))
            return false;
    }
    return count > 0;
}

/* The reader. Its window is the READs that are posted and not yet used. With a depth of 4:
 *
 *      READ    0   1   2 | 3   4   5   6 | 7   8
 *      buffer  0   1   2 | 3   0   1   2 | 3   0
 *                        ^ c.done        ^ posted
 *
 * READ 7 has to wait for READ 3, whose buffer and whose place in the queue it will take. */
static bool server(void)
{
    if (!await_messages(adverts, "the client's adverts"))
        return false;
    for (const union message *m = messages; m < messages + adverts; m++) /* trust no length */
        if (be32toh(m->advert.size) != c.run.size)
            return fail("the peer advertised a buffer of %u bytes, not %u", be32toh(m->advert.size),
                        c.run.size);

    while (c.done < c.run.iters) {
        /* Keep the window full. A READ takes a whole round trip, so one at a time would leave
         * the link idle. But go no further: a READ holds its place in the send queue until
         * we poll its completion, and its buffer until we have used the data. */
        uint64_t limit = MIN(c.done + depth, c.run.iters);
        if (!post_reads(limit) || !take_data())
            return false;
    }
    /* Every READ has completed, so the owner may now change or free its buffers. */
    messages[adverts].receipt = (struct receipt){htobe64(c.done), htobe64(most_in_flight)};
    return post_send(adverts) && await_messages(1, "our receipt to complete");
}

/* A device has one limit for the READs it sends and another for those it serves, and they
 * can differ widely. ibv_query_device() tells each side its own, and they have told each
 * other over TCP: that is c.mine and c.theirs. So both sides reach the same answer. */
static bool agree_on_depth(void)
{
    const struct hello *reader = c.is_server ? &c.mine : &c.theirs;
    const struct hello *owner = c.is_server ? &c.theirs : &c.mine;
    depth = MIN(c.run.depth, MIN(reader->max_qp_init_rd_atom, owner->max_qp_rd_atom));
    if (depth < c.run.depth)
        note("the devices allow %u READs at once, not %u", depth, c.run.depth);
    /* More than a window, so that a landing buffer never gets the same data twice running. */
    adverts = MAX(c.run.rx_depth, depth + 1);
    return depth > 0 || fail("one of the devices cannot do RDMA READ\n  Choose another with -d.");
}

static bool register_memory(void)
{
    size_t count = c.is_server ? depth : adverts, bytes = (adverts + 1) * sizeof *messages;
    if (!(messages = memory_alloc(bytes)) || !(buffers = memory_alloc(count * c.run.size)) ||
        !(regions = memory_alloc((count + 1) * sizeof(struct ibv_mr *))))
        return false;

    /* An rkey opens a whole region, so each buffer gets its own, for reading only. The
     * server lends nothing, except that iWARP delivers a READ's data as a remote write. */
    unsigned access = c.is_server ? IBV_ACCESS_LOCAL_WRITE : IBV_ACCESS_REMOTE_READ;
    if (c.is_server && c.mine.transport == IWARP)
        access |= IBV_ACCESS_REMOTE_WRITE;
    for (size_t i = 0; i < count; i++)
        if (!(regions[i] = ibv_reg_mr(c.pd, buffers + i * c.run.size, c.run.size, access)))
            return registration_failed();
    messages_mr = ibv_reg_mr(c.pd, messages, bytes, IBV_ACCESS_LOCAL_WRITE);
    return messages_mr || registration_failed();
}

/* A READ has to be allowed in three places: by the reader's max_rd_atomic, by the owner's QP,
 * and by the owner's region. ("Atomic" is in the names because atomic operations, a later
 * subject, count against the same limits.) */
static bool prepare(void)
{
    struct queue_plan reader = {
        .send_queue = depth,
        .recv_queue = adverts,
        .completion_queue = depth + adverts,
        /* Our device lets this many READs out at once. It holds any more back inside the
         * send queue, so this is no help against posting too many. */
        .max_rd_atomic = (uint8_t)depth,
    };
    struct queue_plan owner = {
        .send_queue = adverts,
        .recv_queue = 1,
        .completion_queue = adverts + 1,
        .remote_access = IBV_ACCESS_REMOTE_READ, /* the QP's qp_access_flags */
        /* How many READs our device remembers, in case an answer is lost and it is asked
         * again. At least the reader's max_rd_atomic, and no call checks that for us. */
        .max_dest_rd_atomic = (uint8_t)depth,
    };
    if (!connection_create(&c, c.is_server ? reader : owner) || !register_memory())
        return false;
    if (!c.is_server)
        return post_receive(adverts); /* for the receipt */
    for (uint32_t i = 0; i < adverts; i++)
        if (!post_receive(i))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    bool ok = connection_open(&c, parse_options(&lesson, argc, argv)) && agree_on_depth() &&
              prepare() && connection_start(&c) && (c.is_server ? server() : client());

    /* The QP goes first: until then, a READ may still be using a buffer. But an rkey belongs
     * to the region, not to the QP. Only deregistering takes it back. */
    ok = connection_finish(&c, ok);
    for (size_t i = 0; regions && regions[i]; i++)
        ok = deregister(regions[i]) && ok;
    ok = deregister(messages_mr) && ok;
    free(regions);
    free(buffers);
    free(messages);
    ok = connection_close(&c) && ok;

    struct figure figures[] = {
        {"depth", "agreed read depth", depth, NULL},
        {"max_in_flight", "most reads in flight", (double)most_in_flight, NULL},
        {0},
    };
    return ok && report(&c, 1, figures) ? 0 : 1;
}
