/* cm_echo_broken: reads an event's private data after acknowledging it
 *
 * Symptom:  The server accepts the client's terms. At the first message it says that the terms
 *           are for another size, and disconnects.
 * Cause:    It keeps a pointer to the private data, which is freed with the event. The bytes
 *           last until the next event is given the same memory: here ESTABLISHED.
 * Fix:      Copy the private data itself before rdma_ack_cm_event().
 * Hardware: What freed memory holds is up to malloc. With another than glibc's, the symptom may
 *           differ.
 * Run:      verbslab pair cm_echo_broken -n 100
 */
/* cm_echo: connect with rdma_cm, the RDMA connection manager, and echo some messages.
 *
 * So far two QPs have met over a TCP socket of ours. librdmacm does that job in the style of
 * sockets: from an IP address it finds the device and the path, swaps the QPs' numbers, and
 * moves them to RTS. On iWARP there is no other way. Its socket is the "id". Most calls only
 * start something, and an event on the id's "channel" tells later how that ended.
 *
 * The rule: acknowledge every event, and first copy what you need from it. Acknowledging
 * frees the event, and all that it points to.
 *
 *       client                                     server
 *     rdma_resolve_addr    ADDR_RESOLVED           rdma_bind_addr, rdma_listen
 *     rdma_resolve_route   ROUTE_RESOLVED             |
 *     rdma_connect  ------- private data: terms ----->| CONNECT_REQUEST, with a new id
 *          | REJECTED <---- private data: limit ------| rdma_reject, or
 *          | ESTABLISHED <----------------------------| rdma_accept, and then ESTABLISHED
 *          |<=========== SENDs and echoes ===========>|
 *     rdma_disconnect ------------------------------->| DISCONNECTED; on to the next client
 *
 * rdma_cm only connects. The QP is an ordinary one, and the messages go by the usual verbs. But
 * with no socket beside it, the channel is now what tells us that the peer has gone.
 *
 * Start at await_event(), then read client() and serve(). Link with -lrdmacm. */
#define _GNU_SOURCE
#include <endian.h>
#include <errno.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../common/run.h"

static const struct lesson lesson = {
    .name = "cm_echo",
    .summary = "Connects through rdma_cm, and echoes messages. The server's -s is its limit.",
    .unit = "round trips",
    .has = ON_RDMA_CM | HAS_CLIENTS,
    .size = 4096,
    .timeout = 30, /* rdma_cm takes several seconds to resend a lost message of its own */
};

/* Private data is a few bytes of ours that ride along with a request or its answer. A request
 * has room for 56 on InfiniBand and RoCE. These numbers are big-endian. */
struct terms {
    char name[8];
    uint64_t size, count;
};

enum { SEND_ID, RECEIVE_ID };

static struct run run;
static struct rdma_event_channel *channel; /* for the events of the one connection */
static struct rdma_cm_id *id;              /* that connection; id->qp is its QP */
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static char *out, *in;          /* -s bytes each, in one allocation */
static bool sending, receiving; /* whether the device has `out`, and `in` */
static uint32_t received;       /* the length of the message in `in` */

/* rdma_cm's calls return -1 and set errno, as the socket calls do and most verbs do not. */
static bool cm(const char *call, int result)
{
    return result == 0 ||
           fail("%s failed: %s\n  rdma_cm needs the rdma_ucm module, a free port (-p), and an "
                "address that\n  belongs to an RDMA device, not localhost.",
                call, strerror(errno));
}

/* REJECTED comes from the server's program, or from its kernel when nobody listens on the port.
 * Only the first has our name in its private data. UNREACHABLE means that nothing answered. The
 * status is a negative errno or, for a rejection, the transport's own code for the reason. */
static bool unexpected(const struct rdma_cm_event *event, const struct terms *terms)
{
    if (event->event == RDMA_CM_EVENT_REJECTED && strncmp(terms->name, lesson.name, 8) == 0)
        return fail("the server rejected us: it takes at most %" PRIu64 " bytes\n"
                    "  Lower -s here, or raise it there.",
                    be64toh(terms->size));
    return fail("rdma_cm reported %s (status %d)\n"
                "  Is the peer running, on this port, with an RDMA device? See its output.",
                rdma_event_str(event->event), event->status);
}

