#define _GNU_SOURCE
#include "cm.h"

#ifdef HAVE_RDMACM

#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "core/vl_parts.h"
#include "deadline.h"

struct cm {
    struct rdma_event_channel *events;
    struct rdma_cm_id *listener; /* the server's; like a listening socket */
    struct rdma_cm_id *id;       /* like a connected one */
};

bool cm_available(const struct connection *c)
{
    return !c->options.stock_peer ||
           fail("ibv_rc_pingpong cannot run on iWARP\n  Leave out --stock-peer.");
}

static bool call_failed(const char *call)
{
    return fail("%s failed: %s\n"
                "  rdma_cm needs the rdma_ucm module, and HOST must be an address of the server's\n"
                "  RDMA port, not localhost." SEE_DOCS,
                call, strerror(errno));
}

/* Most rdma_cm calls only start something. An event tells how it ended. */
static bool await_event(struct connection *c, enum rdma_cm_event_type wanted, const char *what)
{
    uint64_t deadline = now() + c->options.timeout;
    struct pollfd watch[] = {{c->cm->events->fd, POLLIN, 0}, {c->peer.socket, POLLIN, 0}};
    while (!watch[0].revents) {
        if (peer_lost(&c->peer))
            return peer_report(&c->peer, what);
        if (!wait_until(watch, 2, deadline))
            return gave_up(c->options.timeout, what);
        peer_listen(&c->peer);
    }
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(c->cm->events, &event) != 0)
        return call_failed("rdma_get_cm_event");
    enum rdma_cm_event_type type = event->event;
    int status = event->status;
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST && !c->cm->id)
        c->cm->id = event->id; /* a new id, as accept() gives a new socket */
    rdma_ack_cm_event(event);  /* frees it; rdma_destroy_id() blocks until this */
    return type == wanted || fail("rdma_cm reported %s (status %d) while waiting for %s\n"
                                  "  Is HOST an address of the server's RDMA port?" SEE_DOCS,
                                  rdma_event_str(type), status, what);
}

static struct sockaddr *with_port(struct sockaddr_storage *address, uint16_t port)
{
    if (address->ss_family == AF_INET6)
        ((struct sockaddr_in6 *)address)->sin6_port = htons(port);
    else
        ((struct sockaddr_in *)address)->sin_port = htons(port);
    return (struct sockaddr *)address;
}

/* Port 0 picks a free one. On iWARP it is a real TCP port, so it cannot be ours. */
static bool await_request(struct connection *c)
{
    struct cm *cm = c->cm;
    struct sockaddr_storage local = vl_tcp_address(c->peer.socket, false);
    if (rdma_create_id(cm->events, &cm->listener, NULL, RDMA_PS_TCP) != 0)
        return call_failed("rdma_create_id");
    if (rdma_bind_addr(cm->listener, with_port(&local, 0)) != 0)
        return call_failed("rdma_bind_addr");
    if (rdma_listen(cm->listener, 1) != 0)
        return call_failed("rdma_listen");
    struct peer_news news = {.cm_port = ntohs(rdma_get_src_port(cm->listener))};
    peer_tell(&c->peer, PEER_CM_PORT, &news);
    return await_event(c, RDMA_CM_EVENT_CONNECT_REQUEST, "the client's rdma_cm request");
}

static bool find_route(struct connection *c)
{
    struct cm *cm = c->cm;
    int timeout_ms = (int)(c->options.timeout / MILLISECOND);
    if (!peer_await(&c->peer, PEER_CM_PORT, c->options.timeout, "the server's rdma_cm port"))
        return false;
    struct sockaddr_storage local = vl_tcp_address(c->peer.socket, false);
    struct sockaddr_storage server = vl_tcp_address(c->peer.socket, true);
    if (rdma_create_id(cm->events, &cm->id, NULL, RDMA_PS_TCP) != 0)
        return call_failed("rdma_create_id");
    /* From an IP address to a local device and the peer's GID, then to a path. */
    if (rdma_resolve_addr(cm->id, with_port(&local, 0), with_port(&server, c->peer.news.cm_port),
                          timeout_ms) != 0)
        return call_failed("rdma_resolve_addr");
    if (!await_event(c, RDMA_CM_EVENT_ADDR_RESOLVED, "the server's RDMA address"))
        return false;
    if (rdma_resolve_route(cm->id, timeout_ms) != 0)
        return call_failed("rdma_resolve_route");
    return await_event(c, RDMA_CM_EVENT_ROUTE_RESOLVED, "a route to the server");
}

bool cm_open(struct connection *c)
{
    c->cm = calloc(1, sizeof *c->cm);
    if (!c->cm || !(c->cm->events = rdma_create_event_channel()))
        return call_failed("rdma_create_event_channel");
    if (c->run.mtu < MIN(c->mine.port_mtu, c->theirs.port_mtu) || c->options.psn >= 0 ||
        c->options.gid_index >= 0 || c->options.service_level > 0)
        note("rdma_cm chooses the path: -m, -g, -l and --psn have no effect");
    c->run.mtu = MIN(c->mine.port_mtu, c->theirs.port_mtu);
    if (!(c->is_server ? await_request(c) : find_route(c)))
        return false;

    /* The PD, CQ and QP have to be made on the context that librdmacm opened. */
    struct ibv_context *context = c->cm->id->verbs;
    const char *name = ibv_get_device_name(context->device);
    if (strcmp(name, c->device.name) != 0)
        return fail("rdma_cm reaches the peer through %s, not %s\n  Add -d %s.", name,
                    c->device.name, name);
    struct vl_error error;
    struct vl_device borrowed = c->device;
    borrowed.context = context;
    borrowed.name = name;
    bool closed = vl_device_close(&c->device, &error);
    c->device = borrowed;
    c->device.pd = NULL;
    return (closed && vl_device_prepare(&c->device, &error)) || fail("%s", error.text);
}

