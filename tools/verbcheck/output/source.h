/* From return addresses to source lines. */
#ifndef VERBCHECK_SOURCE_H
#define VERBCHECK_SOURCE_H

#include "../base/call.h"
#include "../base/util.h"

enum { MAX_PLACES = 6 };

/* Innermost first, each as "file.c:12 (function)" or else "binary+0x1234". */
struct places {
    int count;
    char place[MAX_PLACES][400];
};

/* Whether the address lies in an out-of-line copy of a function from verbs.h. */
bool source_is_wrapper(void *return_address);

/* Whether the call came from a shared library, not from the program itself. */
bool source_is_library(const struct origin *origin);

/* Adds a call, if there is one, and its callers, without those inside rdma-core. */
void source_add_call(struct text *text, const char *label, const struct origin *origin,
                     struct places *places);

#endif
