/* The arithmetic of credit flow control, for programs of your own. A credit is the receiver's promise that it
 * has room for one more message. `ring` is how many it has room for in all. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Receiver: how many credits to send now, with `room` places free and not yet promised,
 * and `unasked` messages still to ask for. 0 means wait for more.
 *
 * A message for each credit would double the traffic, so wait for half a ring: the
 * sender works through the other half while these travel. The wait always ends, because
 * once the sender has run dry and all is read, the whole ring is free. */
static inline uint32_t credits_to_grant(uint32_t room, uint32_t ring, uint64_t unasked)
{
    if (room >= unasked)
        return (uint32_t)unasked;
    return room >= ring - ring / 2 ? room : 0;
}

/* Sender: can an honest receiver grant this many, while we hold `held` and have `unsent`
 * messages to go? The tests subtract, because a sum with a peer's number could wrap. */
static inline bool credits_are_possible(uint32_t granted, uint32_t held, uint32_t ring,
                                        uint64_t unsent)
{
    return granted > 0 && granted <= ring - held && granted <= unsent - held;
}
