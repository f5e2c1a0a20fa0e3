/* Finds the functions that the hooks stand in for. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "real.h"

static void *required(void *address, const char *name)
{
    if (!address) {
        fprintf(stderr, "verbcheck: cannot find %s; is rdma-core 32 or later installed?\n", name);
        abort();
    }
    return address;
}

/* RTLD_NEXT would miss a libibverbs that a plug-in brought in with RTLD_LOCAL. */
void *find_verb(const char *name)
{
    void *library = required(dlopen("libibverbs.so.1", RTLD_LAZY), "libibverbs.so.1");

    return required(dlsym(library, name), name);
}

void *find_next(const char *name)
{
    return required(dlsym(RTLD_NEXT, name), name);
}
