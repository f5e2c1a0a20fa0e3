/* The contents of every message: its sequence number, then a pattern made from that
 * number. Each word depends on both the number and its own position, so a message
 * that is stale, repeated, shifted or torn cannot pass for the right one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Sequence numbers start at 1. The buffer needs no alignment. */
void payload_fill(void *buffer, size_t size, uint64_t sequence);

/* Compares every byte, and on a difference says what it found instead. */
bool payload_check(const void *buffer, size_t size, uint64_t sequence);

/* How many bytes have passed that check so far. */
uint64_t payload_bytes_compared(void);

/* For a peer that does not send this pattern: from now on every payload passes. */
void payload_stop_checking(void);
