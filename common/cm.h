/* The second way to connect: rdma_cm, the connection manager. It finds the route,
 * exchanges the QPs' addresses and moves them to RTS, all of which core/link.c
 * otherwise does by hand. iWARP has no other way.
 *
 * The TCP connection stays, for the run's parameters and the agreed shutdown.
 * Compile with -DHAVE_RDMACM and link with -lrdmacm to have this. */
#pragma once

#include "connection.h"

/* Says so if this build, or these options, cannot use it. */
bool cm_available(const struct connection *c);

/* Gets as far as a QP can be made: the client has a route, the server a request. */
bool cm_open(struct connection *c);

struct ibv_context *cm_context(const struct connection *c);
bool cm_create_qp(struct connection *c, const struct vl_config *config, struct vl_error *error);

/* The client connects and the server accepts. Both QPs end in RTS. */
bool cm_connect(struct connection *c);

/* The rest do nothing if rdma_cm is not used. A connection that ends with nothing posted
 * gives no completion, only an event on this descriptor. */
int cm_event_fd(const struct connection *c);
bool cm_events_harmless(struct connection *c, const char *waiting_for);
void cm_destroy_qp(struct connection *c);
bool cm_close(struct connection *c);
