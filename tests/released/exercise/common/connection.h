/* One RC queue pair, connected to one peer. A program makes these calls in order:
 *
 *   connection_open     meet the peer over TCP, open the device, agree on c->run
 *   connection_create   make the CQ and the QP, which nobody can reach yet
 *       ... register memory, and post the first receives ...
 *   connection_start    make the QP reachable; returns when the peer's is too
 *       ... post requests, wait for completions, count in c->done ...
 *   connection_finish   agree with the peer on the outcome; drain and destroy the QP
 *       ... deregister memory, then free it ...
 *   connection_close    release the rest
 *
 * After a failure, skip ahead to connection_finish. The last two calls are always made.
 * The handshake has no authentication: whoever reaches the TCP port first is the peer. */
#pragma once

#include "device.h"
#include "errors.h"
#include "ledger.h"
#include "peer.h"

/* What a lesson needs from its queues. Ask for no more than the pattern uses. */
struct queue_plan {
    uint32_t send_queue, recv_queue; /* the most requests outstanding in each */
    uint32_t completion_queue;       /* the most completions that can be waiting */
    uint32_t inline_bytes;           /* a wish: c->max_inline is what the device gave */
    unsigned remote_access;          /* IBV_ACCESS_REMOTE_ flags: what the peer may do */
    uint8_t max_rd_atomic;           /* READs that we may have outstanding */
    uint8_t max_dest_rd_atomic;      /* READs that the peer may have outstanding */
};

/* What completions.c remembers between calls. */
struct waiter {
    bool books_closed; /* after a failure, the ledger no longer matches the CQ */
    bool progressed;   /* the last poll found something */
    uint64_t patience; /* how long the next spin goes before it yields; 0 before the first */
    uint32_t sleeps_due, penalty; /* waits that skip the spin: now, and after the next vain one */
    uint64_t next_heartbeat;
    uint64_t signs_of_life, last_sign, silence; /* the peer's: how many, when, how long since */
};

struct connection {
    /* For the lesson. */
    bool is_server;
    struct parameters run;
    struct hello mine, theirs;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    uint32_t max_inline;
    struct ledger ledger;
    uint64_t done; /* how many of run.iters are complete and verified */

    /* For common/. */
    struct options options;
    struct device device;
    struct peer peer;
    struct queue_plan plan;
    struct ibv_comp_channel *channel;
    struct cm *cm; /* NULL unless rdma_cm makes the connection */
    struct waiter waiter;
    uint64_t started, elapsed;
};

bool connection_open(struct connection *c, struct options options);
bool connection_create(struct connection *c, struct queue_plan plan);
bool connection_start(struct connection *c);

/* `ok` is whether all went well here. Returns whether it did on both sides. */
bool connection_finish(struct connection *c, bool ok);
void connection_close(struct connection *c);
