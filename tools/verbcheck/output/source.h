/* From return addresses to source lines. */
#ifndef VERBCHECK_SOURCE_H
#define VERBCHECK_SOURCE_H

#include "../base/call.h"

enum { MAX_PLACES = 6 };

/* Innermost first, each as "file.c:12 (function)" or else "binary+0x1234". */
struct places {
    int count;
    char place[MAX_PLACES][400];
};

/* Whether the address lies in an out-of-line copy of a function from verbs.h. */
bool source_is_wrapper(void *return_address);

/* A call and its callers, without those inside rdma-core. */
void source_of(const struct origin *origin, struct places *places);

#endif
