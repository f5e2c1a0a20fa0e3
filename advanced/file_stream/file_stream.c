/* file_stream: a file or a pipe of any length, by WRITE with immediate data into a ring.
 *
 * write_notify needed two requests for each page: a WRITE, and a SEND to say so. "WRITE with
 * immediate" is both in one. It places its data like any WRITE, and then gives the target a
 * completion that carries 32 bits of the writer's choice: the immediate data.
 *
 * The rule: each immediate uses up a receive, though nothing lands in it. So a credit is
 * still two things, a free slot and a posted receive.
 *
 *       client                              server
 *          |<-- greeting: the ring's address --|  a receive is posted for each slot
 *     read |==== WRITE chunk, imm: slot 0 ====>|  save it, repost the receive
 *     read |==== WRITE chunk, imm: slot 1 ====>|  ...
 *          |<------ SEND, imm: 8 credits ------|  once half the ring is free again
 *      end |==== WRITE checksum, imm: LAST ===>|  compare, and give the file its name
 *
 * Nobody knows the length beforehand, and the memory does not depend on it: the ring has
 * --depth slots of -s bytes. Start at client() and server().
 *
 * From here on the lessons call the core themselves, as a program of yours would. A "link" is
 * its name for a QP, with its CQ and the TCP socket that the two sides met on. */
#define _GNU_SOURCE
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "../../common/files.h"
#include "../../common/run.h"

static const struct lesson lesson = {
    .name = "file_stream",
    .summary = "Copies a file or a pipe to the server, by WRITE with immediate data into a ring.",
    .unit = "chunks",
    .has = ON_CORE | HAS_FILES | HAS_DEPTH,
    .size = 65536,
    .least_size = sizeof(uint64_t), /* a slot has to hold the checksum */
    .iwarp_lacks = "immediate data",
};

/* An immediate is a slot's number. With this bit, that slot has the checksum and is the last. */
#define LAST (UINT32_C(1) << 31)
/* The wr_id of every receive: they have no buffers to tell apart. Sends count from 1. */
enum { RECEIVE = 0 };

static struct run run;             /* the options, the device, and the counts */
static struct vl_link conn;        /* to the peer */
static struct vl_error error;      /* why the last vl_ call failed */
static struct greeting peer;       /* on the client: where the server's ring is */
static char *ring;                 /* the client has one too, to send from */
static struct ibv_mr *mr;          /* covers the ring */
static uint64_t posted, completed; /* requests of the send queue, so far */
static uint32_t credits;           /* the client's to spend, or the server's to give */
static uint64_t sum;               /* checksum of the stream so far */

static char *slot_at(uint32_t slot)
{
    return ring + (size_t)slot * run.size;
}

/* A receive with no buffer at all. The WRITE says where its data goes, and the immediate
 * arrives in the completion. But only a receive can have that completion: without one, the
 * WRITE is answered "receiver not ready", exactly as a SEND would be. */
static bool post_receive(void)
{
    struct ibv_recv_wr wr = {.wr_id = RECEIVE, .num_sge = 0}, *refused;
    int result = ibv_post_recv(conn.qp, &wr, &refused);
    return result == 0 || post_failed("ibv_post_recv", result);
}

/* No timeout: the far end may be a pipe that pauses for an hour. This still does not hang.
 * The socket tells of a peer that has died, and a request that is never acknowledged fails. */
static bool next_completion(struct ibv_wc *wc)
{
    /* A send that fails flushes the receives, and those may come first. Look for the cause. */
    do {
        if (await_completions(&run, &conn, wc, 1, VL_FOREVER, "the rest of the stream") < 0)
            return false;
    } while (wc->status == IBV_WC_WR_FLUSH_ERR && wc->wr_id == RECEIVE && completed < posted);
    if (wc->status != IBV_WC_SUCCESS)
        return completion_failed(wc, wc->wr_id == RECEIVE ? "a receive"
                                     : run.is_server      ? "a SEND of credits"
                                                          : "a WRITE with immediate");
    completed += wc->wr_id != RECEIVE;
    /* imm_data means something only with this flag. A plain SEND would not have set it. */
    return wc->wr_id != RECEIVE || (wc->wc_flags & IBV_WC_WITH_IMM) ||
           fail("a message came without immediate data\n  Both sides must run file_stream.");
}

