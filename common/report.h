/* The result of a run that succeeded, on stdout: as text, or as JSON with --json. */
#pragma once

#include "connection.h"

/* A number that only one lesson has. */
struct figure {
    const char *key;   /* in JSON */
    const char *label; /* in text */
    double value;
    const char *unit; /* NULL for a count */
};

/* Whether this side has put run.size bytes through payload_check() for each of c->done. */
bool compared_all(const struct connection *c);

/* `messages` is how many payloads move for each of run.iters. `figures` may be NULL,
 * or ends with an entry of zeros. False if the result could not be written. */
bool report(const struct connection *c, unsigned messages, const struct figure *figures);
