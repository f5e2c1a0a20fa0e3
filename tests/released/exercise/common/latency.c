#include "latency.h"

#include <sys/param.h>

#include "deadline.h"

void latency_add(struct latency *latency, uint64_t nanoseconds)
{
    uint64_t shift = 0;
    while (nanoseconds >> shift >= UINT64_C(2) * LATENCY_STEPS)
        shift++;
    latency->buckets[shift * LATENCY_STEPS + (nanoseconds >> shift)]++;
    latency->worst = MAX(latency->worst, nanoseconds);
    latency->count++;
}

void latency_lap(struct latency *latency)
{
    uint64_t time = now();
    if (latency->last_lap != 0)
        latency_add(latency, time - latency->last_lap);
    latency->last_lap = time;
}

static uint64_t middle_of(uint64_t bucket)
{
    uint64_t shift = MAX(bucket / LATENCY_STEPS, 1) - 1;
    return ((bucket - shift * LATENCY_STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

double latency_percentile(const struct latency *latency, unsigned percent)
{
    uint64_t rank = (latency->count * percent + 99) / 100, seen = 0, time = latency->worst;
    for (uint64_t bucket = 0; rank < latency->count && seen < rank; bucket++) {
        seen += latency->buckets[bucket];
        time = MIN(middle_of(bucket), latency->worst);
    }
    return (double)time / MICROSECOND;
}
