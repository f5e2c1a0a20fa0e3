/* Numbers on the TCP connection: most significant byte first, whatever the CPU.
 * Both functions move `*at` past the field. */
#pragma once

#include <stdint.h>

static inline void wire_put(uint8_t **at, uint64_t value, int bytes)
{
    while (bytes-- > 0)
        *(*at)++ = (uint8_t)(value >> (8 * bytes));
}

static inline uint64_t wire_get(const uint8_t **at, int bytes)
{
    uint64_t value = 0;
    while (bytes-- > 0)
        value = value << 8 | *(*at)++;
    return value;
}
