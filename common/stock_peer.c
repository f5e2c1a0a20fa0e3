#define _GNU_SOURCE
#include "stock_peer.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "deadline.h"
#include "meeting.h"
#include "payload.h"
#include "queue_pair.h"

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

bool stock_decode(const uint8_t text[STOCK_BYTES], struct vl_address *address)
{
    bool valid = text[4] == ':' && text[11] == ':' && text[18] == ':';
    address->lid = (uint16_t)hex(text, 4, &valid);
    address->qpn = hex(text + 5, 6, &valid);
    address->psn = hex(text + 12, 6, &valid);
    for (size_t i = 0; i < sizeof address->gid.raw; i++)
        address->gid.raw[i] = (uint8_t)hex(text + 19 + 2 * i, 2, &valid);
    return valid;
}

/* In one write, because the stock program reads it in one read. */
static void send_address(struct connection *c)
{
    const struct vl_address *own = &c->link.address;
    char text[64];
    int length = sprintf(text, "%04x:%06x:%06x:", own->lid, own->qpn, own->psn);
    for (size_t i = 0; i < sizeof own->gid.raw; i++)
        length += sprintf(text + length, "%02x", own->gid.raw[i]);
    peer_send(&c->peer, text, STOCK_BYTES);
}

static bool take_address(struct connection *c)
{
    uint8_t text[HELLO_BYTES];
    return receive_hello(c, text) &&
           (stock_decode(text, &c->peer.news.address) ||
            fail("the peer's address is malformed\n  Is it really ibv_rc_pingpong?"));
}

bool stock_open(struct connection *c)
{
    c->run = c->options.wanted;
    if (c->run.mtu == 0)
        c->run.mtu = MIN(1024, vl_port_mtu(&c->device)); /* the stock program's default */
    payload_stop_checking();
    note("--stock-peer: the payload is not verified, and -s, -n and -m must match the peer's");
    return !c->is_server || take_address(c);
}

bool stock_start(struct connection *c)
{
    if (c->is_server) {
        /* The client sends as soon as it has our address, so be ready first. */
        if (!qp_connect(c))
            return false;
        send_address(c);
        char text[sizeof goodbye];
        struct vl_error error;
        if (!vl_tcp_receive(c->peer.socket, text, sizeof text,
                            (int)(c->options.timeout / MILLISECOND), &error))
            return fail("while waiting for the client's \"done\": %s", error.text);
    } else {
        send_address(c);
        if (!take_address(c) || !qp_connect(c))
            return false;
        peer_send(&c->peer, goodbye, sizeof goodbye);
    }
    close(c->peer.socket);
    c->peer.socket = -1;
    return true;
}
