/* read_loop: RDMA READs back to back, paced by a sliding window.
 *
 * The rule: agree with the peer how many READs may be outstanding, and post another
 * only when a completion has made room for it.
 *
 *       client (owns the data)            server (reads it)
 *          |--- advert: rkey, addr, size --->|  one SEND for each buffer,
 *          |--- advert: rkey, addr, size --->|  with no pause between them
 *          |<------------ READ 1 ------------|  \  at most `depth`
 *          |<------------ READ 2 ------------|  /  in flight
 *          |------------- data 1 ----------->|  now there is room
 *          |<------------ READ 3 ------------|  check data 1, and so on
 *          |<------------ receipt -----------|
 *
 * Two limits have one value here, but they guard different things. The QP attribute
 * max_rd_atomic guards the peer, whose device has to remember each READ it serves.
 * The window guards us: our send queue, and the buffers in which the data lands. */
#define _GNU_SOURCE
#include <endian.h>
#include <stdlib.h>
#include <sys/param.h>

#include "../common/completions.h"
#include "../common/connection.h"
#include "../common/memory.h"
#include "../common/payload.h"
#include "../common/report.h"

static const struct lesson lesson = {
    .name = "read_loop",
    .summary = "The server RDMA-READs the client's buffers in a loop, and checks every byte.",
    .unit = "reads",
    .has = HAS_DEPTH | HAS_CONSUMER_DELAY,
    .rx_depth = 32,
};

/* On the wire, so big-endian and without padding. */
union message {
    struct advert {
        uint64_t addr;
        uint32_t rkey, size;
    } advert;
    struct receipt {
        uint64_t reads, most_in_flight;
    } receipt;
};

struct buffer {
    char *data;
    struct ibv_mr *mr;
};

struct read_loop {
    struct connection c;
    uint32_t depth, adverts;
    union message *messages; /* the adverts, then the receipt */
    struct ibv_mr *messages_mr;
    struct buffer *buffers; /* client: one for each advert; server: where READs land, in turn */
    uint32_t buffer_count;
    uint64_t posted, in_flight, most_in_flight; /* READs */
};

static struct ibv_sge message_at(const struct read_loop *r, uint32_t index)
{
    return (struct ibv_sge){(uintptr_t)&r->messages[index], sizeof *r->messages,
                            r->messages_mr->lkey};
}

static bool post_receive(struct read_loop *r, uint32_t index)
{
    struct ibv_sge message = message_at(r, index);
    struct ibv_recv_wr wr = {.sg_list = &message, .num_sge = 1}, *bad = &wr;
    wr.wr_id = ledger_add_recv(&r->c.ledger);
    int error = ibv_post_recv(r->c.qp, &wr, &bad);
    return error == 0 || post_refused(&r->c.ledger, bad->wr_id, error);
}

static bool post_send(struct read_loop *r, uint32_t index)
{
    struct ibv_sge message = message_at(r, index);
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_SEND, .sg_list = &message, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad = &wr;
    wr.wr_id = ledger_add_send(&r->c.ledger, &wr);
    int error = ibv_post_send(r->c.qp, &wr, &bad);
    return error == 0 || post_refused(&r->c.ledger, bad->wr_id, error);
}

static bool await_messages(struct read_loop *r, uint32_t count, const char *what)
{
    while (count > 0) {
        struct ibv_wc wc;
        if (completions_wait(&r->c, &wc, 1, what) < 0)
            return false;
        if (wr_kind(wc.wr_id) != WR_RECV)
            continue;
        if (wc.byte_len != sizeof *r->messages)
            return fail("the peer sent a message of %u bytes\n  Both sides must run read_loop.",
                        wc.byte_len);
        count--;
    }
    return true;
}

/* The client. No pause is needed between the adverts: each has memory of its own, a
 * place in our send queue, and a receive that the server posted before connecting. */
static bool lend_buffers(struct read_loop *r)
{
    for (uint32_t i = 0; i < r->adverts; i++) {
        struct buffer *b = &r->buffers[i];
        payload_fill(b->data, r->c.run.size, i + 1);
        r->messages[i].advert = (struct advert){htobe64((uintptr_t)b->data), htobe32(b->mr->rkey),
                                                htobe32(r->c.run.size)};
        if (!post_send(r, i))
            return false;
    }
    /* Our device serves the READs by itself, and we get no completion for them. Only
     * the server can tell us when the buffers are ours again. */
    if (!await_messages(r, 1, "the server's receipt"))
        return false;
    r->c.done = be64toh(r->messages[r->adverts].receipt.reads);
    r->most_in_flight = be64toh(r->messages[r->adverts].receipt.most_in_flight);
    return true;
}

