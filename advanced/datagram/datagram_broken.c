/* datagram_broken: trusts delivery
 *
 * Symptom:  On a clean link it passes. With loss it stops at "no answer to request", although
 *           every send has completed with success.
 * Cause:    A UD send completes when the packet has left. Nothing acknowledges it or sends it
 *           again, so after one lost packet both sides wait for each other.
 * Fix:      Send the request again when no answer comes, and let its number sort out the
 *           duplicates.
 * Run:      verbslab pair --loss 2 datagram_broken -n 500
 */
/* datagram: an echo over unreliable datagrams (UD), which gets through although packets are lost.
 *
 * UD is to RC what UDP is to TCP. A UD QP is connected to nobody, so one QP can talk to any
 * number of peers, and each send names its destination. The price: SEND only, one packet for
 * each message, no ACK, no resending and no promise of order. What finds no receive is dropped.
 *
 * The rule: a completed send has left, and that is all. Number the requests, send again when
 * no answer comes, and expect duplicates.
 *
 *       client                          server
 *          |--------- request 1 -------->|
 *          |<-------- answer 1 ----------|  to whoever the completion names
 *          |--------- request 2 --X      |
 *     wait, then:                        |
 *          |--------- request 2 -------->|
 *          |      X-- answer 2 ----------|
 *          |--------- request 2 -------->|  a duplicate: answer it, but do not count it
 *          |<-------- answer 2 ----------|
 *
 * An RC QP holds state for one peer, so a thousand peers take a thousand QPs on each host. That is
 * the reason to choose UD. Here there is one client, to keep the retrying in plain sight.
 *
 * Start at make_qp(), then read client() and server(). */
#define _GNU_SOURCE
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../../common/run.h"

/* A datagram is its number, big-endian, and then a pattern to check. */
enum { NUMBER_BYTES = 8 };

static const struct lesson lesson = {
    .name = "datagram",
    .summary = "Echoes unreliable datagrams, and sends again what gets no answer.",
    .unit = "round trips",
    .has = ON_CORE,
    .size = 1024,
    .least_size = NUMBER_BYTES,
    .rx_depth = 16,
    .iwarp_lacks = "datagrams",
};

/* A QP drops datagrams that do not carry its Q_Key. That keeps out strays, and is no secret.
 * Any number with the top bit clear will do; those with it set are for privileged programs. */
enum { Q_KEY = 0x1ab };
/* Every receive starts with 40 bytes that are not the message: room for the global route header
 * (GRH), which says where the packet came from. They are there even if the packet had none, and
 * byte_len counts them. Behind them we leave room for the largest packet that there is. */
enum { GRH_BYTES = sizeof(struct ibv_grh), BUFFER_BYTES = GRH_BYTES + 4096 };
/* A wr_id is the number of a buffer. This one is to send from, and 1 to -r receive. */
enum { SEND_BUFFER = 0 };

static struct run run;
static struct vl_error error;
static struct vl_link conn; /* only to learn the server's address, and to end */
static char *buffers;
static struct ibv_mr *mr;
static struct ibv_ah *ah; /* address handle: the way to the peer's port */
static bool sending;      /* the device has SEND_BUFFER */
static uint64_t repeats;  /* requests sent again, or received again */

/*      a receive buffer   | GRH: 40 bytes | number: 8 | pattern ... |
 *      the send buffer    | number: 8 | pattern ... |                      */
static char *buffer_at(uint64_t number)
{
    return buffers + number * BUFFER_BYTES;
}

/* There is no "receiver not ready" on UD. With no receive posted, a datagram vanishes, and neither
 * side hears of it. So keep enough posted for a burst from all the peers at once. */
static bool post_receive(uint64_t number)
{
    struct ibv_sge sge = {(uintptr_t)buffer_at(number), BUFFER_BYTES, mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = number, .sg_list = &sge, .num_sge = 1}, *refused;
    int result = ibv_post_recv(conn.qp, &wr, &refused);
    return result == 0 || post_failed("ibv_post_recv", result);
}

/* What RC fixes once, in the move to RTR, is here a part of each request. The sender leaves no
 * room for a GRH. */
static bool post_send(uint32_t qp_num)
{
    struct ibv_sge sge = {(uintptr_t)buffer_at(SEND_BUFFER), run.size, mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = SEND_BUFFER,
        .opcode = IBV_WR_SEND,
        .sg_list = &sge,
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.ud = {.ah = ah, .remote_qpn = qp_num, .remote_qkey = Q_KEY},
    };
    int result = ibv_post_send(conn.qp, &wr, &(struct ibv_send_wr *){NULL});
    sending = true;
    return result == 0 || post_failed("ibv_post_send", result);
}