/* ---- The client, which reads the input ---- */

/* Spends a credit. Only the 32 bits are new: the rest is write_notify's WRITE. They are enough for a
 * slot and a flag, and the length comes free with the completion. */
static bool post_write(uint32_t slot, uint32_t length, uint32_t last)
{
    struct ibv_sge sge = {(uintptr_t)slot_at(slot), length, mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = ++posted,
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .sg_list = &sge,
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED, /* the completion gives our own slot back */
        /* Verbs convert the address and the rkey for the wire, but not the immediate. */
        .imm_data = htobe32(slot | last),
        .wr.rdma = {peer.address + (uint64_t)slot * run.size, peer.rkey},
    };
    struct ibv_send_wr *refused;
    int result = ibv_post_send(conn.qp, &wr, &refused);
    credits--;
    return result == 0 || post_failed("ibv_post_send", result);
}

/* Reads straight into registered memory, so the data is not copied again on this side. A pipe
 * may give less than a slot. That goes as it is: to wait for more could hold it up for ever. */
static bool send_chunk(bool *ended)
{
    uint32_t slot = posted % run.depth;
    ssize_t length = run.done < run.iters ? run.size : 0;
    if (run.options.input)
        length = input_read(slot_at(slot), run.size, conn.socket);
    else
        payload_fill(slot_at(slot), (size_t)length, run.done + 1);
    if (length < 0)
        return false;
    /* The end has to be said. A stream that just stops is what a killed client leaves. */
    if ((*ended = length == 0)) {
        memcpy(slot_at(slot), &(uint64_t){htobe64(sum)}, sizeof sum);
        return post_write(slot, sizeof sum, LAST);
    }
    sum = checksum(sum, slot_at(slot), (size_t)length);
    run.done++;
    run.bytes += (size_t)length;
    return post_write(slot, (uint32_t)length, 0);
}

/* The number is the peer's, so check it: we can never hold more than a ring of credits. */
static bool take_credits(const struct ibv_wc *wc)
{
    uint32_t more = be32toh(wc->imm_data);
    if (more > run.depth - credits)
        return fail("the peer granted %u credits, which its ring cannot have free\n"
                    "  Both sides must run file_stream.",
                    more);
    credits += more;
    return post_receive();
}

/* A chunk needs a free slot at each end: a credit for theirs, a completion for ours. */
static bool client(void)
{
    credits = run.depth; /* the server was ready with all of them before it greeted us */
    for (bool ended = false; !ended || completed < posted;) {
        struct ibv_wc wc;
        if (!ended && credits > 0 && posted - completed < run.depth) {
            if (!send_chunk(&ended))
                return false;
        } else if (!next_completion(&wc) || (wc.wr_id == RECEIVE && !take_credits(&wc))) {
            return false;
        }
    }
    return true;
}

/* ---- The server, which writes the output ---- */

/* A SEND can have an immediate too. This one has nothing else, so it needs no memory. */
static bool post_credits(void)
{
    struct ibv_send_wr wr = {.wr_id = ++posted, .opcode = IBV_WR_SEND_WITH_IMM}, *refused;
    wr.send_flags = IBV_SEND_SIGNALED;
    wr.imm_data = htobe32(credits);
    credits = 0;
    int result = ibv_post_send(conn.qp, &wr, &refused);
    return result == 0 || post_failed("ibv_post_send", result);
}

/* By the time of this completion the whole WRITE is in place, and byte_len is its length.
 * Where it went, the completion does not say. Compare the peer's word with the slot that is
 * due, and index only with ours. */