static bool check_adverts(const struct read_loop *r)
{
    for (uint32_t i = 0; i < r->adverts; i++)
        if (be32toh(r->messages[i].advert.size) != r->c.run.size)
            return fail("the peer advertised a buffer of %u bytes, not %u\n"
                        "  Both sides must run read_loop.",
                        be32toh(r->messages[i].advert.size), r->c.run.size);
    return true;
}

static void describe_read(struct read_loop *r, struct ibv_send_wr *wr, struct ibv_sge *landing)
{
    const struct advert *advert = &r->messages[r->posted % r->adverts].advert;
    uint32_t slot = r->posted++ % r->buffer_count;
    r->in_flight++;
    r->most_in_flight = MAX(r->most_in_flight, r->in_flight);
    struct buffer *b = &r->buffers[slot];
    *landing = (struct ibv_sge){(uintptr_t)b->data, r->c.run.size, b->mr->lkey};
    *wr = (struct ibv_send_wr){
        .opcode = IBV_WR_RDMA_READ,
        .sg_list = landing, /* where the data goes, and how much to read */
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED,              /* the completion says the data is here */
        .wr.rdma.remote_addr = be64toh(advert->addr), /* an address in the peer's process */
        .wr.rdma.rkey = be32toh(advert->rkey),        /* its permission to read there */
    };
    wr->wr_id = ledger_add_send(&r->c.ledger, wr);
}

/* Requests linked by `next` go in one call, which wakes the device once for them all.
 * If it fails, `bad` is the first that was not posted; those before it were. */
static bool post_reads(struct read_loop *r, uint64_t count)
{
    for (uint64_t length; (length = MIN(count, BATCH)) > 0; count -= length) {
        struct ibv_send_wr chain[BATCH], *bad = chain;
        struct ibv_sge landings[BATCH];
        for (uint64_t i = 0; i < length; i++) {
            describe_read(r, &chain[i], &landings[i]);
            chain[i].next = i + 1 < length ? &chain[i + 1] : NULL;
        }
        int error = ibv_post_send(r->c.qp, chain, &bad);
        if (error != 0)
            return post_refused(&r->c.ledger, bad->wr_id, error);
    }
    return true;
}

/* Fill the window, and no more: a READ's place in the send queue is sure to be free only
 * once we poll its completion. Waiting for each in turn would leave the link idle. */
static bool fill_window(struct read_loop *r)
{
    return post_reads(r, MIN(r->c.run.iters - r->posted, r->depth - r->in_flight));
}

/* READs complete in the order of posting, so the data to take is always the oldest. */
static bool take_data(struct read_loop *r)
{
    consume_slowly(&r->c);
    const struct buffer *b = &r->buffers[r->c.done % r->buffer_count];
    return payload_check(b->data, r->c.run.size, r->c.done++ % r->adverts + 1);
}

/* The server. */
static bool read_buffers(struct read_loop *r)
{
    if (!await_messages(r, r->adverts, "the client's adverts") || !check_adverts(r) ||
        !fill_window(r))
        return false;
    while (r->c.done < r->c.run.iters) {
        /* Only a completion says that a READ is done. No amount of time does. */
        struct ibv_wc wc[BATCH];
        int count = completions_wait(&r->c, wc, BATCH, "a READ to complete");
        if (count < 0)
            return false;
        r->in_flight -= count;

        /* Post before using the data, so that the device works while we do. That is safe
         * only with two windows of buffers: up to one is filling, and one is unread. */
        if (!fill_window(r))
            return false;
        for (int i = 0; i < count; i++)
            if (!take_data(r))
                return false;
    }
    r->messages[r->adverts].receipt =
        (struct receipt){htobe64(r->c.done), htobe64(r->most_in_flight)};
    return post_send(r, r->adverts);
}

/* A device has one limit for the READs it sends and another for those it serves, and
 * they can differ widely. Both sides work out the same depth from the two hellos. */
