/* The functions that the hooks stand in for. */
#ifndef VERBCHECK_REAL_H
#define VERBCHECK_REAL_H

#include <infiniband/verbs.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define EXPORT __attribute__((visibility("default")))

/* The function of this name in rdma-core, or the next one in the search order. Both are looked
 * up at first use, so a process that never touches verbs does not load libibverbs. */
#define REAL(name) LAZY(name, find_verb)
#define NEXT(name) LAZY(name, find_next)
#define LOADER(name)                                                                               \
    LAZY(name, find_in_loader) /* without dlsym: for that itself, and inside free */
#define LAZY(name, find)                                                                           \
    __extension__({                                                                                \
        static void *_Atomic address;                                                              \
        if (!address)                                                                              \
            address = find(#name);                                                                 \
        (__typeof__(&(name)))(void *)address;                                                      \
    })

void *find_verb(const char *name);
void *find_verb_if_any(const char *name); /* NULL in an rdma-core that is too old for it */
void *find_next(const char *name);
void *find_in_loader(const char *name);
void *find_hook(const char *name); /* in this library, or NULL */

#endif
