/* A sliding window over a ring of buffers. Slots are taken in turn, and given back
 * in the same order, which is the order in which a queue completes.
 *
 *      0   1   2   3   4   5
 *    [ # | # |   |   | # | # ]     size 6, oldest 4, used 4: the next to take is 2
 */
#pragma once

#include <assert.h>
#include <stdint.h>

struct window {
    uint32_t size, oldest, used;
};

static inline uint32_t window_room(const struct window *w)
{
    return w->size - w->used;
}

/* Returns the slot taken. Call it only when there is room. */
static inline uint32_t window_take(struct window *w)
{
    return (uint32_t)(((uint64_t)w->oldest + w->used++) % w->size);
}

/* Returns the slot given back. */
static inline uint32_t window_release(struct window *w)
{
    assert(w->used > 0);
    uint32_t slot = w->oldest;
    w->oldest = slot + 1 == w->size ? 0 : slot + 1;
    w->used--;
    return slot;
}
