#define _GNU_SOURCE
#include "payload.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "errors.h"

/* Word i is sequence + i * STEP, little-endian. STEP is odd and has no zero byte,
 * so no two words of a message are alike. */
#define STEP UINT64_C(0x9e3779b97f4a7c15)
#define WORD sizeof(uint64_t)

static bool checking = true;
static uint64_t compared;

/* The compiler turns these memcpy calls into single loads and stores. */
static uint64_t load(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, WORD);
    return le64toh(word);
}

static void store(uint8_t *at, uint64_t word)
{
    word = htole64(word);
    memcpy(at, &word, WORD);
}

static uint8_t byte_at(uint64_t sequence, size_t offset)
{
    return (uint8_t)((sequence + offset / WORD * STEP) >> (offset % WORD * 8));
}

void payload_fill(void *buffer, size_t size, uint64_t sequence)
{
    uint8_t *bytes = buffer;
    size_t words = size / WORD;
#pragma GCC unroll 16
    for (size_t i = 0; i < words; i++)
        store(bytes + i * WORD, sequence + i * STEP);
    for (size_t offset = words * WORD; offset < size; offset++)
        bytes[offset] = byte_at(sequence, offset);
}

static bool describe_difference(const uint8_t *bytes, size_t size, uint64_t sequence)
{
    size_t offset = 0;
    while (offset < size - 1 && bytes[offset] == byte_at(sequence, offset))
        offset++;
    /* If the wrong word comes from another message, this recovers that one's number. */
    size_t word = offset / WORD;
    uint64_t other = word < size / WORD ? load(bytes + word * WORD) - word * STEP : 0;
    if (other != 0 && other != sequence && other < UINT64_C(1) << 40)
        return fail("wrong data: expected message #%" PRIu64 ", but byte %zu is from #%" PRIu64 "\n"
                    "  The buffer was %s." SEE_DOCS,
                    sequence, offset, other,
                    word > 0           ? "read while it was being written, or only partly written"
                    : other > sequence ? "overwritten before it was read"
                                       : "read before the data arrived, or holds other data");
    return fail("wrong data: expected message #%" PRIu64 ", but byte %zu is 0x%02x, not 0x%02x\n"
                "  Was the buffer read before the data arrived?" SEE_DOCS,
                sequence, offset, bytes[offset], byte_at(sequence, offset));
}

bool payload_check(const void *buffer, size_t size, uint64_t sequence)
{
    /* A word at a time, and no branch until the end: the usual answer is "all right",
     * and only a failure needs to know where the difference is. */
    const uint8_t *bytes = buffer;
    size_t words = size / WORD;
    uint64_t difference = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < words; i++)
        difference |= load(bytes + i * WORD) ^ (sequence + i * STEP);
    for (size_t offset = words * WORD; offset < size; offset++)
        difference |= bytes[offset] ^ byte_at(sequence, offset);
    compared += checking && difference == 0 ? size : 0;
    return difference == 0 || !checking || describe_difference(bytes, size, sequence);
}

uint64_t payload_bytes_compared(void)
{
    return compared;
}

void payload_stop_checking(void)
{
    checking = false;
}
