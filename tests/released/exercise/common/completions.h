/* Waiting for completions. Most programs need only completions_wait().
 *
 * `waiting_for` names what the caller hopes for, and appears in error messages. */
#pragma once

#include "connection.h"

/* A good length for the array: one ibv_poll_cq() call then does the work of many. */
enum { BATCH = 16 };

/* Returns from 1 to `max` completions, each successful and accounted for, or -1.
 * The send queue's come in order, and so do the receive queue's, but the two are
 * interleaved in any way. It fails on a failed completion, an error event of the
 * device, the peer's death, Ctrl-C, and the timeout. */
int completions_wait(struct connection *c, struct ibv_wc *wc, int max, const char *waiting_for);

/* The steps that completions_wait() is made of, for a program that wants its own loop. */
bool completion_check(struct connection *c, const struct ibv_wc *wc);
int completions_poll(struct connection *c, struct ibv_wc *wc, int max); /* may return 0 */
bool completions_arm(struct connection *c);
bool completions_sleep(struct connection *c, const char *waiting_for);

/* Stands in for the work that a real program does on each message: --consumer-delay. */
void consume_slowly(struct connection *c);
