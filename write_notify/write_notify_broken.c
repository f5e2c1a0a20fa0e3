/* write_notify_broken: has no flow control
 *
 * Symptom:  It can pass while the consumer keeps up. A slow one finds a later page in its
 *           slot, or a notice fails with "RNR retry counter exceeded".
 * Cause:    The server writes as fast as its own completions come. Those do not say that the
 *           client has read the page. As soon as the client is slower, the server laps it,
 *           and runs out of its receives.
 * Fix:      Write only against credits, which the consumer grants for slots that it has read
 *           and receives that it has reposted.
 * Run:      verbslab pair write_notify_broken -n 100 --consumer-delay 20000
 */
/* write_notify: RDMA WRITE a page of data, then SEND to say that it is there.
 *
 * A WRITE copies from our memory into the peer's. Like a READ it is one-sided: it needs
 * no receive, and gives its target no completion. So nothing tells the consumer that a
 * page has come, and nothing stops one from landing on a page that is still being read.
 *
 * The rule: write only against a credit, and reuse a buffer only when a completion
 * covers it.
 *
 *       client (the consumer)              server (the writer)
 *          |---- grant: ring, 16 credits ---->|
 *          |<========= WRITE page 1 ==========|  into slot 0 of the ring; unsignaled
 *          |<--------- SEND notice 1 ---------|  signaled; covers the WRITE too
 *          |   repost, check the page         |  ... a WRITE and a SEND per credit
 *          |---- grant: ring, 8 credits ----->|  once half the ring is free again
 *
 * A credit is the consumer's promise of two things: a free slot for one WRITE, and a
 * posted receive for its notice. The ring is `depth` slots, which are used in turn.
 *
 * Start at client() and server(), and read the accounting last. */
#define _GNU_SOURCE
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "../common/lesson.h"

static const struct lesson lesson = {
    .name = "write_notify",
    .summary = "The server RDMA-WRITEs pages into the client's ring, which checks every byte.",
    .unit = "pages",
    .has = HAS_DEPTH | HAS_CONSUMER_DELAY | HAS_ABORT_AFTER,
};

/* These cross the network, so they are big-endian and have no padding. A grant says where
 * the ring is, as read_loop's adverts did, and how many more pages may be written to it. A
 * notice says that one has been. */
union message {
    struct grant {
        uint64_t ring;
        uint32_t rkey, credits;
    } grant;
    struct notice {
        uint64_t page;
        uint32_t slot, length;
    } notice;
};

static struct connection c;
static uint32_t depth;                        /* slots in the ring; page 1 has slot 0 */
static uint64_t total, granted;               /* credits: for the whole run, and so far */
static char *pages;                           /* the consumer's ring, or the writer's sources */
static union message *inbox, *outbox;         /* like the pages, `depth` of each */
static struct ibv_mr *pages_mr, *messages_mr; /* the second holds inbox and outbox */
static struct tally sends, receives;          /* requests posted, and what became of them */

/* ---- Accounting for requests ----
 *
 * A request without IBV_SEND_SIGNALED has no completion if it succeeds, which saves work for
 * the device and for us. We learn that it is done when a later one of its queue completes,
 * since a queue keeps its order. That completion "covers" it:
 *
 *      send queue      1 WRITE   2 SEND   3 WRITE   4 SEND     5 WRITE    6 SEND
 *      all is well     -         ok       -         ok         -          ok
 *      the QP fails    -         ok       error     flushed    flushed    flushed
 *
 * So an unsignaled request does complete when things go wrong, and needs a wr_id of its own
 * like any other. Ours is its number in its queue, from 1, with this bit set for a receive. */
#define RECEIVE (UINT64_C(1) << 63)

/* Ask the wr_id, not wc->opcode: a failed completion has no valid opcode. */
static bool is_receive(const struct ibv_wc *wc)
{
    return wc->wr_id & RECEIVE;
}

