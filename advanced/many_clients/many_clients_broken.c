/* many_clients_broken: loses a receive buffer with each client that leaves
 *
 * Symptom:  The first clients finish. Then the others' sends time out, or fail with "transport
 *           retry counter exceeded", although the server is running.
 * Cause:    A goodbye has no data and gets no echo, so its buffer is never given back. Each
 *           client that leaves takes one from the pool, until none is left for anyone.
 * Fix:      Give the buffer back on every path, whatever the message was.
 * Run:      verbslab pair --clients 6 many_clients_broken --clients 6 -r 4 -n 20
 *           --ack-timeout 16
 */
/* many_clients: one thread echoes for many clients, with one CQ and one shared receive queue.
 *
 * Each client needs a QP of its own. If each QP had its own receives too, most of that memory
 * would lie idle, and it would grow with the clients. A shared receive queue (SRQ) is one pool
 * for them all: a message to any of its QPs takes a receive from there.
 *
 * The rule: a buffer belongs to the pool, not to a client. Whatever becomes of the client, or
 * of the request, the buffer goes back.
 *
 *     client A ==SEND==> QP A --+                       +--> echo from the same buffer
 *     client B ==SEND==> QP B --+--> one CQ --> qp_num -+         |
 *     client C ==SEND==> QP C --+               says whose        | its completion
 *                         ^                                       v
 *                         +-------------- SRQ <------------- give_back()
 *
 * The CQ is shared for a like reason: one poll finds the work of any client, and the thread has one
 * descriptor to sleep on. In return, what breaks the CQ or drains the pool stops everyone.
 *
 * A client has one request out at a time, and says goodbye with an empty message.
 * Start at server(), and follow a buffer through take_completion(). */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "../../common/run.h"

static const struct lesson lesson = {
    .name = "many_clients",
    .summary = "One thread echoes messages for many clients, with one CQ and one SRQ.",
    .unit = "round trips",
    .has = ON_CORE | HAS_CLIENTS,
    .size = 256,
    .rx_depth = 256,
};

/* A wr_id is the number of a buffer, from 1, with this bit set for a send. It cannot name the
 * client: a receive is posted before anyone knows whose it will be. */
#define SEND (UINT64_C(1) << 63)
enum { PLACES = 128 }; /* clients at once; more wait at the listener */

static struct client {
    struct vl_link link;       /* link.qp is NULL in a free place */
    uint32_t echoing, waiting; /* the buffers that it holds, or 0: in a SEND, and next in line */
    uint32_t waiting_length;
    bool said_goodbye;
    uint64_t close_at; /* 0 until its QP is stopped */
} clients[PLACES];

static struct run run;
static struct vl_error error;
static char *buffers;
static struct ibv_mr *mr;
static struct ibv_cq *cq;   /* the server's one CQ... */
static struct ibv_srq *srq; /* ...and its one queue of receives */
static int epoll = -1;
static uint32_t in_use;                           /* buffers 1 to this; the rest are the reserve */
static unsigned accepted, leaving, ended, failed; /* clients */

static char *bytes_of(uint32_t buffer)
{
    return buffers + (size_t)(buffer - 1) * run.size;
}

static struct ibv_sge sge_of(uint32_t buffer, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)bytes_of(buffer), length, mr->lkey};
}

/* An empty message has no SGE: some devices take a length of 0 to mean 2 GiB. */
static bool post_send(struct ibv_qp *qp, uint32_t buffer, uint32_t length)
{
    struct ibv_sge sge = sge_of(buffer, length);
    struct ibv_send_wr wr = {.wr_id = SEND | buffer, .sg_list = &sge, .num_sge = length > 0};
    wr.opcode = IBV_WR_SEND;
    wr.send_flags = IBV_SEND_SIGNALED;
    int result = ibv_post_send(qp, &wr, &(struct ibv_send_wr *){NULL});
    return result == 0 || post_failed("ibv_post_send", result);
}

/* ---- The pool ---- */

/* A receive goes to the SRQ, not to a QP. The QPs take receives in turn but finish them each in its
 * own time, so they complete in any order. A count would not tell which buffer is meant, as it did
 * in write_notify. Every buffer has to fit any client's longest message. */
static bool give_back(uint32_t buffer)
{
    struct ibv_sge sge = sge_of(buffer, run.size);
    struct ibv_recv_wr wr = {.wr_id = buffer, .sg_list = &sge, .num_sge = 1}, *refused;
    int result = ibv_post_srq_recv(srq, &wr, &refused);
    return result == 0 || post_failed("ibv_post_srq_recv", result);
}

