#include "meeting.h"

#include <unistd.h>

#include "deadline.h"
#include "errors.h"
#include "stock_peer.h"
#include "tcp.h"

enum { MAX_CALLERS = 16 };

/* Takes in what the caller has sent. False if it has hung up. */
static bool hear(struct caller *caller)
{
    bool open = tcp_receive(caller->socket, caller->bytes, &caller->length, HELLO_BYTES);
    caller->verdict = hello_decode(caller->bytes, caller->length, &caller->hello);
    if (caller->verdict == HELLO_STOCK_PEER && caller->length < STOCK_BYTES)
        caller->verdict = HELLO_INCOMPLETE;
    return open;
}

static void drop(struct caller *caller, const char *why)
{
    if (caller->socket < 0)
        return;
    struct sockaddr_storage from = tcp_remote_address(caller->socket);
    note("dropped a connection from %s: %s", address_text(&from), why);
    close(caller->socket);
    *caller = (struct caller){.socket = -1};
}

/* A new connection gets a free place, or that of the one that has idled longest. */
static void admit(int listener, struct caller *callers)
{
    int socket = tcp_accept(listener);
    if (socket < 0)
        return;
    struct caller *oldest = callers;
    for (int i = 1; i < MAX_CALLERS; i++)
        if (callers[i].since < oldest->since)
            oldest = &callers[i];
    drop(oldest, "it sent no hello");
    *oldest = (struct caller){.socket = socket, .since = now()};
}

/* Waits on all connections at once, so that a silent one holds up no other. */
static struct caller *look_for_client(const struct options *o, int listener, struct caller *callers)
{
    struct pollfd watch[MAX_CALLERS + 1] = {[MAX_CALLERS] = {listener, POLLIN, 0}};
    for (int i = 0; i < MAX_CALLERS; i++)
        watch[i] = (struct pollfd){callers[i].socket, POLLIN, 0};
    wait_until(watch, MAX_CALLERS + 1, now() + 100 * MILLISECOND);

    for (int i = 0; i < MAX_CALLERS; i++) {
        struct caller *caller = &callers[i];
        if (watch[i].revents && !hear(caller))
            drop(caller, "it closed before its hello");
        else if (caller->verdict == HELLO_JUNK)
            drop(caller, "it sent something other than a valid hello");
        else if (caller->verdict != HELLO_INCOMPLETE)
            return caller;
        else if (now() - caller->since > o->timeout)
            drop(caller, "it sent no hello");
    }
    if (watch[MAX_CALLERS].revents)
        admit(listener, callers);
    return NULL;
}

bool await_client(const struct options *o, struct caller *client)
{
    int listener = tcp_listen(o);
    if (listener < 0)
        return false;
    note("waiting for a client on TCP port %u", o->tcp_port);

    struct caller callers[MAX_CALLERS], *found = NULL;
    for (int i = 0; i < MAX_CALLERS; i++)
        callers[i] = (struct caller){.socket = -1};
    uint64_t deadline = o->timeout_given ? now() + o->timeout : NEVER;
    while (!found && !interrupted() && now() < deadline)
        found = look_for_client(o, listener, callers);
    if (found) {
        *client = *found;
        found->socket = -1;
    }
    for (int i = 0; i < MAX_CALLERS; i++)
        drop(&callers[i], "it sent no hello");
    close(listener);
    return found || gave_up(o->timeout, "a client");
}

bool await_answer(const struct options *o, struct caller *server)
{
    uint64_t deadline = now() + o->timeout;
    while (server->verdict == HELLO_INCOMPLETE) {
        if (!wait_until(&(struct pollfd){server->socket, POLLIN, 0}, 1, deadline))
            return gave_up(o->timeout, "the server's hello");
        if (!hear(server))
            return fail("the connection closed while waiting for the server's hello\n  %s",
                        o->stock_peer ? "See the server's output. On RoCE it needs -g."
                                      : "See the server's output. If that is ibv_rc_pingpong, "
                                        "run pingpong --stock-peer.");
    }
    return true;
}

bool speaks_our_protocol(const struct options *o, const struct caller *peer)
{
    if (peer->verdict == (o->stock_peer ? HELLO_STOCK_PEER : HELLO_VALID))
        return true;
    if (peer->verdict == HELLO_STOCK_PEER)
        return fail("the peer speaks the protocol of ibv_rc_pingpong\n"
                    "  To talk to it, run pingpong --stock-peer.");
    if (peer->verdict == HELLO_VALID)
        return fail("the peer is not ibv_rc_pingpong\n  Leave out --stock-peer.");
    if (peer->verdict == HELLO_OTHER_VERSION)
        return fail("the peer's handshake is not version %d, as ours is\n"
                    "  Build both sides from the same sources.",
                    HELLO_VERSION);
    return fail("what answers on TCP port %u is not a valid hello\n  Check HOST and -p.",
                o->tcp_port);
}