/* Anyone can send to a UD QP. Returns the number of a datagram that has our size and comes from
 * the peer's QP, and 0 for any other. That sorts out accidents: src_qp is easy to forge. */
static uint64_t number_of(const struct ibv_wc *wc)
{
    uint64_t number;
    memcpy(&number, buffer_at(wc->wr_id) + GRH_BYTES, NUMBER_BYTES);
    bool ours = wc->byte_len == GRH_BYTES + run.size && wc->src_qp == conn.peer_address.qpn;
    return ours ? be64toh(number) : 0;
}

/* The message starts behind the GRH. Code that was written for RC would look 40 bytes early. */
static bool check_and_count(const struct ibv_wc *wc)
{
    run.bytes += 2 * (uint64_t)run.size;
    return payload_check(buffer_at(wc->wr_id) + GRH_BYTES + NUMBER_BYTES, run.size - NUMBER_BYTES,
                         ++run.done);
}

/* Returns 1 with a completion, 0 if none came in time or the peer has finished, and otherwise
 * -1. A lost datagram is no failure: its send completes with success like any other. */
static int next_completion(struct ibv_wc *wc, int timeout_ms)
{
    int count = vl_wait(&conn, wc, 1, timeout_ms, &error);
    if (count < 0)
        return error.code == ETIMEDOUT || error.code == EINTR || core_failed(&error) ? 0 : -1;
    if (count > 0 && wc->status != IBV_WC_SUCCESS) {
        completion_failed(wc, wc->wr_id == SEND_BUFFER ? "a send" : "a receive");
        return -1;
    }
    sending = sending && !(count > 0 && wc->wr_id == SEND_BUFFER);
    return count;
}

/* ---- The client ---- */

/* Ends when the answer has come, and the buffer to send from is ours again. */
static bool round_trip(uint64_t number)
{
    memcpy(buffer_at(SEND_BUFFER), &(uint64_t){htobe64(number)}, NUMBER_BYTES);
    payload_fill(buffer_at(SEND_BUFFER) + NUMBER_BYTES, run.size - NUMBER_BYTES, number);
    if (!post_send(conn.peer_address.qpn))
        return false;
    for (int wait_ms = 10, waited_ms = 0; run.done < number || sending;) {
        struct ibv_wc wc;
        int count = next_completion(&wc, wait_ms);
        if (count < 0)
            return false;
        if (count == 0) {
            if ((waited_ms += wait_ms) >= run.timeout_ms)
                return fail("no answer to request #%" PRIu64 "\n"
                            "  Is the link losing packets, or the server stopped?",
                            number);
            wait_ms = MIN(2 * wait_ms, 500);
            /* BUG: the send succeeded, so this takes the answer to be on its way. */
        } else if (wc.wr_id != SEND_BUFFER) {
            /* A request that went twice may be answered twice. The number keeps a late answer
             * from passing for the one that we are waiting for. */
            bool awaited = run.done < number && number_of(&wc) == number;
            if ((awaited && !check_and_count(&wc)) || !post_receive(wc.wr_id))
                return false;
        }
    }
    return true;
}

/* One request at a time is also the flow control: the server never needs more receives than a few
 * repeats can fill. A client that sent many at once would need credits, as on RC. */
static bool client(void)
{
    /* The same fields as hello's ah_attr. One handle serves for every QP behind that port. */
    struct ibv_ah_attr path;
    if (!vl_path(&conn, &path, &error))
        return core_failed(&error);
    if (!(ah = ibv_create_ah(run.device.pd, &path)))
        return call_failed("ibv_create_ah");
    while (run.done < run.iters)
        if (!round_trip(run.done + 1))
            return false;
    return true;
}

/* ---- The server ---- */

/* A server need not know its clients: the completion and the GRH say where a datagram came from.
 * Making a handle from them can take a system call, so keep it. A server of many clients has a
 * table of handles, and keeps each for as long as a send that names it is outstanding. */
static bool answer(const struct ibv_wc *wc)
{
    char *buffer = buffer_at(wc->wr_id);
    if (!ah && !(ah = ibv_create_ah_from_wc(run.device.pd, (struct ibv_wc *)wc,
                                            (struct ibv_grh *)buffer, run.device.port)))
        return call_failed("ibv_create_ah_from_wc");
    memcpy(buffer_at(SEND_BUFFER), buffer + GRH_BYTES, run.size);
    return post_send(wc->src_qp);
}

/* A duplicate means that our answer may have been lost, so it needs another. But its work is
 * done, and must not be done twice. Ours is only to count. */
