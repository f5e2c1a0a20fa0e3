/* A program that loads rdma-core with dlopen asks that library for each function, and so would
 * pass the hooks by.
 *
 * What RTLD_NEXT and RTLD_DEFAULT find depends on who asks, which the loader tells from the return
 * address. So the real calls must be tail calls, and build.mk always optimises this file. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "../base/real.h"

/* The hook for `name`, if what the program would get is the function that the hook calls. */
__attribute__((noinline)) static void *hook_for(void *handle, const char *name, const char *version)
{
    Dl_info info;

    if (handle == RTLD_NEXT || (strncmp(name, "ibv_", 4) != 0 && strncmp(name, "rdma_", 5) != 0 &&
                                strncmp(name, "_ibv_", 5) != 0))
        return NULL;

    void *hook = find_hook(name);
    void *found = version ? LOADER(dlvsym)(handle, name, version) : LOADER(dlsym)(handle, name);
    if (!hook || !found || !dladdr(found, &info) ||
        !(strstr(info.dli_fname, "libibverbs.so") || strstr(info.dli_fname, "librdmacm.so")))
        return NULL;
    return found == find_verb_if_any(name) ? hook : NULL;
}

EXPORT void *dlsym(void *handle, const char *name)
{
    void *hook = hook_for(handle, name, NULL);

    return hook ? hook : LOADER(dlsym)(handle, name);
}

EXPORT void *dlvsym(void *handle, const char *name, const char *version)
{
    void *hook = hook_for(handle, name, version);

    return hook ? hook : LOADER(dlvsym)(handle, name, version);
}
