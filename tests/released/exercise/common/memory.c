#define _GNU_SOURCE
#include "memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "errors.h"

static size_t allocated;

size_t whole_pages(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

void *memory_alloc(size_t bytes)
{
    size_t page = whole_pages(1), installed = (size_t)sysconf(_SC_PHYS_PAGES) * page;
    bytes = whole_pages(bytes);
    allocated += bytes;
    void *memory = allocated <= installed / 4 * 3 ? aligned_alloc(page, bytes) : NULL;
    if (memory)
        return memset(memory, 0, bytes);
    fail("cannot allocate %zu MiB of buffers on a machine with %zu MiB\n"
         "  Lower -s, or the number of buffers (-r, --depth).",
         allocated >> 20, installed >> 20);
    return NULL;
}

bool registration_failed(void)
{
    int error = errno;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if ((error == ENOMEM || error == EPERM) && limit.rlim_cur != RLIM_INFINITY)
        return fail("ibv_reg_mr failed: the buffers need %zu KiB of locked memory, and "
                    "`ulimit -l` is %llu KiB\n"
                    "  Raise the limit (`verbslab doctor` shows how), or lower -s, -r or --depth.",
                    allocated >> 10, (unsigned long long)limit.rlim_cur >> 10);
    return fail("ibv_reg_mr failed: %s\n  See docs/errors.md.", strerror(error));
}
