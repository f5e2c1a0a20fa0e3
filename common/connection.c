/* The order of set-up and release. shutdown.c has connection_finish(). */
#define _GNU_SOURCE
#include "connection.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "cm.h"
#include "deadline.h"
#include "meeting.h"
#include "queue_pair.h"
#include "stock_peer.h"

static bool open_device(struct connection *c)
{
    struct vl_config config = core_config(&c->options);
    struct vl_error error;
    if (vl_device_close(&c->device, &error) &&
        vl_device_open_near(&c->device, &config, c->peer.socket, &error))
        return true;
    if (error.code == ENODEV)
        return fail("this machine has no RDMA device\n"
                    "  `verbslab pair %s` runs this on virtual hosts that have one.\n"
                    "  `verbslab doctor` shows how to get one here.",
                    program_invocation_short_name);
    return fail("%s\n  -d names a device, -i a port and -g a GID.", error.text);
}

static bool device_can_run(const struct vl_device *d, const struct parameters *run)
{
    /* The CQ has to hold the receives and, beside them, the sends of the deepest lesson. */
    int most_receives = MIN(d->limits.max_qp_wr, d->limits.max_cqe - 2 * MAX_DEPTH);
    if (run->size > d->port_state.max_msg_sz)
        return fail("-s %u is more than %s carries in one message\n  Choose from 1 to %u.",
                    run->size, d->name, d->port_state.max_msg_sz);
    if (run->rx_depth > (uint32_t)MIN(d->limits.max_qp_wr, d->limits.max_cqe - 1))
        return fail("-r %u is more than a queue of %s holds\n  Choose from 1 to %d.", run->rx_depth,
                    d->name, MAX(most_receives, 1));
    if (run->mtu > vl_port_mtu(d))
        return fail("-m %u is more than port %u of %s carries\n"
                    "  Choose a power of two from 256 to %u, or raise the link's MTU.",
                    run->mtu, d->port, d->name, vl_port_mtu(d));
    return true;
}

/* Makes the TCP connection, and opens the device that lies on its path. */
static bool meet(struct connection *c)
{
    const struct options *o = &c->options;
    /* A first look, so that a wrong -d or -s shows before anyone waits for anyone. */
    if (!open_device(c) || !device_can_run(&c->device, &o->wanted))
        return false;
    if ((o->cm || c->device.transport == VL_IWARP) && !cm_available(c))
        return false;
    c->peer.socket = c->is_server ? await_client(o) : call_server(o);
    return c->peer.socket >= 0 && open_device(c);
}

static bool agree(struct connection *c)
{
    const struct vl_device *d = &c->device;
    c->mine = (struct hello){
        .wanted = c->options.wanted,
        .port_mtu = (uint16_t)vl_port_mtu(d),
        .max_qp_init_rd_atom = (uint8_t)MIN(d->limits.max_qp_init_rd_atom, UINT8_MAX),
        .max_qp_rd_atom = vl_max_reads_served(d),
        .transport = (uint8_t)d->transport,
        .cm = c->options.cm || d->transport == VL_IWARP,
    };
    snprintf(c->mine.lesson, sizeof c->mine.lesson, "%s", c->options.lesson->name);
    uint8_t bytes[HELLO_BYTES];
    hello_encode(&c->mine, bytes);
    /* The server sends its hello even to a client that it will refuse, so both can say why. */
    peer_send(&c->peer, bytes, sizeof bytes);
    if (!receive_hello(c, bytes))
        return false;
    if (!(c->options.lesson->has & HAS_ABORT_AFTER))
        c->theirs.wanted.abort_after = 0;
    return hello_agree(&c->mine, &c->theirs, &c->run);
}

bool connection_open(struct connection *c, struct options options)
{
    *c = (struct connection){.options = options,
                             .is_server = !options.host,
                             .peer.socket = -1,
                             .link.socket = -1,
                             .alarms = -1};
    catch_interrupts();
    if (!meet(c) || !(options.stock_peer ? stock_open(c) : agree(c)))
        return false;
    apply_defaults(&c->run, options.lesson);
    if (!device_can_run(&c->device, &c->run) || ((c->mine.cm || c->theirs.cm) && !cm_open(c)))
        return false;
    detail("%s port %u, MTU %u: %" PRIu64 " %s of %u bytes", c->device.name, c->device.port,
           c->run.mtu, c->run.iters, options.lesson->unit, c->run.size);
    c->pd = c->device.pd;
    return true;
}

