/* write_notify: RDMA WRITE a page, then SEND to say that it is there.
 *
 * The rule: a WRITE needs no receive and gives its target no completion, so nothing
 * stops it from landing on a page that is still being read. Write only against a
 * credit, and reuse a buffer only when a completion covers it.
 *
 *       client (the reader)                server (the writer)
 *          |--- request: ring, 16 credits --->|
 *          |<========= WRITE page 1 ==========|  into slot 0; unsignaled
 *          |<--------- SEND notice 1 ---------|  signaled; covers the WRITE too
 *          |   repost, check the page         |  ... a WRITE and a SEND per credit
 *          |--- request: ring, 8 credits ---->|  once half the ring is free again
 *
 * One credit is a promise of two things: a free slot in the ring for the WRITE, and
 * a posted receive for the notice. */
#define _GNU_SOURCE
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "../common/completions.h"
#include "../common/connection.h"
#include "../common/credits.h"
#include "../common/memory.h"
#include "../common/payload.h"
#include "../common/report.h"
#include "../common/window.h"

static const struct lesson lesson = {
    .name = "write_notify",
    .summary = "The server RDMA-WRITEs pages into the client's ring, which checks every byte.",
    .unit = "pages",
    .has = HAS_DEPTH | HAS_CONSUMER_DELAY | HAS_ABORT_AFTER,
};

/* On the wire, so big-endian and without padding. */
union message {
    struct request {
        uint64_t ring;
        uint32_t rkey, credits;
    } request;
    struct notice {
        uint64_t page;
        uint32_t slot, length;
    } notice;
};

struct write_notify {
    struct connection c;
    uint32_t depth;
    char *pages;                   /* the reader's ring, or the writer's sources */
    union message *inbox, *outbox; /* like the pages, `depth` of each */
    struct ibv_mr *pages_mr, *messages_mr;
    struct window window;   /* reader: slots promised; writer: sources in flight */
    uint64_t total, begun;  /* pages to ask for or to post: in all, and so far */
    struct request granted; /* writer: where to write, and the credits in hand */
};

static char *page_at(const struct write_notify *w, uint32_t slot)
{
    return w->pages + (size_t)slot * w->c.run.size;
}

static struct ibv_sge buffer_of(const struct write_notify *w, const union message *message)
{
    return (struct ibv_sge){(uintptr_t)message, sizeof *message, w->messages_mr->lkey};
}

static bool post_receive(struct write_notify *w)
{
    uint64_t wr_id = ledger_add_recv(&w->c.ledger);
    struct ibv_sge buffer = buffer_of(w, &w->inbox[wr_number(wr_id) % w->depth]);
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &buffer, .num_sge = 1}, *bad = &wr;
    int error = ibv_post_recv(w->c.qp, &wr, &bad);
    return error == 0 || post_refused(&w->c.ledger, bad->wr_id, error);
}

/* Copies the message out, then reposts its receive: before anything invites another. */
static bool take_message(struct write_notify *w, const struct ibv_wc *wc, union message *message)
{
    *message = w->inbox[wr_number(wc->wr_id) % w->depth];
    if (wc->byte_len != sizeof *message)
        return fail("the peer sent a message of %u bytes\n  Both sides must run write_notify.",
                    wc->byte_len);
    return post_receive(w);
}

/* Requests cannot overrun the writer. Each carries at least one of only `depth`
 * credits, and the writer, which has `depth` receives, reposts before it spends them.
 * So requests need no credits of their own, and neither side can wait on the other. */
static bool ask_for_pages(struct write_notify *w)
{
    uint32_t credits = credits_to_grant(window_room(&w->window), w->depth, w->total - w->begun);
    /* There is one buffer for requests. If it is in flight, its completion brings us back. */
    if (credits == 0 || ledger_expects_send(&w->c.ledger))
        return true;
    for (uint32_t i = 0; i < credits; i++, w->begun++)
        window_take(&w->window);

    w->outbox->request = (struct request){htobe64((uintptr_t)w->pages), htobe32(w->pages_mr->rkey),
                                          htobe32(credits)};
    struct ibv_sge request = buffer_of(w, w->outbox);
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_SEND, .sg_list = &request, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad = &wr;
    wr.wr_id = ledger_add_send(&w->c.ledger, &wr);
    int error = ibv_post_send(w->c.qp, &wr, &bad);
    return error == 0 || post_refused(&w->c.ledger, bad->wr_id, error);
}

