/* Unwinding the stack at each post would cost more than the post. So each chain is unwound once,
 * and kept with the stack slots that held its return addresses. A later call from the same place
 * and depth has the same chain if those slots hold the same values. */
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>
#include <unwind.h>

#include "callers.h"
#include "util.h"

enum { BUCKETS = 1021, LARGEST_FRAME = 1 << 16 };

static struct callers pool[4096];
static const struct callers *buckets[BUCKETS];
static size_t used;

struct walk {
    struct callers *chain;
    void **below; /* the top of the frame that was visited last */
};

/* A function keeps its return address in its own frame; where, depends on the architecture. */
__attribute__((no_sanitize("address"))) static void **find_slot(void **low, void **high, void *pc)
{
    if (high <= low || high - low > LARGEST_FRAME)
        return NULL;
    while (high-- > low)
        if (*high == pc)
            return high;
    return NULL;
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *argument)
{
    struct walk *walk = argument;
    struct callers *chain = walk->chain;
    void *pc = to_pointer(_Unwind_GetIP(context));
    void **top = to_pointer(_Unwind_GetCFA(context));

    if (walk->below) {
        chain->slot[chain->count] = pc ? find_slot(walk->below, top, pc) : NULL;
        if (!chain->slot[chain->count])
            return _URC_END_OF_STACK;
        chain->pc[chain->count++] = pc;
    }
    if (walk->below || pc == chain->pc[0])
        walk->below = top;
    return chain->count < MAX_CALLERS ? _URC_NO_REASON : _URC_END_OF_STACK;
}

__attribute__((no_sanitize("address"))) static bool is_on_stack(const struct callers *chain)
{
    for (int i = 1; i < chain->count; i++)
        if (*chain->slot[i] != chain->pc[i])
            return false;
    return true;
}

const struct callers *find_callers(void *pc, void *frame)
{
    const struct callers **bucket = &buckets[((uintptr_t)pc ^ (uintptr_t)frame) % BUCKETS];

    for (const struct callers *chain = *bucket; chain; chain = chain->next)
        if (chain->pc[0] == pc && chain->frame == frame && is_on_stack(chain))
            return chain;
    if (used == LENGTH(pool))
        return NULL;

    struct callers *chain = &pool[used++];
    *chain = (struct callers){.count = 1, .pc = {pc}, .frame = frame, .next = *bucket};
    _Unwind_Backtrace(visit, &(struct walk){chain, NULL});
    *bucket = chain;
    return chain;
}
