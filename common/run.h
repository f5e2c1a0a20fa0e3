/* For a lesson that calls the core (core/vl.h) itself: its flags, its messages and its result.
 *
 *   run_open      open the device; on the server, listen
 *   meet_peer     vl_accept, or connect and try again while the server is not there yet
 *       ... vl_create, register memory, and post the first receives ...
 *   start_link    vl_start, with a greeting as its private data
 *       ... post requests, await_completions, count in run->done; vl_shutdown ...
 *       ... vl_close, deregister memory, then free it ...
 *   run_close     release the rest
 *   run_report    if all went well
 *
 * A function here that returns false or -1 has already said why on stderr. */
#pragma once

#include <inttypes.h>

#include "deadline.h"
#include "lesson.h"

struct run {
    bool is_server;
    uint32_t size, depth, rx_depth; /* -s, --depth and -r */
    uint64_t iters;                 /* -n */
    int timeout_ms;
    struct options options;
    struct vl_config config; /* the path as the flags give it; the lesson adds its queues */
    struct vl_device device; /* not opened for ON_RDMA_CM, and neither is the listener */
    struct vl_listener listener;
    bool listening;
    uint64_t done, bytes;      /* the lesson counts these, for the report */
    uint64_t started, elapsed; /* from the first start_link to run_close, unless already set */
};

/* What the peer told us: its -n, and the region that it offers, if any. */
struct greeting {
    uint64_t iters, address;
    uint32_t rkey;
};

bool run_open(struct run *run, struct options options);
bool meet_peer(struct run *run, struct vl_link *link);

/* `offered` and `theirs` may be NULL. Fails unless the peer runs this lesson with our -s and
 * --depth, so no number of the peer's decides how much memory we use. */
bool start_link(struct run *run, struct vl_link *link, const struct ibv_mr *offered,
                struct greeting *theirs);

/* vl_wait, for a side that expects a completion: returns from 1 to `max`, failed ones too.
 * Once the peer has finished, even VL_FOREVER means no longer than --timeout. */
int await_completions(const struct run *run, struct vl_link *link, struct ibv_wc *wc, int max,
                      int timeout_ms, const char *waiting_for);

/* A server for --clients clients, each with a link and a CQ of its own, and the first free place
 * below MAX_AT_ONCE. `admit` takes a link from vl_accept to start_link, and `take` gets each of
 * its completions (NULL if there are none). If either fails, that client is cut off. */
enum { MAX_AT_ONCE = 64 };
bool serve_clients(struct run *run, bool (*admit)(struct vl_link *link, unsigned place),
                   bool (*take)(struct vl_link *link, unsigned place, const struct ibv_wc *wc));

/* How long a server with no client waits for one: for ever, unless --timeout was given. */
int idle_timeout_ms(const struct run *run);

bool run_close(struct run *run);

/* `checked` says what this side has verified, or is NULL. report.h describes `figures`. */
bool run_report(const struct run *run, const char *checked, const struct figure *figures);

/* These explain, and return false. */
bool core_failed(const struct vl_error *error);
bool call_failed(const char *call); /* by errno */
bool completion_failed(const struct ibv_wc *wc, const char *request);
bool no_client_came(void);
bool clients_failed(const struct run *run, unsigned count);

/* Adds bytes to a 64-bit checksum that starts at 0. It finds accidents, not forgeries. */
uint64_t checksum(uint64_t sum, const void *bytes, size_t length);
