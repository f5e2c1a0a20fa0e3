/* Time. Every wait of a lesson has a deadline, and Ctrl-C ends any of them. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* Times are nanoseconds on a clock that never steps. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* A signal ends a sleep, but one that comes just before it does not. Sleeping in slices
 * bounds how long that one goes unnoticed. */
enum { SLICE_MS = 250 };

uint64_t now(void);

/* Cheaper than now(), and up to a few milliseconds behind it. */
uint64_t roughly_now(void);

static inline double in_seconds(uint64_t time)
{
    return (double)time / SECOND;
}

/* From here on, SIGINT and SIGTERM only make interrupted() true, so that the
 * program can drain its queues and tell its peer. */
void catch_interrupts(void);
bool interrupted(void);

/* Blocks until one of the descriptors is ready, and returns true. Returns false,
 * without a message, at the deadline or when interrupted. A descriptor of -1 is
 * ignored. */
bool wait_until(struct pollfd *watch, int count, uint64_t deadline);

void pause_for(uint64_t time);

/* Reports why wait_until() gave up, and returns false. */
bool gave_up(uint64_t timeout, const char *waiting_for);