/* What we keep of an event: its id, and its private data, or zeros if there was too little. */
struct event {
    struct rdma_cm_id *id;
    const struct terms *terms;
};

/* Takes the next event, which has to be the `wanted` one. Failures are events too. */
static bool await_event(struct rdma_event_channel *from, enum rdma_cm_event_type wanted,
                        int timeout_ms, struct event *copy)
{
    /* rdma_get_cm_event() has no timeout, but a channel is a descriptor. */
    if (poll(&(struct pollfd){from->fd, POLLIN, 0}, 1, timeout_ms) == 0) {
        gave_up(run.options.timeout, rdma_event_str(wanted));
        return false;
    }
    struct rdma_cm_event *event;
    if (!cm("rdma_get_cm_event", rdma_get_cm_event(from, &event)))
        return false;

    /* BUG: this keeps a pointer into the event, which is about to be freed. */
    static const struct terms none;
    *copy = (struct event){.id = event->id, .terms = &none};
    if (event->param.conn.private_data_len >= sizeof *copy->terms)
        copy->terms = event->param.conn.private_data;
    bool ok = event->event == wanted || unexpected(event, copy->terms);

    /* On every path: rdma_destroy_id() waits, for ever, until all its events are acknowledged. */
    rdma_ack_cm_event(event);
    return ok;
}

/* For an event of the one connection, of which we need only that it has come. */
static bool await(enum rdma_cm_event_type wanted)
{
    return await_event(channel, wanted, run.timeout_ms, &(struct event){0});
}

/* ---- The messages, much as in pingpong ---- */

/* The QP hangs on the id. Nothing else shows that rdma_cm has made it. */
static bool post_receive(void)
{
    struct ibv_sge sge = {(uintptr_t)in, run.size, mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = RECEIVE_ID, .sg_list = &sge, .num_sge = 1}, *refused;
    int result = ibv_post_recv(id->qp, &wr, &refused);
    receiving = true;
    return result == 0 || post_failed("ibv_post_recv", result);
}

static bool post_send(uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)out, length, mr->lkey};
    struct ibv_send_wr wr = {.wr_id = SEND_ID, .sg_list = &sge, .num_sge = 1}, *refused;
    wr.opcode = IBV_WR_SEND;
    wr.send_flags = IBV_SEND_SIGNALED;
    int result = ibv_post_send(id->qp, &wr, &refused);
    sending = true;
    return result == 0 || post_failed("ibv_post_send", result);
}

/* Waits until both buffers are ours, and checks the message. It watches the channel too: if the
 * peer's process dies, its kernel disconnects, and on RoCE only the event tells us. */
static bool await_message(uint64_t size, uint64_t round)
{
    while (sending || receiving) {
        struct ibv_wc wc;
        struct vl_error error;
        int count = vl_wait_cq(cq, &wc, 1, run.config.spin_us, channel->fd, run.timeout_ms, &error);
        if (count < 0)
            return error.code == ETIMEDOUT ? gave_up(run.options.timeout, "a message")
                                           : core_failed(&error);
        if (count == 0)
            return await(RDMA_CM_EVENT_DISCONNECTED) &&
                   fail("the peer disconnected in round %" PRIu64 "\n  See its output.", round);
        if (wc.status != IBV_WC_SUCCESS)
            return completion_failed(&wc, wc.wr_id == SEND_ID ? "a send" : "a receive");
        *(wc.wr_id == SEND_ID ? &sending : &receiving) = false;
        received = wc.wr_id == SEND_ID ? received : wc.byte_len;
    }
    if (received != size)
        return fail("a message has %u bytes, but the terms say %" PRIu64 "\n"
                    "  Both sides must run cm_echo.",
                    received, size);
    run.done++;
    run.bytes += 2 * size;
    return payload_check(in, size, round);
}

/* ---- Making and ending a connection ---- */

/* Only now is the device known: rdma_cm has chosen it by the address, and opened it as id->verbs.
 * The PD, the CQ and the region have to be made on that very context, which is not ours to close.
 * The next client may come through another device, so we make them anew for each. */