/* The SEND was behind the WRITE on one QP, so by its completion the page is in place. */
static bool take_notice(struct write_notify *w, const struct ibv_wc *wc)
{
    union message m;
    if (!take_message(w, wc, &m))
        return false;
    /* These numbers are the peer's. Compare them with our own, and index only with ours. */
    uint64_t page = w->c.done + 1;
    if (w->window.used == 0 || be64toh(m.notice.page) != page ||
        be32toh(m.notice.slot) != w->window.oldest || be32toh(m.notice.length) != w->c.run.size)
        return fail("wrong notice: expected page %" PRIu64 " in slot %u, but it says page %" PRIu64
                    " in slot %u, length %u\n"
                    "  Was it changed before its SEND completed? See docs/errors.md.",
                    page, w->window.oldest, be64toh(m.notice.page), be32toh(m.notice.slot),
                    be32toh(m.notice.length));
    consume_slowly(&w->c);
    if (!payload_check(page_at(w, w->window.oldest), w->c.run.size, page))
        return false;
    window_release(&w->window); /* read, and reposted: only now may it become a credit */
    w->c.done = page;
    return true;
}

static bool post_page(struct write_notify *w)
{
    uint64_t page = ++w->begun;
    uint32_t slot = window_take(&w->window), size = w->c.run.size;
    /* The device reads these two whenever it gets to them, and again if it has to resend.
     * So each page in flight has a source and a notice of its own. */
    union message *notice = &w->outbox[slot];
    notice->notice = (struct notice){htobe64(page), htobe32(slot), htobe32(size)};
    payload_fill(page_at(w, slot), size, page);

    struct ibv_sge source = {(uintptr_t)page_at(w, slot), size, w->pages_mr->lkey};
    struct ibv_sge message = buffer_of(w, notice);
    struct ibv_send_wr send = {
        .opcode = IBV_WR_SEND,
        .sg_list = &message,
        .num_sge = 1,
        /* The queue completes in order, so this completion also says that the WRITE is
         * done, and frees its place in the send queue. One completion serves for two. */
        .send_flags = IBV_SEND_SIGNALED,
    };
    struct ibv_send_wr write = {
        .opcode = IBV_WR_RDMA_WRITE,
        .sg_list = &source,
        .num_sge = 1,
        .wr.rdma.remote_addr = w->granted.ring + (uint64_t)slot * size,
        .wr.rdma.rkey = w->granted.rkey,
        .next = &send, /* a chain: one call, and the device is woken once for both */
    };
    /* The WRITE gets an id of its own too. Unsignaled, it still completes if it fails. */
    write.wr_id = ledger_add_send(&w->c.ledger, &write);
    send.wr_id = ledger_add_send(&w->c.ledger, &send);
    struct ibv_send_wr *bad = &write;
    int error = ibv_post_send(w->c.qp, &write, &bad);
    return error == 0 || post_refused(&w->c.ledger, bad->wr_id, error);
}

/* A page needs two things: a credit for the peer's memory, and room in our own window. */
static bool write_pages(struct write_notify *w)
{
    for (; w->granted.credits > 0 && window_room(&w->window) > 0; w->granted.credits--)
        if (!post_page(w))
            return false;
    return true;
}

static bool take_request(struct write_notify *w, const struct ibv_wc *wc)
{
    union message m;
    if (!take_message(w, wc, &m))
        return false;
    uint32_t credits = be32toh(m.request.credits), held = w->granted.credits;
    if (!credits_are_possible(credits, held, w->depth, w->total - w->begun))
        return fail("the peer granted %u credits on top of %u, for a ring of %u slots\n"
                    "  Both sides must run write_notify.",
                    credits, held, w->depth);
    w->granted = (struct request){be64toh(m.request.ring), be32toh(m.request.rkey), held + credits};
    return true;
}