/* Nobody has credits for a pool, so it can run dry, and then senders have to try again. To be
 * warned before that, set a limit: the device raises an event when fewer receives are left. It
 * does so once, and then the limit has to be set again. We start with a quarter of our buffers,
 * and add a quarter at each warning. On a device that takes no limit, we add them all. */
static bool add_buffers(void)
{
    uint32_t quarter = (run.rx_depth + 3) / 4;
    struct ibv_srq_attr attr = {.srq_limit = (quarter + 1) / 2};
    do {
        for (uint32_t i = 0; i < quarter && in_use < run.rx_depth; i++)
            if (!give_back(++in_use))
                return false;
    } while (in_use < run.rx_depth && ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT) != 0);
    return true;
}

/* ---- Clients come and go ---- */

/* Every completion, even a failed one, has the number of its QP. With thousands of clients,
 * use a hash table. */
static struct client *client_of(uint32_t qp_num)
{
    for (struct client *c = clients; c < clients + PLACES; c++)
        if (c->link.qp && c->link.qp->qp_num == qp_num)
            return c;
    return NULL;
}

/* To destroy the QP now could lose buffers: the completions that would return them might never
 * come, or be removed from the CQ. So only stop it, which flushes its send, and any receive
 * that it has begun to fill. The event LAST_WQE_REACHED says that it has done with the SRQ. (A
 * WQE is a posted request.) Soft-RoCE on Linux 6.1 has no such event, hence the deadline. */
static bool stop_client(struct client *c)
{
    if (c->close_at)
        return true;
    c->close_at = now() + 100 * MILLISECOND;
    leaving++;
    epoll_ctl(epoll, EPOLL_CTL_DEL, c->link.socket, NULL);
    return !c->link.qp || vl_stop(&c->link, &error) || core_failed(&error);
}

/* Only for a client whose QP is stopped, and whose completions have all been taken. That matters
 * for a second reason: the next client may get the same qp_num, and would inherit them. */
static bool close_client(struct client *c)
{
    if (!c->said_goodbye)
        note("a client has gone without a goodbye");
    failed += !c->said_goodbye;
    leaving--;
    ended++;
    bool ok = vl_close(&c->link, &error) || core_failed(&error);
    *c = (struct client){0};
    return ok;
}

/* `owner` is a client, the listener, the device, or NULL for the CQ. */
static bool watch(int operation, int fd, uint32_t events, void *owner)
{
    struct epoll_event event = {events, {.ptr = owner}};
    return epoll_ctl(epoll, operation, fd, &event) == 0 || call_failed("epoll_ctl");
}

/* Each client has a QP and a socket, so there has to be a limit. Refuse to accept, rather than
 * accept and then fail: a caller in the listener's backlog costs us nothing. */
static bool has_room(void)
{
    return accepted < run.options.clients && accepted - ended < PLACES;
}

/* A new client costs a QP and a socket, and no buffer. If it cannot be started, it just leaves. */
static bool admit(void)
{
    struct client *c = clients;
    while (c->link.qp)
        c++;
    if (!vl_accept(&run.listener, &c->link, 0, &error)) /* ETIMEDOUT: no request is whole yet */
        return error.code == ETIMEDOUT || error.code == EINTR || core_failed(&error);
    accepted++;
    if (!vl_create(&c->link, &run.device, &run.config, &error))
        core_failed(&error);
    else if (start_link(&run, &c->link, NULL, NULL) &&
             watch(EPOLL_CTL_ADD, c->link.socket, EPOLLIN, c))
        return true;
    return stop_client(c) && (c->link.qp || close_client(c));
}

/* ---- The server ---- */

/* The echo leaves from the buffer that the request came in, so that stays out of the pool until
 * the echo completes. If its ACK is lost, the next request is here first, and has to wait. */
static bool answer(struct client *c)
{
    uint32_t buffer = c->waiting;
    if (!buffer || c->echoing)
        return true;
    c->waiting = 0;
    if (c->close_at || !post_send(c->link.qp, buffer, c->waiting_length))
        return give_back(buffer) && stop_client(c);
    c->echoing = buffer;
    run.done++;
    run.bytes += 2 * (uint64_t)c->waiting_length;
    return true;
}

/* Each way out of here either keeps the buffer in a client's record, or gives it back. One that
 * did neither would lose a buffer for everyone, and nothing would show until the last was gone.
 * False means that the server is in trouble. A client's trouble ends only that client. */