bool connection_create(struct connection *c, struct queue_plan plan)
{
    struct vl_error error;
    struct vl_config config = core_config(&c->options);
    config.mtu = c->run.mtu;
    config.max_send_wr = plan.send_queue;
    config.max_recv_wr = plan.recv_queue;
    config.max_inline_data = plan.inline_bytes;
    config.access = plan.remote_access;
    config.max_rd_atomic = plan.max_rd_atomic;
    config.max_dest_rd_atomic = plan.max_dest_rd_atomic;
    config.rnr_retry = plan.rnr_retry;
    config.gid_index = c->device.gid_index; /* meet() has chosen it */
    config.cq = c->cq = vl_cq_create(&c->device, plan.completion_queue, &error);
    bool made = c->cq && (c->cm ? cm_create_qp(c, &config, &error)
                                : vl_create(&c->link, &c->device, &config, &error));
    c->plan = plan;
    c->qp = c->link.qp;
    c->max_inline = c->link.max_inline_data;
    return made || fail("%s\n  -r and --depth set the sizes of the queues.", error.text);
}

static void describe(const char *whose, const struct vl_address *address)
{
    char gid[INET6_ADDRSTRLEN];
    detail("%s QP: number %#x, first PSN %#x, LID %u, GID %s", whose, address->qpn, address->psn,
           address->lid, inet_ntop(AF_INET6, &address->gid, gid, sizeof gid));
}

bool qp_connect(struct connection *c)
{
    struct vl_error error;
    c->link.peer_address = c->peer.news.address;
    describe("our", &c->link.address);
    describe("the peer's", &c->link.peer_address);
    if (!vl_to_rtr(&c->link, &error) || !vl_to_rts(&c->link, &error))
        return fail("%s\n  -v shows both GIDs, and -g chooses ours." SEE_DOCS, error.text);
    detail("QP %#x is in RTS", c->qp->qp_num);
    return true;
}

static bool connect_by_hand(struct connection *c)
{
    peer_tell(&c->peer, PEER_ADDRESS, &(struct peer_news){.address = c->link.address});
    return peer_await(&c->peer, PEER_ADDRESS, c->options.timeout, "the address of the peer's QP") &&
           qp_connect(c);
}

/* A QP drops what arrives before it is in RTR. Send nothing until the peer's is. */
static bool await_ready(struct connection *c)
{
    peer_tell(&c->peer, PEER_READY, NULL);
    return peer_await(&c->peer, PEER_READY, c->options.timeout, "the peer's QP to be ready");
}

bool connection_start(struct connection *c)
{
    if (c->options.stock_peer ? !stock_start(c)
                              : !(c->cm ? cm_connect(c) : connect_by_hand(c)) || !await_ready(c))
        return false;
    int sources[] = {c->device.context->async_fd, c->peer.socket, cm_event_fd(c)};
    c->alarms = epoll_create1(EPOLL_CLOEXEC);
    for (int i = 0; i < 3; i++)
        if (sources[i] >= 0 && epoll_ctl(c->alarms, EPOLL_CTL_ADD, sources[i],
                                         &(struct epoll_event){.events = EPOLLIN}) != 0)
            return fail("cannot make an epoll set: %s\n  Raise `ulimit -n`.", strerror(errno));
    c->started = now();
    return true;
}

bool connection_close(struct connection *c)
{
    /* The reverse of the order of making: nothing goes while another thing refers to it. */
    struct vl_error error;
    bool ok = vl_cq_destroy(c->cq, &error) || fail("%s" SEE_DOCS, error.text);
    if (c->cm && c->device.context == cm_context(c))
        c->device.context = NULL; /* it is librdmacm's to close */
    ok = (vl_device_close(&c->device, &error) || fail("%s" SEE_DOCS, error.text)) && ok;
    ok = cm_close(c) && ok;
    if (c->alarms >= 0)
        close(c->alarms);
    if (c->peer.socket >= 0)
        close(c->peer.socket);
    free(c->ledger.signaled);
    return ok;
}
