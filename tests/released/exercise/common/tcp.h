/* The TCP connection that two QPs need in order to learn of each other. IPv4 or IPv6.
 * All sockets are non-blocking. */
#pragma once

#include <stddef.h>
#include <sys/socket.h>

#include "options.h"

/* Each returns a socket, or -1. */
int tcp_listen(const struct options *o);
int tcp_connect(const struct options *o); /* tries again and again, for o->timeout */
int tcp_accept(int listener);             /* prints nothing when it fails */

/* For a few bytes, which always fit the socket's buffer. It reports nothing: a
 * broken connection shows at the next read. */
void tcp_send(int socket, const void *bytes, size_t length);

/* Adds what has arrived to the `*have` bytes in the buffer, up to `capacity`.
 * Returns false, without a message, when the connection has ended. */
bool tcp_receive(int socket, void *buffer, size_t *have, size_t capacity);

/* The two ends. An IPv4 address comes as AF_INET, even from an IPv6 socket. */
struct sockaddr_storage tcp_local_address(int socket);
struct sockaddr_storage tcp_remote_address(int socket);

/* Valid until the next call. */
const char *address_text(const struct sockaddr_storage *address);
