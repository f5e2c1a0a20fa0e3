/* --stock-peer: the TCP protocol of rdma-core's ibv_rc_pingpong, in place of ours.
 *
 * Each side sends its QP's address as text, the client first, and the client ends
 * with "done". Nothing else is exchanged: no sizes, no counts, no shutdown. */
#pragma once

#include "connection.h"

/* These stand in for the steps of connection_open() and connection_start(). */
bool stock_open(struct connection *c);
bool stock_start(struct connection *c);

/* Returns false, without a message, if the text is not an address. */
bool stock_decode(const uint8_t text[STOCK_BYTES], struct vl_address *address);
