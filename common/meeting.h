/* Waiting for the peer's hello. A server's port is open to anyone, so the server
 * also has to tell its client from port scanners and idle connections. */
#pragma once

#include "hello.h"

/* A TCP connection, and what it has said so far. */
struct caller {
    int socket;
    enum hello_verdict verdict;
    uint64_t since;
    uint8_t bytes[HELLO_BYTES];
    size_t length;
    struct hello hello; /* if the verdict is HELLO_VALID */
};

/* Listens until a connection speaks like an RDMA peer, and drops all others. With
 * no --timeout it waits for as long as the user takes to start a client. */
bool await_client(const struct options *o, struct caller *client);

/* Reads the server's answer from server->socket. */
bool await_answer(const struct options *o, struct caller *server);

/* True if the peer speaks the protocol that our options call for. */
bool speaks_our_protocol(const struct options *o, const struct caller *peer);
