/* The lessons' command line. -h describes it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/vl.h"

enum { MAX_SIZE = 1 << 30, MAX_RX_DEPTH = 1 << 24, MAX_DEPTH = 1024 };
#define MAX_ITERS UINT64_C(1000000000000)

/* The options that not every lesson has. */
enum { HAS_DEPTH = 1, HAS_CONSUMER_DELAY = 2, HAS_ABORT_AFTER = 4, HAS_STOCK_PEER = 8 };
enum { HAS_ROUND_TRIPS = 16 }; /* report the times from one receive to the next */
enum { HAS_CLIENTS = 32, HAS_FILES = 64 };
/* For a lesson that uses run.h, not connection.h: who connects its QPs. It takes -s and -r
 * only if it gives them a default. */
enum { ON_CORE = 128, ON_RDMA_CM = 256 };

/* What a program tells common/ about itself. */
struct lesson {
    const char *name;        /* both sides must give the same one; at most 15 characters */
    const char *summary;     /* for -h */
    const char *unit;        /* what -n counts */
    unsigned has;            /* HAS_ bits */
    uint32_t rx_depth;       /* the default of -r; 0 for the same as --depth */
    uint32_t consumer_delay; /* the default of --consumer-delay, in microseconds */
    uint32_t size, iters, depth, timeout; /* the defaults of those options, or 0 for the usual */
    uint32_t least_size;                  /* of -s */
    const char *iwarp_lacks;              /* what it needs and Soft-iWARP does not have, or NULL */
};

/* The options that the two sides have to agree on. Until they have, 0 stands for
 * "not given", so that a value given on one side can serve for both. */
struct parameters {
    uint64_t iters;
    uint64_t abort_after; /* stays 0 in a run that is not aborted */
    uint32_t size;
    uint32_t rx_depth;
    uint32_t depth;
    uint32_t mtu; /* bytes */
};

struct options {
    const struct lesson *lesson;
    struct parameters wanted;
    const char *host;   /* NULL on the server */
    const char *bind;   /* NULL: any address */
    const char *device; /* NULL: choose */
    uint16_t tcp_port;
    uint8_t ib_port; /* 0: choose */
    uint8_t service_level, ack_timeout;
    int gid_index;                               /* -1: choose */
    int psn;                                     /* -1: random */
    uint64_t timeout, consumer_delay, arm_delay; /* nanoseconds */
    bool timeout_given, events, json, cm, stock_peer;
    uint32_t clients;           /* how many the server serves before it ends */
    const char *input, *output; /* NULL: no file */
};

/* Exits with status 2 on a wrong call, and with 0 after -h. */
struct options parse_options(const struct lesson *lesson, int argc, char **argv);

/* The core's settings, as the command line has them. */
struct vl_config core_config(const struct options *options);

/* Fills in the parameters that neither side gave, except the MTU. */
void apply_defaults(struct parameters *run, const struct lesson *lesson);
