#define _GNU_SOURCE
#include "peer.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "core/vl_parts.h"
#include "deadline.h"
#include "errors.h"

/* A message is one byte of type, then a body whose length the type fixes. The
 * peer sends no length, so it cannot send a wrong one. */
static const size_t body_bytes[PEER_MESSAGES] = {[PEER_CM_PORT] = 2,
                                                 [PEER_ADDRESS] = VL_ADDRESS_BYTES,
                                                 [PEER_DONE] = 16,
                                                 [PEER_FAILED] = REASON_BYTES};

void peer_send(const struct peer *peer, const void *bytes, size_t length)
{
    if (peer->socket >= 0)
        vl_tcp_send(peer->socket, bytes, length, &(struct vl_error){0});
}

bool peer_receive(const struct peer *peer, uint8_t *buffer, size_t *have, size_t capacity)
{
    ssize_t got = recv(peer->socket, buffer + *have, capacity - *have, 0);
    *have += (size_t)MAX(got, 0);
    return got > 0 || (got < 0 && errno == EAGAIN);
}

void peer_tell(struct peer *peer, enum peer_message message, const struct peer_news *news)
{
    uint8_t bytes[sizeof peer->inbox] = {(uint8_t)message}, *at = bytes + 1;
    if (message == PEER_CM_PORT) {
        vl_put(&at, news->cm_port, 2);
    } else if (message == PEER_ADDRESS) {
        vl_put_address(&at, &news->address);
    } else if (message == PEER_DONE) {
        vl_put(&at, news->done_count, 8);
        vl_put(&at, news->done_time, 8);
    } else if (message == PEER_FAILED) {
        memcpy(at, news->failed_reason, REASON_BYTES);
    }
    peer_send(peer, bytes, 1 + body_bytes[message]);
}

static void decode(enum peer_message message, const uint8_t *at, struct peer_news *news)
{
    if (message == PEER_CM_PORT) {
        news->cm_port = (uint16_t)vl_get(&at, 2);
    } else if (message == PEER_ADDRESS) {
        news->address = vl_get_address(&at);
    } else if (message == PEER_DONE) {
        news->done_count = vl_get(&at, 8);
        news->done_time = vl_get(&at, 8);
    } else if (message == PEER_FAILED) {
        /* It will be printed: let no control character through to the terminal. */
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
    peer->closed = !peer_receive(peer, peer->inbox, &peer->length, sizeof peer->inbox);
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