struct ibv_context *cm_context(const struct connection *c)
{
    return c->cm->id ? c->cm->id->verbs : NULL;
}

/* rdma_cm sets the QP's access flags itself, and always allows remote writes. So
 * plan.remote_access goes unused, and the memory regions' flags are the only guard. */
static struct ibv_qp *make_qp(void *connection, struct ibv_qp_init_attr *attr)
{
    struct connection *c = connection;
    return rdma_create_qp(c->cm->id, c->pd, attr) == 0 ? c->cm->id->qp : NULL;
}

bool cm_create_qp(struct connection *c, const struct vl_config *config, struct vl_error *error)
{
    return vl_create_with(&c->link, &c->device, config, make_qp, c, error);
}

bool cm_connect(struct connection *c)
{
    /* The two read depths have other names here. Each side gives its own view:
     *
     *   initiator_depth       is max_rd_atomic:       READs that I send
     *   responder_resources   is max_dest_rd_atomic:  READs that I serve
     *
     * So one side's initiator_depth must not exceed the other's responder_resources.
     * iWARP calls them ORD and IRD. We agreed them in the hello. A server that has no
     * hello finds the client's numbers in the connect request, swapped to its own view. */
    struct vl_config *config = &c->link.config;
    struct rdma_conn_param param = {
        .initiator_depth = config->max_rd_atomic,
        .responder_resources = config->max_dest_rd_atomic,
        /* iWARP has no use for these two: TCP resends, and a missing receive is fatal. */
        .retry_count = config->retry_count,
        .rnr_retry_count = config->rnr_retry,
    };
    uint8_t timeout = config->ack_timeout;
    if (c->device.transport != VL_IWARP &&
        rdma_set_option(c->cm->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1) != 0)
        detail("rdma_cm keeps its own ACK timeout: %s", strerror(errno));

    if (c->is_server ? rdma_accept(c->cm->id, &param) : rdma_connect(c->cm->id, &param))
        return call_failed(c->is_server ? "rdma_accept" : "rdma_connect");
    if (!await_event(c, RDMA_CM_EVENT_ESTABLISHED, "rdma_cm to connect"))
        return false;
    /* One peer is all that we take. */
    if (c->cm->listener)
        rdma_destroy_id(c->cm->listener);
    c->cm->listener = NULL;
    detail("rdma_cm has connected QP %#x", c->qp->qp_num);
    return true;
}

int cm_event_fd(const struct connection *c)
{
    return c->cm ? c->cm->events->fd : -1;
}

bool cm_events_harmless(struct connection *c, const char *waiting_for)
{
    if (poll(&(struct pollfd){cm_event_fd(c), POLLIN, 0}, 1, 0) <= 0)
        return true;
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(c->cm->events, &event) != 0)
        return call_failed("rdma_get_cm_event");
    enum rdma_cm_event_type type = event->event;
    rdma_ack_cm_event(event);
    if (type != RDMA_CM_EVENT_DISCONNECTED && type != RDMA_CM_EVENT_DEVICE_REMOVAL)
        return true;
    return fail("the connection was ended while we were waiting for %s\n"
                "  rdma_cm reported %s. %s" SEE_DOCS,
                waiting_for, rdma_event_str(type),
                c->device.transport == VL_IWARP
                    ? "On iWARP, a SEND that finds no receive does that."
                    : "Is the peer still running?");
}

void cm_destroy_qp(struct connection *c)
{
    if (!c->cm || !c->link.qp)
        return;
    rdma_disconnect(c->cm->id); /* fails harmlessly if there is no connection left */
    rdma_destroy_qp(c->cm->id);
    c->link.qp = NULL;
}

bool cm_close(struct connection *c)
{
    struct cm *cm = c->cm;
    if (!cm)
        return true;
    bool ok = (!cm->id || rdma_destroy_id(cm->id) == 0) &&
              (!cm->listener || rdma_destroy_id(cm->listener) == 0);
    ok = ok || fail("rdma_destroy_id failed: %s", strerror(errno));
    if (cm->events)
        rdma_destroy_event_channel(cm->events);
    free(cm);
    c->cm = NULL;
    return ok;
}

#else /* Without librdmacm, cm_open() refuses, so c->cm stays NULL and the rest is unused. */

bool cm_available(const struct connection *c)
{
    return fail("%s needs rdma_cm, and this program was built without it\n"
                "  Install librdmacm-dev, and build again with -DHAVE_RDMACM and -lrdmacm.",
                c->device.transport == VL_IWARP ? "iWARP" : "--cm");
}

// clang-format off
#define UNUSED __attribute__((unused))
bool cm_open(struct connection *c) { return cm_available(c); }
bool cm_connect(struct connection *c) { return cm_available(c); }
struct ibv_context *cm_context(UNUSED const struct connection *c) { return NULL; }
bool cm_create_qp(UNUSED struct connection *c, UNUSED const struct vl_config *config,
                  UNUSED struct vl_error *error) { return false; }
int cm_event_fd(UNUSED const struct connection *c) { return -1; }
bool cm_events_harmless(UNUSED struct connection *c, UNUSED const char *what) { return true; }
void cm_destroy_qp(UNUSED struct connection *c) {}
bool cm_close(UNUSED struct connection *c) { return true; }
// clang-format on

#endif