/* Enters a completion, failed or not. Its request is retired, and so are all before it: the
 * device has finished with them, and their buffers and places in the queue are free. Each
 * request is retired exactly once, so in the end posted = succeeded + covered + failed. */
static bool retire(const struct ibv_wc *wc)
{
    struct tally *queue = is_receive(wc) ? &receives : &sends;
    uint64_t number = wc->wr_id & ~RECEIVE;
    if (number <= queue->retired || number > queue->posted)
        return fail("a completion came for %s #%" PRIu64 ", which is not outstanding",
                    queue == &sends ? "send" : "receive", number);
    queue->covered += number - queue->retired - 1;
    queue->retired = number;
    queue->succeeded += wc->status == IBV_WC_SUCCESS;
    queue->failed += wc->status != IBV_WC_SUCCESS;
    return true;
}

/* For the transfer itself, in which any failure ends the run. */
static bool next_completion(struct ibv_wc *wc, const char *waiting_for)
{
    if (connection_wait(&c, wc, 1, waiting_for) < 0)
        return false;
    if (wc->status != IBV_WC_SUCCESS)
        return request_failed(&c, wc, is_receive(wc) ? "receive" : "send", wc->wr_id & ~RECEIVE);
    return retire(wc);
}

/* Gets every buffer back, and learns what became of each request. A single request cannot be
 * cancelled, but the whole QP can be moved to the error state, as connection_stop() does.
 * Each request still outstanding then completes as "flushed". That takes time, so an empty
 * CQ does not mean that all have come. Only our counts do.
 *
 * A flushed WRITE may have reached the peer whole, in part, or not at all. */
static bool drain(void)
{
    if (!connection_stop(&c))
        return false;
    for (struct ibv_wc wc; sends.retired < sends.posted || receives.retired < receives.posted;)
        if (connection_wait(&c, &wc, 1, "the flushed requests") < 0 || !retire(&wc))
            return false;
    c.sends = sends; /* for the report */
    c.receives = receives;
    return true;
}

/* ---- Both sides ---- */

static struct ibv_sge sge_of(const union message *message)
{
    return (struct ibv_sge){(uintptr_t)message, sizeof *message, messages_mr->lkey};
}

/* A receive's number also picks its buffer. At most `depth` are posted, so none share one. */
static bool post_receive(void)
{
    uint64_t number = ++receives.posted;
    struct ibv_sge sge = sge_of(&inbox[number % depth]);
    struct ibv_recv_wr wr = {.wr_id = RECEIVE | number, .sg_list = &sge, .num_sge = 1}, *refused;
    int error = ibv_post_recv(c.qp, &wr, &refused);
    return error == 0 || post_failed("ibv_post_recv", error);
}

/* Copies the message out, then reposts its receive: before anything invites another. */
static bool take_message(const struct ibv_wc *wc, union message *message)
{
    *message = inbox[(wc->wr_id & ~RECEIVE) % depth];
    if (wc->byte_len != sizeof *message)
        return fail("the peer sent a message of %u bytes\n  Both sides must run write_notify.",
                    wc->byte_len);
    return post_receive();
}

/* ---- The client, which reads the pages ---- */

/* A grant always finds a receive. Each carries at least one credit, so at most `depth` are on
 * their way, and the writer keeps `depth` receives posted. */
static bool post_grant(uint32_t credits)
{
    granted += credits;
    outbox->grant =
        (struct grant){htobe64((uintptr_t)pages), htobe32(pages_mr->rkey), htobe32(credits)};
    struct ibv_sge sge = sge_of(outbox);
    struct ibv_send_wr wr = {.wr_id = ++sends.posted, .sg_list = &sge, .num_sge = 1}, *refused;
    wr.opcode = IBV_WR_SEND;
    wr.send_flags = IBV_SEND_SIGNALED;
    int error = ibv_post_send(c.qp, &wr, &refused);
    return error == 0 || post_failed("ibv_post_send", error);
}