static uint32_t agree_on_depth(const struct connection *c)
{
    const struct hello *reader = c->is_server ? &c->mine : &c->theirs;
    const struct hello *owner = c->is_server ? &c->theirs : &c->mine;
    uint32_t limit = MIN(reader->max_qp_init_rd_atom, owner->max_qp_rd_atom);
    if (c->run.depth > limit)
        note("the devices allow %u READs at once, not %u", limit, c->run.depth);
    return MIN(c->run.depth, limit);
}

static bool register_memory(struct read_loop *r)
{
    size_t bytes = (r->adverts + 1) * sizeof *r->messages;
    /* Two windows of landing buffers. But never as many as adverts, or each would get the
     * same data every time, and a READ that brought nothing would pass the check. */
    uint32_t landings = 2 * r->depth;
    if (landings == r->adverts)
        landings++;
    uint32_t count = r->c.is_server ? landings : r->adverts;
    if (!(r->messages = memory_alloc(bytes)) ||
        !(r->buffers = memory_alloc(count * sizeof *r->buffers)))
        return false;
    for (; r->buffer_count < count; r->buffer_count++)
        if (!(r->buffers[r->buffer_count].data = memory_alloc(r->c.run.size)))
            return false;

    /* An rkey opens a whole region, so each buffer gets its own, for reading only. The
     * server lends nothing, except that iWARP delivers a READ's data as a remote write. */
    unsigned access = r->c.is_server ? IBV_ACCESS_LOCAL_WRITE : IBV_ACCESS_REMOTE_READ;
    if (r->c.is_server && r->c.mine.transport == IWARP)
        access |= IBV_ACCESS_REMOTE_WRITE;
    for (struct buffer *b = r->buffers; b < r->buffers + count; b++)
        if (!(b->mr = ibv_reg_mr(r->c.pd, b->data, r->c.run.size, access)))
            return registration_failed();
    r->messages_mr = ibv_reg_mr(r->c.pd, r->messages, bytes, IBV_ACCESS_LOCAL_WRITE);
    return r->messages_mr || registration_failed();
}

static bool prepare(struct read_loop *r)
{
    r->depth = agree_on_depth(&r->c);
    if (r->depth == 0)
        return fail("one of the devices cannot do RDMA READ\n  Choose another with -d.");
    r->adverts = MAX(r->c.run.rx_depth, r->depth + 1); /* more than a window's worth */

    struct queue_plan server = {
        .send_queue = r->depth,
        .recv_queue = r->adverts,
        .completion_queue = r->depth + r->adverts,
        .max_rd_atomic = (uint8_t)r->depth,
    };
    struct queue_plan client = {
        .send_queue = r->adverts,
        .recv_queue = 1,
        .completion_queue = r->adverts + 1,
        .max_dest_rd_atomic = (uint8_t)r->depth, /* at least the server's max_rd_atomic */
        .remote_access = IBV_ACCESS_REMOTE_READ,
    };
    if (!connection_create(&r->c, r->c.is_server ? server : client) || !register_memory(r))
        return false;
    if (!r->c.is_server)
        return post_receive(r, r->adverts);
    for (uint32_t i = 0; i < r->adverts; i++)
        if (!post_receive(r, i))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    static struct read_loop r;
    bool ok = connection_open(&r.c, parse_options(&lesson, argc, argv)) && prepare(&r) &&
              connection_start(&r.c) && (r.c.is_server ? read_buffers(&r) : lend_buffers(&r));

    /* The QP goes first: until then, a READ may still be using a buffer. */
    ok = connection_finish(&r.c, ok);
    for (uint32_t i = 0; i < r.buffer_count; i++) {
        if (r.buffers[i].mr)
            ibv_dereg_mr(r.buffers[i].mr);
        free(r.buffers[i].data);
    }
    if (r.messages_mr)
        ibv_dereg_mr(r.messages_mr);
    free(r.buffers);
    free(r.messages);
    connection_close(&r.c);

    struct figure figures[] = {
        {"depth", "agreed read depth", r.depth, NULL},
        {"max_in_flight", "most reads in flight", (double)r.most_in_flight, NULL},
        {0},
    };
    return ok && report(&r.c, 1, figures) ? 0 : 1;
}
