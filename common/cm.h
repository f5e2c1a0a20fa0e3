/* The second way to connect: rdma_cm, the connection manager. It finds the route,
 * exchanges the QPs' addresses and moves them to RTS, all of which queue_pair.c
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

struct ibv_qp *cm_create_qp(struct connection *c, struct ibv_qp_init_attr *attr);

/* The client connects and the server accepts. Both QPs end in RTS. */
bool cm_connect(struct connection *c);

void cm_destroy_qp(struct connection *c);

/* Does nothing if rdma_cm was not used. */
void cm_close(struct connection *c);
