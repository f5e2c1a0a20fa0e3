/* Moving a lesson's QP between states. core/link.c does the work, and explains it. */
#pragma once

#include "connection.h"

/* Takes the QP through RTR to RTS, once c->peer.news has the peer's address. */
bool qp_connect(struct connection *c);

/* Moves the QP to ERR, at once. What is outstanding then completes as flushed. */
bool qp_stop(struct connection *c);
