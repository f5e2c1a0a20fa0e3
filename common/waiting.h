/* What waiting.c offers the rest of the harness. lesson.h has what it offers a lesson. */
#pragma once

#include "lesson.h"

/* Now and then: tells the peer that we are getting on, and shows the progress. */
void heartbeat(struct connection *c);

/* Errors that belong to no request, such as an overflowed CQ, come as asynchronous
 * events. This takes all that are waiting, and reports those that end the run. */
bool async_events_harmless(struct connection *c);

/* Counts the successes for the report. False if one is a message that nobody agreed on. */
bool count_completions(struct connection *c, const struct ibv_wc *wc, int count);
