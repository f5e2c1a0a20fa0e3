#define _GNU_SOURCE
#include "deadline.h"

#include <signal.h>
#include <sys/param.h>
#include <time.h>

#include "errors.h"

static volatile sig_atomic_t signalled;

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

uint64_t now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t roughly_now(void)
{
    return read_clock(CLOCK_MONOTONIC_COARSE);
}

static void on_signal(int number)
{
    signalled = number;
}

void catch_interrupts(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool interrupted(void)
{
    return signalled != 0;
}

bool wait_until(struct pollfd *watch, int count, uint64_t deadline)
{
    while (!interrupted()) {
        uint64_t time = now();
        uint64_t left = deadline > time ? deadline - time : 0;
        struct timespec slice = {.tv_nsec = (long)MIN(left, SLICE_MS * MILLISECOND)};
        if (ppoll(watch, (nfds_t)count, &slice, NULL) > 0)
            return true;
        if (now() >= deadline)
            break;
    }
    return false;
}

void pause_for(uint64_t time)
{
    if (time > 0)
        wait_until(NULL, 0, now() + time);
}

bool gave_up(uint64_t timeout, const char *waiting_for)
{
    if (interrupted())
        return fail("interrupted while waiting for %s", waiting_for);
    return fail("timed out after %g s while waiting for %s\n"
                "  Is the peer still running, and the link up? For a slow one, raise --timeout.",
                in_seconds(timeout), waiting_for);
}