static bool prepare(void)
{
    struct vl_device device = {.context = id->verbs, .name = id->verbs->device->name};
    struct vl_error error;
    if (!(pd = ibv_alloc_pd(id->verbs)))
        return call_failed("ibv_alloc_pd");
    if (!(cq = vl_cq_create(&device, 2, &error)))
        return core_failed(&error);
    if (!(mr = ibv_reg_mr(pd, out, 2 * (size_t)run.size, IBV_ACCESS_LOCAL_WRITE)))
        return registration_failed();
    /* How soon to resend a packet. If this is refused, rdma_cm's own, slower choice will do. */
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &run.config.ack_timeout, 1);

    /* The QP comes back ready for receives. Post the first before connecting or accepting,
     * because the peer may send before our own ESTABLISHED has come. */
    struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq};
    attr.cap = (struct ibv_qp_cap){
        .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
    sending = false;
    return cm("rdma_create_qp", rdma_create_qp(id, pd, &attr)) && post_receive();
}

/* The QP goes before its memory and its CQ, and the id last. Both sides call rdma_disconnect():
 * the second call answers the first. If there is no connection, it fails and does no harm. */
static bool release(void)
{
    if (id && id->qp) {
        rdma_disconnect(id);
        rdma_destroy_qp(id);
    }
    struct vl_error error;
    bool ok = deregister(mr) && (vl_cq_destroy(cq, &error) || core_failed(&error)) &&
              (!pd || ibv_dealloc_pd(pd) == 0 || call_failed("ibv_dealloc_pd"));
    ok = (!id || cm("rdma_destroy_id", rdma_destroy_id(id))) && ok;
    id = NULL, pd = NULL, cq = NULL, mr = NULL;
    return ok;
}

/* From the client these are a request. From the server, in a rejection, they are its limit. */
static struct terms our_terms(void)
{
    return (struct terms){"cm_echo", htobe64(run.size), htobe64(run.iters)};
}

/* RDMA_PS_TCP asks for a reliable connection. On iWARP its ports really are TCP's. On InfiniBand
 * and RoCE they only look like them, and tools such as `ss` do not list them. */
static bool client(struct sockaddr *from, struct sockaddr *to)
{
    struct terms terms = our_terms();
    /* This is all that is left of hello's steps 8 to 10. retry_count serves for both sides. The
     * fields that stay 0 are rnr_retry_count, and the two READ depths, which rdma_cm calls
     * initiator_depth (READs that we send) and responder_resources (those that we serve). */
    struct rdma_conn_param request = {&terms, sizeof terms, .retry_count = run.config.retry_count};
    /* The first step leads from the IP address to a device of ours and the peer's GID, and the
     * second from those to a path. Neither asks whether a server is there. A return of 0 means
     * only that the step has begun, so each is followed by a wait for its event. */
    if (!cm("rdma_create_id", rdma_create_id(channel, &id, NULL, RDMA_PS_TCP)) ||
        !cm("rdma_resolve_addr", rdma_resolve_addr(id, from, to, run.timeout_ms)) ||
        !await(RDMA_CM_EVENT_ADDR_RESOLVED) ||
        !cm("rdma_resolve_route", rdma_resolve_route(id, run.timeout_ms)) ||
        !await(RDMA_CM_EVENT_ROUTE_RESOLVED) || !prepare() ||
        !cm("rdma_connect", rdma_connect(id, &request)) || !await(RDMA_CM_EVENT_ESTABLISHED))
        return false;
    run.started = now();
    for (uint64_t round = 1; round <= run.iters; round++) {
        payload_fill(out, run.size, round);
        if (!post_send(run.size) || !await_message(run.size, round) || !post_receive())
            return false;
    }
    /* A disconnect does not wait for requests, it flushes them. So the side that hangs up must
     * be the one that knows that all has arrived. That is us: we have the last echo. */
    return true;
}

