/* Messages for the user. They go to stderr, behind the program's name.
 *
 * Throughout common/, a function that returns false (or NULL, or -1) has already
 * said why. Its caller only has to pass the failure up. */
#pragma once

#include <stdbool.h>

/* Ends a message, where the program is built beside the manual. */
#ifndef SEE_DOCS
#define SEE_DOCS ""
#endif

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

/* Prints an error and returns false, so that `return fail(...)` does both.
 * The first line names what failed. Further lines say what to try. */
bool fail(const char *format, ...) PRINTF_LIKE;

/* The first line of the first error, to tell the peer. Empty if there was none. */
const char *first_failure(void);

void note(const char *format, ...) PRINTF_LIKE;

/* A note that only -v shows. */
void detail(const char *format, ...) PRINTF_LIKE;
void show_details(bool wanted);

/* On a terminal, a line that the next message replaces. Elsewhere, nothing. */
void status_line(const char *format, ...) PRINTF_LIKE;
void clear_status_line(void);