/* The notice was behind the WRITE on one QP, so by now the whole page is in place. Watching
 * the page's last byte would not tell us that: a WRITE's bytes may land in any order. */
static bool take_notice(const struct ibv_wc *wc)
{
    union message m;
    if (!take_message(wc, &m))
        return false;
    /* Its numbers are the peer's. Compare them with our own, and index only with ours. */
    uint64_t page = c.done + 1;
    uint32_t slot = c.done % depth;
    if (page > granted || be64toh(m.notice.page) != page || be32toh(m.notice.slot) != slot ||
        be32toh(m.notice.length) != c.run.size)
        return fail("wrong notice: expected page %" PRIu64 " in slot %u, but it says page %" PRIu64
                    " in slot %u, length %u",
                    page, slot, be64toh(m.notice.page), be32toh(m.notice.slot),
                    be32toh(m.notice.length));
    consume_slowly(&c);
    if (!payload_check(pages + (size_t)slot * c.run.size, c.run.size, page))
        return false;
    c.done = page; /* read, and reposted: only now may the slot become a credit again */
    return true;
}

/* Pages up to c.done are read, and those up to `granted` are promised a slot. What is left of
 * the ring can become new credits. With a depth of 8:
 *
 *      page   1  2  3 | 4  5  6  7  8 | 9  10  11 | 12
 *             read    | promised      | credits   | its slot still belongs to page 4 */
static bool client(void)
{
    while (c.done < c.run.iters || granted < total) {
        /* A grant for each credit would double the SENDs, so save up half a ring, or the last
         * ones. The writer works through the other half while these travel. This cannot
         * deadlock: a writer with no credits stops, we read the rest, and the ring is free. */
        uint32_t credits = MIN(c.done + depth, total) - granted;
        bool due = credits > 0 && (2 * credits >= depth || granted + credits == total);
        struct ibv_wc wc;
        if (due && sends.retired == sends.posted) { /* the one buffer for grants is free */
            if (!post_grant(credits))
                return false;
        } else if (!next_completion(&wc, "a notice") || (is_receive(&wc) && !take_notice(&wc))) {
            return false;
        }
    }
    return true;
}

/* ---- The server, which writes them ---- */

/* The writer need not wait between the WRITE and its notice. The QP keeps them in order. */
static bool post_page(uint64_t page, const struct grant *grant)
{
    /* The device reads a buffer whenever it gets to it, and again if it has to resend. So
     * each page in flight has a source and a notice of its own. */
    uint32_t slot = (page - 1) % depth;
    union message *notice = &outbox[slot];
    notice->notice = (struct notice){htobe64(page), htobe32(slot), htobe32(c.run.size)};
    size_t offset = (size_t)slot * c.run.size;
    payload_fill(pages + offset, c.run.size, page);

    struct ibv_sge source = {(uintptr_t)pages + offset, c.run.size, pages_mr->lkey};
    struct ibv_sge message = sge_of(notice);
    struct ibv_send_wr send = {
        .wr_id = sends.posted + 2,
        .opcode = IBV_WR_SEND,
        .sg_list = &message,
        .num_sge = 1,
        /* This completion covers the WRITE: it gives back both buffers, and both places in
         * the send queue. On many adapters a queue in which nothing is signaled fills up and
         * stays full. Soft-RoCE hides that. */
        .send_flags = IBV_SEND_SIGNALED,
    };
    struct ibv_send_wr write = {
        .wr_id = sends.posted + 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .sg_list = &source,
        .num_sge = 1,
        /* The consumer's device checks only that this lies within the region. It cannot know
         * whether the slot is free. */
        .wr.rdma.remote_addr = be64toh(grant->ring) + offset,
        .wr.rdma.rkey = be32toh(grant->rkey),
        /* No send_flags: it is unsignaled. */
        .next = &send, /* a chain: one call posts both, in this order */
    };
    sends.posted += 2;
    struct ibv_send_wr *refused;
    int error = ibv_post_send(c.qp, &write, &refused);
    return error == 0 || post_failed("ibv_post_send", error);
}