static bool take_completion(const struct ibv_wc *wc)
{
    uint32_t buffer = (uint32_t)wc->wr_id;
    struct client *c = client_of(wc->qp_num);
    if (!c) /* a straggler from a closed QP */
        return give_back(buffer);
    bool failure = wc->status != IBV_WC_SUCCESS;
    if (failure && !c->close_at)
        completion_failed(wc, wc->wr_id & SEND ? "an echo" : "a receive");
    if (wc->wr_id & SEND) {
        c->echoing = 0;
        return give_back(buffer) && (!failure || stop_client(c)) && answer(c);
    }
    /* A client that sends ahead is cut off, so none can hold more than two of the buffers. */
    if (failure || c->waiting)
        return give_back(buffer) && stop_client(c);
    if (wc->byte_len == 0) {
        c->said_goodbye = true;
        return true; /* BUG: nothing is in the buffer, but it has left the SRQ all the same. */
    }
    c->waiting = buffer;
    c->waiting_length = wc->byte_len;
    return answer(c);
}

/* Arm, then poll: the other way round, a completion between the two would wake nobody. Stop
 * after one CQ full, so that busy clients cannot keep us from the listener. That covers all that
 * came before the arming, and whatever came since has raised an event. */
static bool take_completions(void)
{
    vl_take_event(cq);
    int count = vl_arm(cq, &error) ? 1 : -1;
    for (int taken = 0; count > 0 && taken <= cq->cqe; taken += count) {
        struct ibv_wc wc[16];
        count = vl_poll(cq, wc, 16, &error);
        for (int i = 0; i < count; i++)
            if (!take_completion(&wc[i]))
                return false;
    }
    return count >= 0 || core_failed(&error);
}

/* What concerns no single request comes as an asynchronous event of the device, on a descriptor of
 * its own. An error of one QP needs nothing from us: its client will fail, and hang up. */
static bool take_device_events(void)
{
    for (struct ibv_async_event event; vl_next_event(&run.device, &event);) {
        enum ibv_event_type type = event.event_type;
        struct client *c;
        if (type == IBV_EVENT_SRQ_LIMIT_REACHED && !add_buffers())
            return false;
        if (type == IBV_EVENT_QP_LAST_WQE_REACHED && (c = client_of(event.element.qp->qp_num))) {
            if (!stop_client(c)) /* it may have failed by itself */
                return false;
            c->close_at = now();
        }
        if (type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_DEVICE_FATAL)
            return fail("%s\n  That ends the service for every client.", ibv_event_type_str(type));
    }
    return true;
}

/* Sleeps until a descriptor stirs, and attends to it. An idle QP never learns that its peer
 * has died. The socket does, and after a goodbye it closes as well. */
static bool take_next_event(void)
{
    struct epoll_event event;
    int idle_ms = accepted == ended ? idle_timeout_ms(&run) : VL_FOREVER;
    int ready = epoll_wait(epoll, &event, 1, leaving ? 20 : idle_ms);
    if (ready <= 0)
        return ready < 0 ? errno == EINTR || call_failed("epoll_wait")
                         : leaving || no_client_came();
    if (event.data.ptr == &run.listener)
        return admit();
    if (event.data.ptr == &run.device)
        return take_device_events();
    struct client *c = event.data.ptr;
    if (c)
        vl_hear(&c->link);
    return !c || !c->link.peer_gone || stop_client(c);
}

/* The SRQ and the CQ go into the config, so vl_create() gives them to every QP. Such a QP has no
 * receive queue of its own, and ibv_post_recv() on it is an error. */
