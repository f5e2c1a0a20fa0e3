/* A histogram of times, for percentiles in the same memory however long the run. */
#pragma once

#include <stdint.h>

/* Each power of two has 64 buckets, so a percentile is off by less than 1%. */
enum { LATENCY_STEPS = 64, LATENCY_BUCKETS = 59 * LATENCY_STEPS };

struct latency {
    uint64_t count, worst, last_lap;
    uint64_t buckets[LATENCY_BUCKETS];
};

void latency_add(struct latency *latency, uint64_t nanoseconds);

/* Adds the time since the previous call, as a stopwatch does. The first call starts it. */
void latency_lap(struct latency *latency);

/* In microseconds. 50 gives the median, and 100 the worst. */
double latency_percentile(const struct latency *latency, unsigned percent);
