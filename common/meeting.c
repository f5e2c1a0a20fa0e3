#define _GNU_SOURCE
#include "meeting.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/param.h>

#include "deadline.h"

static enum vl_verdict judge(int socket, const uint8_t *bytes, size_t length)
{
    enum hello_verdict verdict = hello_decode(bytes, length, &(struct hello){0});
    if (verdict != HELLO_JUNK)
        return verdict == HELLO_INCOMPLETE ? VL_INCOMPLETE : VL_COMPLETE;
    struct sockaddr_storage from = vl_tcp_address(socket, true);
    char text[NI_MAXHOST] = "an unknown address";
    getnameinfo((struct sockaddr *)&from, sizeof from, text, sizeof text, NULL, 0, NI_NUMERICHOST);
    note("dropped a connection from %s: it sent something other than a valid hello", text);
    return VL_JUNK;
}

int await_client(const struct options *o)
{
    struct vl_listener listener;
    struct vl_error error;
    if (!vl_listen(&listener, o->bind, o->tcp_port, &error)) {
        fail("%s\n  %s", error.text,
             error.code == EADDRINUSE ? "Is another server running? Choose another port with -p."
                                      : "Check -p, and that --bind is in `ip address`.");
        return -1;
    }
    note("waiting for a client on TCP port %u", o->tcp_port);
    uint64_t deadline = o->timeout_given ? now() + o->timeout : NEVER;
    int socket;
    while ((socket = vl_tcp_accept(&listener, judge, SLICE_MS, &error)) < 0) {
        if (error.code != ETIMEDOUT && error.code != EINTR)
            fail("%s", error.text);
        else if (interrupted() || now() >= deadline)
            gave_up(o->timeout, "a client");
        else
            continue;
        break;
    }
    vl_listener_close(&listener);
    return socket;
}

int call_server(const struct options *o)
{
    /* A silent address must not use up the time of the host's others. */
    int each_ms = (int)(MIN(o->timeout, MAX(SECOND, o->timeout / 5)) / MILLISECOND);
    uint64_t deadline = now() + o->timeout;
    struct vl_error error;
    for (int round = 0;; round++) {
        int socket = vl_tcp_connect(o->bind, o->host, o->tcp_port, each_ms, &error);
        if (socket >= 0)
            return socket;
        if (strcmp(error.call, "connect") != 0) {
            fail("%s", error.text);
            return -1;
        }
        if (round == 0)
            note("no server at %s port %u yet (%s); retrying for up to %g s", o->host, o->tcp_port,
                 strerror(error.code), in_seconds(o->timeout));
        pause_for(50 * MILLISECOND);
        if (interrupted() || now() >= deadline)
            break;
    }
    fail("%s while waiting for a server at %s port %u: %s\n"
         "  Start the server there (the same command, without HOST), and check -p.",
         interrupted() ? "interrupted" : "timed out", o->host, o->tcp_port, strerror(error.code));
    return -1;
}

static bool speaks_our_protocol(const struct options *o, enum hello_verdict verdict)
{
    if (verdict == (o->stock_peer ? HELLO_STOCK_PEER : HELLO_VALID))
        return true;
    if (verdict == HELLO_STOCK_PEER)
        return fail("the peer speaks the protocol of ibv_rc_pingpong\n"
                    "  To talk to it, run pingpong --stock-peer.");
    if (verdict == HELLO_VALID)
        return fail("the peer is not ibv_rc_pingpong\n  Leave out --stock-peer.");
    if (verdict == HELLO_OTHER_VERSION)
        return fail("the peer's handshake is not version %d, as ours is\n"
                    "  Build both sides from the same sources.",
                    HELLO_VERSION);
    return fail("what answers on TCP port %u is not a valid hello\n  Check HOST and -p.",
                o->tcp_port);
}

bool receive_hello(struct connection *c, uint8_t bytes[HELLO_BYTES])
{
    const struct options *o = &c->options;
    uint64_t deadline = now() + o->timeout;
    enum hello_verdict verdict = HELLO_INCOMPLETE;
    for (size_t have = 0; verdict == HELLO_INCOMPLETE;) {
        if (!wait_until(&(struct pollfd){c->peer.socket, POLLIN, 0}, 1, deadline))
            return gave_up(o->timeout, "the peer's hello");
        if (!peer_receive(&c->peer, bytes, &have, HELLO_BYTES))
            return fail("the connection closed while waiting for the peer's hello\n  %s",
                        o->stock_peer ? "See the peer's output. On RoCE it needs -g."
                                      : "See the peer's output. If that is ibv_rc_pingpong, "
                                        "run pingpong --stock-peer.");
        verdict = hello_decode(bytes, have, &c->theirs);
    }
    return speaks_our_protocol(o, verdict);
}