static bool take_chunk(const struct ibv_wc *wc, bool *ended)
{
    uint32_t slot = run.done % run.depth, immediate = be32toh(wc->imm_data);
    if (wc->opcode != IBV_WC_RECV_RDMA_WITH_IMM || (immediate & ~LAST) != slot ||
        wc->byte_len > run.size)
        return fail("expected a WRITE to slot %u, but got %u bytes with immediate %#x\n"
                    "  Both sides must run file_stream.",
                    slot, wc->byte_len, immediate);
    /* The device checks each packet. Only a checksum from end to end also finds a mistake of
     * ours, such as a slot that was written again too soon. */
    if ((*ended = immediate & LAST))
        return memcmp(slot_at(slot), &(uint64_t){htobe64(sum)}, sizeof sum) == 0 ||
               fail("the checksums differ: the stream was damaged\n  Run it under verbcheck.");
    if (!output_write(slot_at(slot), wc->byte_len))
        return false;
    sum = checksum(sum, slot_at(slot), wc->byte_len);
    run.done++;
    run.bytes += wc->byte_len;

    /* The slot is free. Replace the receive that its immediate used up, and it is a credit.
     * So a slow disk holds back the credits, and with them the client. */
    credits++;
    return post_receive();
}

/* Unlike a plain WRITE's target, the server hears of every chunk, in order. It never has to watch
 * the ring's memory, and can sleep between chunks. */
static bool server(void)
{
    for (bool ended = false; !ended || completed < posted;) {
        struct ibv_wc wc;
        /* Half a ring at a time: the client fills the other half while these travel. */
        if (!ended && 2 * credits >= run.depth && completed == posted) {
            if (!post_credits())
                return false;
        } else if (!next_completion(&wc) ||
                   (wc.wr_id == RECEIVE && !ended && !take_chunk(&wc, &ended))) {
            return false;
        }
    }
    return output_commit();
}

/* run.config is the core's struct vl_config, and takes the place of the earlier lessons' plan.
 * vl_create() makes the CQ to fit both queues, and leaves the QP in INIT. Only the server's ring
 * is open to the peer. The client's is just a source, which needs no access flag. */
static bool prepare(void)
{
    /* Each grant is at least half of all the credits, so two receives do for the client. */
    run.config.max_recv_wr = run.is_server ? run.depth : 2;
    run.config.max_send_wr = run.is_server ? 1 : run.depth;
    run.config.access = run.is_server ? IBV_ACCESS_REMOTE_WRITE : 0;
    run.config.rnr_retry = 0; /* with credits, a missing receive is a bug: say so at once */
    if (!vl_create(&conn, &run.device, &run.config, &error))
        return core_failed(&error);

    size_t bytes = (size_t)run.depth * run.size;
    unsigned access = run.is_server ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
    if (!(ring = memory_alloc(bytes)))
        return false;
    if (!(mr = ibv_reg_mr(run.device.pd, ring, bytes, access)))
        return registration_failed();
    for (uint32_t i = 0; i < run.config.max_recv_wr; i++)
        if (!post_receive())
            return false;
    return true;
}

/* The vl_ calls are the core's, and return their errors in `error`. The others are thin wrappers
 * from common/run.h, which add the flags and the messages:
 *
 *      run_open     vl_device_open, and on the server vl_listen
 *      meet_peer    vl_accept or vl_connect
 *      start_link   vl_start: RTR, RTS, and a greeting that offers the peer one region
 *
 * The files are opened first, so that a wrong name shows before anyone waits for a peer. The output
 * has a temporary name until output_commit(), so a failure leaves no half of a file behind. */
int main(int argc, char **argv)
{
    conn.socket = -1; /* so that vl_close() is safe, however early we fail */
    struct options options = parse_options(&lesson, argc, argv);
    bool ok = (options.input ? input_open(options.input) : output_open(options.output)) &&
              run_open(&run, options) && meet_peer(&run, &conn) && prepare() &&
              start_link(&run, &conn, run.is_server ? mr : NULL, &peer) &&
              (run.is_server ? server() : client());

    /* The client's completions say that the data reached the server's device, not its disk.
     * The server gets here only once the file is saved, so its goodbye is the client's proof,
     * however long that takes. After a failure it just hangs up. */
    conn.config.handshake_ms = run.is_server ? run.config.handshake_ms : VL_FOREVER;
    ok = ok && (vl_shutdown(&conn, &error) || core_failed(&error));
    ok = (vl_close(&conn, &error) || core_failed(&error)) && ok;
    ok = deregister(mr) && ok;
    free(ring);
    ok = run_close(&run) && ok;
    struct figure figures[] = {{"length", "bytes:", (double)run.bytes, NULL}, {0}};
    return ok && run_report(&run, "and the checksums agree", figures) ? 0 : 1;
}
