/* What every hook needs: the real functions, the lock, and the place it was called from.
 *
 * One lock guards all of the checker's state. It is held across real calls that cannot block, so
 * the records change in the order the device saw, and is dropped around those that can. A thread
 * may take it again while it holds it. Every function that is not a hook expects it held. */
#ifndef VERBCHECK_HOOK_H
#define VERBCHECK_HOOK_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define EXPORT __attribute__((visibility("default")))

struct origin {
    const char *verb;
    void *pc;    /* the return address */
    void *outer; /* the one above it, if pc lies in an out-of-line wrapper from verbs.h */
};

/* The call being checked. Its verb is NULL in the checker's own thread. */
extern struct origin current_call;

/* Takes the lock. To be used in the hook itself, not in a function that the hook calls. */
#define ENTER(verb) enter(verb, __builtin_return_address(0), __builtin_frame_address(0))

void enter(const char *verb, void *pc, void *frame);
void enter_unprompted(void);
void leave(void); /* errno is again what it was at ENTER, or at the last keep_errno */
void keep_errno(void);
bool inside_checker(void);
void nap_unlocked(long microseconds);
const void *this_thread(void);

/* The function of this name in libibverbs, or the next one in the search order. Both are looked
 * up at first use, so a process that never touches verbs does not load libibverbs. */
#define REAL(name) LAZY(name, find_verb)
#define NEXT(name) LAZY(name, find_next)
#define LAZY(name, find)                                                                           \
    __extension__({                                                                                \
        static void *_Atomic address;                                                              \
        if (!address)                                                                              \
            address = find(#name);                                                                 \
        (__typeof__(&(name)))(void *)address;                                                      \
    })

void *find_verb(const char *name);
void *find_next(const char *name);

#endif