static bool server(void)
{
    struct ibv_srq_init_attr attr = {.attr = {.max_wr = run.rx_depth, .max_sge = 1}};
    if (!(srq = run.config.srq = ibv_create_srq(run.device.pd, &attr)))
        return fail("ibv_create_srq failed: %s\n  %s takes -r up to %d.", strerror(errno),
                    run.device.name, run.device.limits.max_srq_wr);
    /* A buffer is in one request at a time, so there are never more completions than buffers. */
    if (!(cq = run.config.cq = vl_cq_create(&run.device, run.rx_depth, &error)))
        return core_failed(&error);
    run.config.rnr_retry = 0; /* a client has its receive posted before it asks */
    bool ok = ((epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 || call_failed("epoll_create1")) &&
              watch(EPOLL_CTL_ADD, vl_fd(cq), EPOLLIN, NULL) &&
              watch(EPOLL_CTL_ADD, run.device.context->async_fd, EPOLLIN, &run.device) &&
              watch(EPOLL_CTL_ADD, run.listener.fd, EPOLLIN, &run.listener) && add_buffers();
    for (bool open = true; ok && ended < run.options.clients;) {
        /* Look at the clock first and at the CQ second: then whatever completed before a
         * client's time was up has been taken, and its QP can go. */
        uint64_t time = now();
        ok = take_completions();
        for (struct client *c = clients; ok && leaving && c < clients + PLACES; c++)
            if (c->close_at && c->close_at <= time && !c->echoing)
                ok = close_client(c);
        /* While we are full, a caller would wake us again and again. Leave it in the backlog. */
        if (ok && open != has_room())
            ok = watch(EPOLL_CTL_MOD, run.listener.fd, (open = !open) ? EPOLLIN : 0, &run.listener);
        ok = ok && (ended == run.options.clients || take_next_event());
    }
    return ok && (failed == 0 || clients_failed(&run, failed));
}

/* ---- The client, which has an ordinary QP, and sends from buffer 1 and receives into 2 ---- */

/* A round has two completions, in either order, and the client needs both before it goes on. */
static bool await(struct vl_link *link, int completions, uint32_t *received)
{
    for (struct ibv_wc wc; completions > 0; completions--) {
        if (await_completions(&run, link, &wc, 1, run.timeout_ms, "the server") < 0)
            return false;
        if (wc.status == IBV_WC_WR_FLUSH_ERR && completions > 1)
            continue; /* the other one has the cause */
        if (wc.status != IBV_WC_SUCCESS)
            return completion_failed(&wc, wc.wr_id & SEND ? "a send" : "a receive");
        *received = wc.wr_id & SEND ? *received : wc.byte_len;
    }
    return true;
}

/* A client cannot tell that the server's receives are shared, except by this: with pingpong, a
 * reply was a promise of a posted receive. Here another client may have taken it. */
static bool client(struct vl_link *link)
{
    /* So "receiver not ready" is no bug here, and the device is to try again. --timeout ends that. */
    run.config.rnr_retry = 7;
    run.config.max_recv_wr = 1;
    if (!meet_peer(&run, link) ||
        !(vl_create(link, &run.device, &run.config, &error) || core_failed(&error)) ||
        !start_link(&run, link, NULL, NULL))
        return false;
    uint32_t received = 0;
    for (; run.done < run.iters; run.done++, run.bytes += 2 * (uint64_t)run.size) {
        /* Unlike any other client's message, so that an echo to the wrong client would show. */
        uint64_t number = ((uint64_t)link->peer_address.qpn << 40) + run.done;
        payload_fill(bytes_of(1), run.size, number);
        struct ibv_sge sge = sge_of(2, run.size);
        struct ibv_recv_wr wr = {.wr_id = 2, .sg_list = &sge, .num_sge = 1}, *refused;
        int result = ibv_post_recv(link->qp, &wr, &refused);
        if (result != 0)
            return post_failed("ibv_post_recv", result);
        if (!post_send(link->qp, 1, run.size) || !await(link, 2, &received))
            return false;
        if (received != run.size)
            return fail("an echo has %u bytes\n  Both sides must run many_clients.", received);
        if (!payload_check(bytes_of(2), run.size, number))
            return false;
    }
    /* The goodbye lets the server tell our leaving from a crash. It cleans up alike after both. */
    return post_send(link->qp, 1, 0) && await(link, 1, &received);
}

/* One region covers the whole pool, and is registered before any client comes. Its lkey is good on
 * every QP, because they all share the protection domain, as the SRQ does. */
int main(int argc, char **argv)
{
    bool ok = run_open(&run, parse_options(&lesson, argc, argv));
    size_t bytes = (size_t)(run.is_server ? run.rx_depth : 2) * run.size;
    struct vl_link own = {.socket = -1};
    run.config.max_send_wr = 1;
    ok = ok && (buffers = memory_alloc(bytes)) &&
         ((mr = ibv_reg_mr(run.device.pd, buffers, bytes, IBV_ACCESS_LOCAL_WRITE)) ||
          registration_failed()) &&
         (run.is_server ? server() : client(&own));

    /* The QPs go first, then what they share, then the memory that the SRQ pointed into. */
    ok = (vl_close(&own, &error) || core_failed(&error)) && ok;
    for (struct client *c = clients; c < clients + PLACES; c++)
        if (c->link.qp)
            vl_close(&c->link, &error);
    ok = (!srq || ibv_destroy_srq(srq) == 0 || call_failed("ibv_destroy_srq")) && ok;
    ok = (vl_cq_destroy(cq, &error) || core_failed(&error)) && deregister(mr) && ok;
    free(buffers);
    if (epoll >= 0)
        close(epoll);
    struct figure figures[] = {
        {"clients", "clients:", ended, NULL}, {"buffers", "buffers in use:", in_use, NULL}, {0}};
    ok = run_close(&run) && ok;
    if (run.is_server)
        return ok && run_report(&run, NULL, figures) ? 0 : 1;
    return ok && run_report(&run, "every byte verified", NULL) ? 0 : 1;
}
