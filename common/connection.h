/* One run of a lesson: the core's link to one peer, and what the two sides have agreed.
 * A lesson makes these calls in order:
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

#include "core/vl.h"
#include "errors.h"
#include "hello.h"
#include "latency.h"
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
    uint8_t rnr_retry;               /* further tries of a SEND that finds no receive */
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
    uint64_t done;                /* how many of run.iters are complete */
    struct tally sends, receives; /* for the report; connection_wait counts the successes */
    struct ledger ledger;         /* stays empty unless the program uses ledger.h */

    /* For common/. */
    struct options options;
    struct queue_plan plan;
    struct vl_device device;
    struct vl_link link;
    struct peer peer;
    struct cm *cm; /* NULL unless rdma_cm makes the connection */
    int alarms;    /* an epoll descriptor: all but the CQ that can end a wait */
    bool stopped;  /* we have moved the QP to ERR */
    uint64_t started, elapsed;
    uint64_t next_heartbeat, signs_of_life, last_sign; /* see waiting.c */
    struct latency round_trips;
    uint64_t lapped; /* receives that round_trips has seen */
};

bool connection_open(struct connection *c, struct options options);
bool connection_create(struct connection *c, struct queue_plan plan);
bool connection_start(struct connection *c);

/* `ok` is whether all went well here. Returns whether it did on both sides. */
bool connection_finish(struct connection *c, bool ok);
bool connection_close(struct connection *c);
