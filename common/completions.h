/* The waits of lesson.h, for a program that takes its wr_ids from ledger.h.
 *
 * `waiting_for` names what the caller hopes for, and appears in error messages. */
#pragma once

#include "connection.h"

/* A good length for the array: one ibv_poll_cq() call then does the work of many. */
enum { BATCH = 16 };

/* Returns from 1 to `max` completions, each successful and accounted for, or -1. */
int completions_wait(struct connection *c, struct ibv_wc *wc, int max, const char *waiting_for);

/* Single steps, for a program that wants its own loop. */
bool completion_check(struct connection *c, const struct ibv_wc *wc);
int completions_poll(struct connection *c, struct ibv_wc *wc, int max); /* may return 0 */
bool completions_arm(struct connection *c);
bool completions_sleep(struct connection *c, const char *waiting_for);

void consume_slowly(struct connection *c);
