/* libFuzzer's target: everything that parses what a peer sends over TCP. */
#include <assert.h>
#include <string.h>
#include <sys/param.h>

#include "../../common/stock_peer.h"

static void as_hello(const uint8_t *data, size_t size)
{
    struct hello theirs, mine = {.lesson = "pingpong", .port_mtu = 1024, .transport = ROCE};
    if (hello_decode(data, size, &theirs) != HELLO_VALID)
        return;
    uint8_t again[HELLO_BYTES];
    hello_encode(&theirs, again);
    assert(memcmp(again, data, HELLO_BYTES) == 0);

    struct parameters here = {0}, there = {0};
    bool agreed = hello_agree(&mine, &theirs, &here);
    bool peer_agreed = hello_agree(&theirs, &mine, &there);
    assert(agreed == peer_agreed && memcmp(&here, &there, sizeof here) == 0);
    assert(here.size <= MAX_SIZE && here.depth <= MAX_DEPTH && here.rx_depth <= MAX_RX_DEPTH);
    assert(!agreed || here.mtu == 256 || here.mtu == 512 || here.mtu == 1024);
}

/* The first byte says in what pieces TCP delivers the rest. */
static void as_later_messages(const uint8_t *data, size_t size)
{
    struct peer peer = {.socket = -1};
    for (size_t at = 1; at < size && !peer_lost(&peer);) {
        size_t piece = MIN(MIN(size - at, 1U + data[0]), sizeof peer.inbox - peer.length);
        assert(piece > 0); /* or the inbox is full and stays so */
        memcpy(peer.inbox + peer.length, data + at, piece);
        peer.length += piece;
        at += piece;
        peer_parse(&peer);
    }
    for (const char *letter = peer.news.failed_reason; *letter; letter++)
        assert(*letter >= ' ' && *letter <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    as_hello(data, size);
    as_later_messages(data, size);
    struct vl_address address;
    if (size >= STOCK_BYTES && stock_decode(data, &address))
        assert(address.qpn <= 0xffffff && address.psn <= 0xffffff);
    return 0;
}