static bool take_request(const struct ibv_wc *wc)
{
    uint64_t number = number_of(wc);
    if (number == 0 || number < run.done || number > run.done + 1)
        return post_receive(wc->wr_id);
    repeats += number == run.done;
    return (number == run.done || check_and_count(wc)) && answer(wc) && post_receive(wc->wr_id);
}

/* Having answered the last request is not the end: that answer may be lost too. Only the client
 * knows when it is over, and it says so over TCP. */
static bool server(void)
{
    struct ibv_wc wc, next = {.wr_id = SEND_BUFFER}; /* a request that waits for SEND_BUFFER */
    while (!conn.peer_finished || sending) {
        int count = next_completion(&wc, VL_FOREVER);
        if (count < 0)
            return false;
        if (count > 0 && wc.wr_id != SEND_BUFFER) {
            /* If one is waiting already, drop that. Here an overloaded server may. */
            if (next.wr_id != SEND_BUFFER && !post_receive(next.wr_id))
                return false;
            next = wc;
        }
        if (next.wr_id != SEND_BUFFER && !sending) {
            if (!take_request(&next))
                return false;
            next.wr_id = SEND_BUFFER;
        }
    }
    return true;
}

/* ---- Both sides ---- */

/* The same three moves as in hello, with almost nothing to say: there is no peer, and there are
 * no timeouts or retries. The Q_Key takes the place of the access flags. */
static bool make_qp(void)
{
    struct ibv_cq *cq = conn.cq = vl_cq_create(&run.device, 1 + run.rx_depth, &error);
    if (!cq)
        return core_failed(&error);
    struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq};
    wanted.cap = (struct ibv_qp_cap){
        .max_send_wr = 1, .max_recv_wr = run.rx_depth, .max_send_sge = 1, .max_recv_sge = 1};
    struct ibv_qp *qp = ibv_create_qp(run.device.pd, &wanted);
    if (!qp)
        return call_failed("ibv_create_qp");
    vl_adopt(&conn, &run.device, &run.config, qp);

    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT, .port_num = run.device.port, .qkey = Q_KEY};
    struct ibv_qp_attr rtr = {.qp_state = IBV_QPS_RTR}, rts = {.qp_state = IBV_QPS_RTS};
    errno = ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY);
    errno = errno ? errno : ibv_modify_qp(qp, &rtr, IBV_QP_STATE);
    errno = errno ? errno : ibv_modify_qp(qp, &rts, IBV_QP_STATE | IBV_QP_SQ_PSN);
    return errno == 0 || call_failed("ibv_modify_qp");
}

/* A UD QP takes datagrams from anyone as soon as it is in RTR. What makes the start safe is that
 * the peer learns its number only from start_link(), after the receives are posted. */
static bool prepare(void)
{
    size_t bytes = (1 + (size_t)run.rx_depth) * BUFFER_BYTES;
    if (!make_qp() || !(buffers = memory_alloc(bytes)))
        return false;
    if (!(mr = ibv_reg_mr(run.device.pd, buffers, bytes, IBV_ACCESS_LOCAL_WRITE)))
        return registration_failed();
    for (uint64_t number = 1; number <= run.rx_depth; number++)
        if (!post_receive(number))
            return false;
    /* Nothing cuts a datagram into packets, so the MTU is its limit. Check that yourself: a
     * device may complete a longer one with success, and send nothing. */
    return start_link(&run, &conn, NULL, NULL) &&
           (run.size <= conn.config.mtu ||
            fail("-s %u is more than one packet\n  The MTU between these ports is %u.", run.size,
                 conn.config.mtu));
}

int main(int argc, char **argv)
{
    conn.socket = -1; /* so that vl_close() is safe, however early we fail */
    bool ok = run_open(&run, parse_options(&lesson, argc, argv)) && meet_peer(&run, &conn) &&
              prepare() && (run.is_server ? server() : client());
    run.elapsed = now() - run.started;
    ok = ok && (vl_shutdown(&conn, &error) || core_failed(&error));

    ok = (vl_close(&conn, &error) || core_failed(&error)) && ok;
    ok = (!ah || ibv_destroy_ah(ah) == 0 || call_failed("ibv_destroy_ah")) && ok;
    ok = deregister(mr) && ok;
    free(buffers);
    ok = run_close(&run) && ok;
    const char *label = run.is_server ? "duplicates:" : "sent again:";
    struct figure figures[] = {{"repeats", label, (double)repeats, NULL}, {0}};
    return ok && run_report(&run, "every byte verified", figures) ? 0 : 1;
}
