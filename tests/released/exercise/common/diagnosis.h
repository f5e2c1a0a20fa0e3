/* Says why a wait for completions went wrong. Each explain_ function returns false. */
#pragma once

#include "connection.h"

/* Errors that belong to no request, such as an overflowed CQ, come as asynchronous
 * events. This takes all that are waiting, and reports those that end the run. */
bool async_events_harmless(struct connection *c);

/* After a failure that has been reported: adds the events that may be its cause. */
bool explain_from_events(struct connection *c);

bool explain_failed_completion(struct connection *c, const struct ibv_wc *wc);

/* For a sleep that ended without an event from the CQ. */
bool explain_silence(struct connection *c, const char *waiting_for);