/* One client, from its request to its disconnect. */
static bool serve(const struct event *request)
{
    const struct terms *terms = request->terms;
    id = request->id; /* a new one, as accept(2) gives a new socket. It is ours to destroy. */

    /* Anyone can send a request, so check it before spending anything on it. Unlike a server on
     * TCP, we see the client's first words before we accept, and can say why we will not. */
    if (strncmp(terms->name, lesson.name, 8) != 0 || be64toh(terms->size) > run.size ||
        terms->size == 0) {
        struct terms limit = our_terms();
        rdma_reject(id, &limit, sizeof limit);
        return fail("rejected a client\n  It must run cm_echo, with -s %u or less.", run.size);
    }
    /* The new id shares the listener's channel. Move it to ours, and the requests of other
     * clients wait their turn there, instead of turning up among this one's events. */
    if (!cm("rdma_migrate_id", rdma_migrate_id(id, channel)) || !prepare() ||
        !cm("rdma_accept", rdma_accept(id, &(struct rdma_conn_param){0})) ||
        !await(RDMA_CM_EVENT_ESTABLISHED))
        return false;
    run.started = run.started ? run.started : now();
    /* The client will hang up as soon as it has the last echo. If its ACK is lost, that flushes
     * our SEND, though it has arrived. So we do not wait for the last completion. */
    uint64_t round = 0;
    do {
        if (!await_message(be64toh(terms->size), ++round))
            return false;
        memcpy(out, in, received);
        if (!post_receive() || !post_send(received))
            return false;
    } while (round < be64toh(terms->count));
    return await(RDMA_CM_EVENT_DISCONNECTED);
}

/* The listener is an id that never gets a QP. It lives on while the clients' ids come and go, and
 * that is all that it takes to accept again. A client that fails, or is rejected, counts as served.
 *
 * rdma_cm authenticates nobody, and private data crosses the network in the clear. */
static bool server(struct sockaddr *address)
{
    struct rdma_event_channel *requests = rdma_create_event_channel();
    if (!requests)
        return cm("rdma_create_event_channel", -1);
    struct rdma_cm_id *listener = NULL;
    bool ok = cm("rdma_create_id", rdma_create_id(requests, &listener, NULL, RDMA_PS_TCP)) &&
              cm("rdma_bind_addr", rdma_bind_addr(listener, address)) &&
              cm("rdma_listen", rdma_listen(listener, 128)); /* requests that may wait */
    if (ok)
        note("waiting for a client on rdma_cm port %u", run.options.tcp_port);
    unsigned failed = 0;
    for (unsigned served = 0; ok && served < run.options.clients; served++) {
        struct event request;
        ok = await_event(requests, RDMA_CM_EVENT_CONNECT_REQUEST, idle_timeout_ms(&run), &request);
        failed += ok && !serve(&request);
        ok = release() && ok;
    }
    if (listener)
        rdma_destroy_id(listener);
    rdma_destroy_event_channel(requests);
    return ok && (failed == 0 || clients_failed(&run, failed));
}

/* Addresses are those of sockets. With no host, this gives "any address" of IPv4. */
static bool look_up(const char *host, uint16_t port, struct sockaddr_storage *address)
{
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {AI_PASSIVE, host ? AF_UNSPEC : AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int result = getaddrinfo(host, service, &hints, &found);
    if (result != 0)
        return fail("cannot look up %s: %s\n  Check the name.", host, gai_strerror(result));
    memcpy(address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

/* There is no ibv_open_device() here, and no choice of a port or a GID. The IP address settles all
 * three, which is why it has to be that of an RDMA port. */
int main(int argc, char **argv)
{
    struct options o = parse_options(&lesson, argc, argv);
    struct sockaddr_storage near, far;
    bool ok = run_open(&run, o) && look_up(o.bind, o.host ? 0 : o.tcp_port, &near) &&
              look_up(o.host, o.tcp_port, &far) && (out = memory_alloc(2 * (size_t)run.size)) &&
              cm("rdma_create_event_channel", (channel = rdma_create_event_channel()) ? 0 : -1);
    if (ok) {
        in = out + run.size;
        ok = run.is_server
                 ? server((struct sockaddr *)&near)
                 : client(o.bind ? (struct sockaddr *)&near : NULL, (struct sockaddr *)&far);
        ok = release() && ok;
        rdma_destroy_event_channel(channel);
    }
    free(out);
    return run_close(&run) && ok && run_report(&run, "every byte verified", NULL) ? 0 : 1;
}