static bool take_completion(struct write_notify *w, const struct ibv_wc *wc)
{
    if (wr_kind(wc->wr_id) == WR_RECV)
        return w->c.is_server ? take_request(w, wc) : take_notice(w, wc);
    if (w->c.is_server) {
        window_release(&w->window); /* the oldest source and its notice are ours again */
        w->c.done++;
    }
    return true;
}

/* Both sides: post what is allowed, then wait for something that allows more. */
static bool transfer(struct write_notify *w)
{
    /* --abort-after: begin one more ring of pages than we wait for. They are still in
     * flight when connection_finish() moves the QP to ERR and drains it. */
    uint64_t pages = w->c.run.iters;
    w->total = pages + (w->c.run.abort_after ? w->depth : 0);
    while (w->c.is_server ? write_pages(w) : ask_for_pages(w)) {
        if (w->begun == w->total && w->c.done >= pages) {
            w->c.done = pages;
            return true;
        }
        /* The reader takes one at a time. Working through a batch of pages would keep
         * back credits that are due, and leave the writer idle. */
        struct ibv_wc wc[BATCH];
        const char *what = w->c.is_server ? "credits, or a page to complete" : "a notice";
        int count = completions_wait(&w->c, wc, w->c.is_server ? BATCH : 1, what);
        if (count < 0)
            return false;
        for (int i = 0; i < count; i++)
            if (!take_completion(w, &wc[i]))
                return false;
    }
    return false;
}

static bool prepare(struct write_notify *w)
{
    /* Each slot needs a receive, so -r limits the ring as --depth does. */
    const struct parameters *run = &w->c.run;
    w->depth = MIN(run->depth, run->rx_depth);
    w->window = (struct window){.size = w->depth};
    uint32_t sends = w->c.is_server ? 2 * w->depth : 1;
    struct queue_plan plan = {
        .send_queue = sends,
        .recv_queue = w->depth,
        .completion_queue = sends + w->depth, /* unsignaled ones too: they complete on failure */
        .remote_access = w->c.is_server ? 0 : IBV_ACCESS_REMOTE_WRITE,
    };
    size_t page_bytes = (size_t)w->depth * run->size;
    size_t message_bytes = 2 * sizeof(union message) * w->depth;
    if (!connection_create(&w->c, plan) || !(w->pages = memory_alloc(page_bytes)) ||
        !(w->inbox = memory_alloc(message_bytes)))
        return false;
    w->outbox = w->inbox + w->depth;

    /* The ring is a region of its own, so its rkey opens nothing else. REMOTE_WRITE is
     * refused without LOCAL_WRITE. The writer's pages are only read, which needs no flag. */
    unsigned access = w->c.is_server ? 0 : IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    if (!(w->pages_mr = ibv_reg_mr(w->c.pd, w->pages, page_bytes, access)) ||
        !(w->messages_mr = ibv_reg_mr(w->c.pd, w->inbox, message_bytes, IBV_ACCESS_LOCAL_WRITE)))
        return registration_failed();
    for (uint32_t i = 0; i < w->depth; i++)
        if (!post_receive(w))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    static struct write_notify w;
    bool ok = connection_open(&w.c, parse_options(&lesson, argc, argv)) && prepare(&w) &&
              connection_start(&w.c) && transfer(&w);

    /* The QP goes first: until then, a WRITE may still land in the ring. */
    ok = connection_finish(&w.c, ok);
    if (w.pages_mr)
        ibv_dereg_mr(w.pages_mr);
    if (w.messages_mr)
        ibv_dereg_mr(w.messages_mr);
    free(w.pages);
    free(w.inbox);
    connection_close(&w.c);

    struct figure figures[] = {{"depth", "slots in the ring:", w.depth, NULL}, {0}};
    return ok && report(&w.c, 1, figures) ? 0 : 1;
}
