/* All that a lesson gets from the harness. connection.h has the order of the calls.
 *
 * A function here that returns false, NULL or -1 has already said why on stderr, so its
 * caller only passes the failure up. `waiting_for` is for those messages. */
#pragma once

#include "connection.h"
#include "memory.h"
#include "payload.h"
#include "report.h"

/* Waits, in the core's vl_wait_cq(), until ibv_poll_cq() has something. Returns from 1 to
 * `max` completions, failed ones too: test each wc.status. Returns -1 if the device reports
 * an error, the peer has failed, --timeout runs out, or the user presses Ctrl-C. */
int connection_wait(struct connection *c, struct ibv_wc *wc, int max, const char *waiting_for);

/* For a wait of your own: sleeps until c->cq raises an event, and acknowledges that. It
 * neither arms nor polls. */
bool connection_sleep(struct connection *c, const char *waiting_for);

/* For a lesson that drains its QP itself: moves it to ERR, once the peer has finished too.
 * With --abort-after, the server does not wait for that. Set c->done first. */
bool connection_stop(struct connection *c);

/* These explain, and return false. The first prints, say, "send #501 failed: ...". */
bool request_failed(struct connection *c, const struct ibv_wc *wc, const char *kind,
                    uint64_t number);
bool post_failed(const char *call, int error);

/* ibv_dereg_mr(), with a message if that fails. `mr` may be NULL. */
bool deregister(struct ibv_mr *mr);

/* Stands in for the work that a real program does on each message: --consumer-delay. */
void consume_slowly(struct connection *c);
