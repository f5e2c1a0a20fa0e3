/* The order of set-up and release. shutdown.c has connection_finish(). */
#define _GNU_SOURCE
#include "connection.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cm.h"
#include "deadline.h"
#include "meeting.h"
#include "queue_pair.h"
#include "stock_peer.h"
#include "tcp.h"

static void send_hello(struct connection *c)
{
    const struct device *d = &c->device;
    c->mine = (struct hello){
        .wanted = c->options.wanted,
        .port_mtu = (uint16_t)device_mtu(d),
        /* The QP attributes that these two bound have eight bits. */
        .max_qp_init_rd_atom = (uint8_t)MIN(d->limits.max_qp_init_rd_atom, UINT8_MAX),
        .max_qp_rd_atom = (uint8_t)MIN(d->limits.max_qp_rd_atom, UINT8_MAX),
        .transport = (uint8_t)d->transport,
        .cm = c->options.cm || d->transport == IWARP,
    };
    snprintf(c->mine.lesson, sizeof c->mine.lesson, "%s", c->options.lesson->name);
    uint8_t bytes[HELLO_BYTES];
    hello_encode(&c->mine, bytes);
    tcp_send(c->peer.socket, bytes, sizeof bytes);
}

/* Makes the TCP connection, and opens the device that lies on its path. */
static bool meet(struct connection *c, struct caller *peer)
{
    const struct options *o = &c->options;
    /* A first look, so that a wrong -d or -s shows before anyone waits for anyone. */
    if (!device_open(&c->device, o, NULL) || !device_can_run(&c->device, &o->wanted))
        return false;
    if ((o->cm || c->device.transport == IWARP) && !cm_available(c))
        return false;

    if (c->is_server ? !await_client(o, peer) : (peer->socket = tcp_connect(o)) < 0)
        return false;
    c->peer.socket = peer->socket;
    struct sockaddr_storage local = tcp_local_address(peer->socket);
    device_close(&c->device);
    return device_open(&c->device, o, &local);
}

static bool agree(struct connection *c, struct caller *peer)
{
    /* The server answers even a hello that it will refuse, so both can name the reason. */
    if (peer->verdict != HELLO_STOCK_PEER)
        send_hello(c);
    if (!await_answer(&c->options, peer) || !speaks_our_protocol(&c->options, peer))
        return false;
    c->theirs = peer->hello;
    if (c->theirs.wanted.abort_after && !(c->options.lesson->has & HAS_ABORT_AFTER))
        c->theirs.wanted.abort_after = 0;
    return hello_agree(&c->mine, &c->theirs, &c->run);
}

bool connection_open(struct connection *c, struct options options)
{
    *c = (struct connection){.options = options, .is_server = !options.host, .peer.socket = -1};
    catch_interrupts();
    struct caller peer = {.socket = -1};
    if (!meet(c, &peer) || !(options.stock_peer ? stock_open(c, &peer) : agree(c, &peer)))
        return false;
    apply_defaults(&c->run, options.lesson);
    if (!device_can_run(&c->device, &c->run) || ((c->mine.cm || c->theirs.cm) && !cm_open(c)))
        return false;
    detail("%s port %u, MTU %u: %" PRIu64 " %s of %u bytes", c->device.name, c->device.port,
           c->run.mtu, c->run.iters, options.lesson->unit, c->run.size);

    /* A QP can use only the memory regions of its own protection domain. */
    c->pd = ibv_alloc_pd(c->device.context);
    return c->pd || fail("ibv_alloc_pd failed: %s\n  See docs/errors.md.", strerror(errno));
}

static void never_block_on(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

bool connection_create(struct connection *c, struct queue_plan plan)
{
    struct ibv_context *context = c->device.context;
    c->plan = plan;
    if (plan.completion_queue > (uint32_t)c->device.limits.max_cqe)
        return fail("this run needs a CQ of %u entries, and the most that %s has is %d\n"
                    "  Lower -r or --depth.",
                    plan.completion_queue, c->device.name, c->device.limits.max_cqe);
    c->channel = ibv_create_comp_channel(context);
    if (!c->channel)
        return fail("ibv_create_comp_channel failed: %s\n  See docs/errors.md.", strerror(errno));
    /* We sleep in poll(2), on several descriptors and with a deadline. */
    never_block_on(c->channel->fd);
    never_block_on(context->async_fd);

    c->cq = ibv_create_cq(context, (int)plan.completion_queue, NULL, c->channel, 0);
    if (!c->cq)
        return fail("ibv_create_cq failed for %u entries: %s\n"
                    "  Lower -r or --depth, or raise `ulimit -l`.",
                    plan.completion_queue, strerror(errno));
    return qp_create(c);
}

static bool connect_by_hand(struct connection *c)
{
    struct peer_news mine = {.address = qp_own_address(c)};
    peer_tell(&c->peer, PEER_ADDRESS, &mine);
    return peer_await(&c->peer, PEER_ADDRESS, c->options.timeout, "the address of the peer's QP") &&
           qp_connect(c, &mine.address, &c->peer.news.address);
}

bool connection_start(struct connection *c)
{
    if (c->options.stock_peer) {
        if (!stock_start(c))
            return false;
    } else {
        if (!(c->cm ? cm_connect(c) : connect_by_hand(c)))
            return false;
        /* A QP drops what arrives before it is in RTR. Send nothing until the peer's is. */
        peer_tell(&c->peer, PEER_READY, NULL);
        if (!peer_await(&c->peer, PEER_READY, c->options.timeout, "the peer's QP to be ready"))
            return false;
    }
    c->started = now();
    return true;
}

static void released(const char *call, int error)
{
    if (error)
        note("%s failed: %s. Something still uses it: see docs/errors.md.", call, strerror(error));
}

void connection_close(struct connection *c)
{
    /* The reverse of the order of making: nothing goes while another thing refers to it. */
    if (c->cq)
        released("ibv_destroy_cq", ibv_destroy_cq(c->cq));
    if (c->channel)
        released("ibv_destroy_comp_channel", ibv_destroy_comp_channel(c->channel));
    if (c->pd)
        released("ibv_dealloc_pd", ibv_dealloc_pd(c->pd));
    cm_close(c);
    device_close(&c->device);
    if (c->peer.socket >= 0)
        close(c->peer.socket);
}
