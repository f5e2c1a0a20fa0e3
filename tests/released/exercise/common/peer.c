#include "peer.h"

#include <string.h>
#include <sys/param.h>

#include "deadline.h"
#include "errors.h"
#include "tcp.h"
#include "wire.h"

static const size_t body_bytes[PEER_MESSAGES] = {
    [PEER_CM_PORT] = 2, [PEER_ADDRESS] = 24, [PEER_DONE] = 16, [PEER_FAILED] = REASON_BYTES};

void peer_tell(struct peer *peer, enum peer_message message, const struct peer_news *news)
{
    uint8_t bytes[sizeof peer->inbox] = {(uint8_t)message}, *at = bytes + 1;
    if (message == PEER_CM_PORT) {
        wire_put(&at, news->cm_port, 2);
    } else if (message == PEER_ADDRESS) {
        wire_put(&at, news->address.lid, 2);
        wire_put(&at, news->address.qpn, 3);
        wire_put(&at, news->address.psn, 3);
        memcpy(at, &news->address.gid, sizeof news->address.gid);
    } else if (message == PEER_DONE) {
        wire_put(&at, news->done_count, 8);
        wire_put(&at, news->done_time, 8);
    } else if (message == PEER_FAILED) {
        memcpy(at, news->failed_reason, REASON_BYTES);
    }
    tcp_send(peer->socket, bytes, 1 + body_bytes[message]);
}

static void decode(enum peer_message message, const uint8_t *at, struct peer_news *news)
{
    if (message == PEER_CM_PORT) {
        news->cm_port = (uint16_t)wire_get(&at, 2);
    } else if (message == PEER_ADDRESS) {
        news->address.lid = (uint16_t)wire_get(&at, 2);
        news->address.qpn = (uint32_t)wire_get(&at, 3);
        news->address.psn = (uint32_t)wire_get(&at, 3);
        memcpy(&news->address.gid, at, sizeof news->address.gid);
    } else if (message == PEER_DONE) {
        news->done_count = wire_get(&at, 8);
        news->done_time = wire_get(&at, 8);
    } else if (message == PEER_FAILED) {
        for (int i = 0; i < REASON_BYTES && at[i]; i++)
            news->failed_reason[i] = (char)(at[i] >= ' ' && at[i] <= '~' ? at[i] : '?');
    }
}

void peer_parse(struct peer *peer)
{
    while (peer->length > 0) {
        uint8_t message = peer->inbox[0];
        bool may_repeat = message == PEER_PROGRESS || message == PEER_ALIVE;
        if (message >= PEER_MESSAGES || (peer->heard[message] && !may_repeat)) {
            peer->garbled = true;
            return;
        }
        size_t whole = 1 + body_bytes[message];
        if (peer->length < whole)
            return;
        decode(message, peer->inbox + 1, &peer->news);
        peer->heard[message] = true;
        peer->messages++;
        if (message == PEER_PROGRESS)
            peer->progress_at = now();
        peer->length -= whole;
        memmove(peer->inbox, peer->inbox + whole, peer->length);
    }
}

void peer_listen(struct peer *peer)
{
    if (peer->socket < 0 || peer_lost(peer))
        return;
    peer->closed = !tcp_receive(peer->socket, peer->inbox, &peer->length, sizeof peer->inbox);
    uint64_t before = peer->progress_at;
    peer_parse(peer);
    if (peer->progress_at != before)
        peer_tell(peer, PEER_ALIVE, NULL);
}

bool peer_lost(const struct peer *peer)
{
    return peer->closed || peer->garbled || peer->heard[PEER_FAILED];
}

bool peer_report(const struct peer *peer, const char *waiting_for)
{
    if (peer->heard[PEER_FAILED])
        return fail("the peer stopped while we were waiting for %s\n  It says: %s", waiting_for,
                    peer->news.failed_reason);
    if (peer->garbled)
        return fail("the peer broke the protocol on TCP while we were waiting for %s\n"
                    "  Build both sides from the same sources.",
                    waiting_for);
    return fail("the peer went away while we were waiting for %s\n"
                "  Its TCP connection closed without a word. Was it killed?",
                waiting_for);
}

bool peer_await(struct peer *peer, enum peer_message message, uint64_t timeout,
                const char *waiting_for)
{
    uint64_t start = now();
    while (!peer->heard[message]) {
        if (peer_lost(peer))
            return peer_report(peer, waiting_for);
        uint64_t deadline = MAX(start, peer->progress_at) + timeout;
        if (!wait_until(&(struct pollfd){peer->socket, POLLIN, 0}, 1, deadline))
            return gave_up(timeout, waiting_for);
        peer_listen(peer);
    }
    return true;
}