/* Credits are a number from the peer, so check them. An honest consumer is never more than one
 * ring ahead of the pages that we have posted. */
static bool take_grant(const struct ibv_wc *wc, union message *m, uint64_t posted)
{
    if (!take_message(wc, m))
        return false;
    uint32_t credits = be32toh(m->grant.credits);
    granted += credits;
    return (credits > 0 && granted <= MIN(posted + depth, total)) ||
           fail("the peer granted %u credits, which its ring of %u slots cannot have free", credits,
                depth);
}

/* Write while that is allowed. Otherwise wait: for a completion, or for a grant. */
static bool server(void)
{
    union message latest = {0};
    for (uint64_t posted = 0; c.done < c.run.iters || posted < total;) {
        bool room_here = posted - c.done < depth;
        /* BUG: once the first grant has named the ring, this ignores the credits. */
        bool room_there = granted > 0 && posted < total;
        struct ibv_wc wc;
        if (room_here && room_there) {
            if (!post_page(++posted, &latest.grant))
                return false;
        } else if (!next_completion(&wc, "credits, or a page to complete") ||
                   (is_receive(&wc) && !take_grant(&wc, &latest, posted))) {
            return false;
        }
        c.done = sends.retired / 2; /* a WRITE and a notice for each page */
    }
    return true;
}

static bool prepare(void)
{
    /* Each slot needs a receive, so -r limits the ring as --depth does. --abort-after begins
     * one more ring of pages than we wait for, which leaves drain() some to flush. */
    depth = MIN(c.run.depth, c.run.rx_depth);
    total = c.run.iters + (c.run.abort_after ? depth : 0);
    uint32_t send_queue = c.is_server ? 2 * depth : 1;
    struct queue_plan plan = {
        .send_queue = send_queue,
        .recv_queue = depth,
        /* A full CQ does not hold the peer back: it overflows. So count all that can be
         * outstanding, even unsignaled requests, which need a place when they are flushed. */
        .completion_queue = send_queue + depth,
        .remote_access = c.is_server ? 0 : IBV_ACCESS_REMOTE_WRITE,
    };
    size_t page_bytes = (size_t)depth * c.run.size, message_bytes = 2 * sizeof *inbox * depth;
    if (!connection_create(&c, plan) || !(pages = memory_alloc(page_bytes)) ||
        !(inbox = memory_alloc(message_bytes)))
        return false;
    outbox = inbox + depth;

    /* The ring is a region of its own, so its rkey opens nothing else. REMOTE_WRITE is
     * refused without LOCAL_WRITE. The writer's pages are only read, which needs no flag. */
    unsigned access = c.is_server ? 0 : IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    if (!(pages_mr = ibv_reg_mr(c.pd, pages, page_bytes, access)) ||
        !(messages_mr = ibv_reg_mr(c.pd, inbox, message_bytes, IBV_ACCESS_LOCAL_WRITE)))
        return registration_failed();
    while (receives.posted < depth)
        if (!post_receive())
            return false;
    return true;
}

int main(int argc, char **argv)
{
    bool ok = connection_open(&c, parse_options(&lesson, argc, argv)) && prepare() &&
              connection_start(&c) && (c.is_server ? server() : client()) && drain();

    /* The QP goes first: after a failure, a WRITE may still be landing in the ring. */
    ok = connection_finish(&c, ok);
    ok = deregister(pages_mr) && ok;
    ok = deregister(messages_mr) && ok;
    free(pages);
    free(inbox);
    ok = connection_close(&c) && ok;

    struct figure figures[] = {{"depth", "slots in the ring:", depth, NULL}, {0}};
    return ok && report(&c, 1, figures) ? 0 : 1;
}
