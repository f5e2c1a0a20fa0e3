/* How the two sides of a lesson find each other, on the core's sockets. */
#pragma once

#include "connection.h"
#include "core/vl_parts.h"

/* Each returns a socket, or -1. The server drops whoever does not speak like an RDMA peer,
 * and with no --timeout it waits for as long as the user takes to start a client. */
int await_client(const struct options *o);
int call_server(const struct options *o);

/* Waits for the peer's first message, which has to be of the kind that our options call
 * for: a hello, which goes to c->theirs, or with --stock-peer the text left in `bytes`. */
bool receive_hello(struct connection *c, uint8_t bytes[HELLO_BYTES]);
