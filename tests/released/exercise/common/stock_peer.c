#define _GNU_SOURCE
#include "stock_peer.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "deadline.h"
#include "payload.h"
#include "queue_pair.h"
#include "tcp.h"

static const char goodbye[] = "done";

static uint32_t hex(const uint8_t *text, int digits, bool *valid)
{
    uint32_t value = 0;
    for (int i = 0; i < digits; i++) {
        *valid = *valid && isxdigit(text[i]);
        value = value << 4 | ((isdigit(text[i]) ? text[i] : text[i] + 9) & 0xf);
    }
    return value;
}

bool stock_decode(const uint8_t text[STOCK_BYTES], struct qp_address *address)
{
    bool valid = text[4] == ':' && text[11] == ':' && text[18] == ':';
    address->lid = (uint16_t)hex(text, 4, &valid);
    address->qpn = hex(text + 5, 6, &valid);
    address->psn = hex(text + 12, 6, &valid);
    for (size_t i = 0; i < sizeof address->gid.raw; i++)
        address->gid.raw[i] = (uint8_t)hex(text + 19 + 2 * i, 2, &valid);
    return valid;
}

static void send_address(struct connection *c, const struct qp_address *own)
{
    char text[64];
    int length = sprintf(text, "%04x:%06x:%06x:", own->lid, own->qpn, own->psn);
    for (size_t i = 0; i < sizeof own->gid.raw; i++)
        length += sprintf(text + length, "%02x", own->gid.raw[i]);
    tcp_send(c->peer.socket, text, STOCK_BYTES);
}

static bool take_address(struct connection *c, const struct caller *peer)
{
    return speaks_our_protocol(&c->options, peer) &&
           (stock_decode(peer->bytes, &c->peer.news.address) ||
            fail("the peer's address is malformed\n  Is it really ibv_rc_pingpong?"));
}

bool stock_open(struct connection *c, const struct caller *client)
{
    c->run = c->options.wanted;
    if (c->run.mtu == 0)
        c->run.mtu = MIN(1024, device_mtu(&c->device));
    payload_stop_checking();
    note("--stock-peer: the payload is not verified, and -s, -n and -m must match the peer's");
    return !c->is_server || take_address(c, client);
}

static bool await_goodbye(struct connection *c)
{
    char text[sizeof goodbye];
    uint64_t deadline = now() + c->options.timeout;
    for (size_t have = 0; have < sizeof text;) {
        if (!wait_until(&(struct pollfd){c->peer.socket, POLLIN, 0}, 1, deadline))
            return gave_up(c->options.timeout, "the client's \"done\"");
        if (!tcp_receive(c->peer.socket, text, &have, sizeof text))
            return fail("the connection closed while waiting for the client's \"done\"\n"
                        "  See the client's output.");
    }
    return true;
}

bool stock_start(struct connection *c)
{
    struct qp_address own = qp_own_address(c), *peer = &c->peer.news.address;
    if (c->is_server) {
        if (!qp_connect(c, &own, peer))
            return false;
        send_address(c, &own);
        if (!await_goodbye(c))
            return false;
    } else {
        struct caller server = {.socket = c->peer.socket};
        send_address(c, &own);
        if (!await_answer(&c->options, &server) || !take_address(c, &server) ||
            !qp_connect(c, &own, peer))
            return false;
        tcp_send(c->peer.socket, goodbye, sizeof goodbye);
    }
    close(c->peer.socket);
    c->peer.socket = -1;
    return true;
}

bool stock_finish(void)
{
    pause_for(250 * MILLISECOND);
    return true;
}
