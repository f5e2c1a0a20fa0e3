/* The life of a QP: RESET -> INIT -> RTR -> RTS -> ERR. */
#pragma once

#include "connection.h"

enum {
    /* How long to wait for an ACK before sending again: 4.096 us * 2^14, or 67 ms. */
    ACK_TIMEOUT = 14,
    /* How often to send again before failing with "transport retry counter exceeded".
     * The field goes up to 7, but Soft-RoCE takes 7 to mean for ever. */
    RETRY_COUNT = 6,
    /* How often to send again when the peer has no receive posted. 7 means for ever,
     * which turns a flow control bug into a slow program or a hang. With 0 the bug
     * shows at once, and a program that passes owes nothing to the transport. */
    RNR_RETRY_COUNT = 0,
};

/* Makes c->qp from c->plan, and takes it to INIT. */
bool qp_create(struct connection *c);

/* What the peer needs to know. Call it once: each call draws a new first PSN. */
struct qp_address qp_own_address(const struct connection *c);

/* Takes the QP through RTR to RTS. */
bool qp_connect(struct connection *c, const struct qp_address *own, const struct qp_address *peer);

/* Moves the QP to ERR. What is outstanding then completes with IBV_WC_WR_FLUSH_ERR. */
bool qp_stop(struct connection *c);

void qp_destroy(struct connection *c);
