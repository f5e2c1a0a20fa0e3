/* --stock-peer: the TCP protocol of rdma-core's ibv_rc_pingpong, in place of ours.
 *
 * Each side sends its QP's address as text, the client first, and the client ends
 * with "done". Nothing else is exchanged: no sizes, no counts, no shutdown. */
#pragma once

#include "connection.h"
#include "meeting.h"

enum { STOCK_BYTES = 52 }; /* LLLL:QQQQQQ:PPPPPP:, 32 digits of GID, and a zero byte */

/* These stand in for the steps of connection_open(), _start() and _finish(). */
bool stock_open(struct connection *c, const struct caller *client);
bool stock_start(struct connection *c);
bool stock_finish(void);

/* Returns false, without a message, if the text is not an address. */
bool stock_decode(const uint8_t text[STOCK_BYTES], struct qp_address *address);
