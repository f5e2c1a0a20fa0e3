#define _GNU_SOURCE
#include "memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lesson.h"

static size_t ever_allocated; /* only for the advice on `ulimit -l` */

size_t whole_pages(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

/* The memory that this process holds now. What it has freed does not count. */
static size_t resident_pages(void)
{
    char text[128] = "", *second_number;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file)
        return 0;
    strtoull(fgets(text, sizeof text, file) ? text : "", &second_number, 10);
    fclose(file);
    return strtoull(second_number, NULL, 10);
}

void *memory_alloc(size_t bytes)
{
    /* Linux promises memory that it does not have, and kills the program that then
     * touches it. Pinned memory cannot be swapped out either, so look first. */
    size_t page = whole_pages(1), installed = (size_t)sysconf(_SC_PHYS_PAGES) * page;
    bytes = whole_pages(bytes);
    size_t total = resident_pages() * page + bytes;
    ever_allocated += bytes;
    void *memory = total <= installed / 4 * 3 ? aligned_alloc(page, bytes) : NULL;
    if (memory)
        return memset(memory, 0, bytes);
    fail("cannot allocate %zu MiB more for buffers on a machine with %zu MiB\n"
         "  Lower -s, or the number of buffers (-r, --depth).",
         bytes >> 20, installed >> 20);
    return NULL;
}

bool registration_failed(void)
{
    int error = errno;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if ((error == ENOMEM || error == EPERM) && limit.rlim_cur != RLIM_INFINITY)
        return fail("ibv_reg_mr failed: the buffers need up to %zu KiB of locked memory, and "
                    "`ulimit -l` is %llu KiB\n"
                    "  Raise the limit (`verbslab doctor` shows how), or lower -s, -r or --depth.",
                    ever_allocated >> 10, (unsigned long long)limit.rlim_cur >> 10);
    return fail("ibv_reg_mr failed: %s\n  Are the address and the access flags valid?" SEE_DOCS,
                strerror(error));
}

bool deregister(struct ibv_mr *mr)
{
    int error = mr ? ibv_dereg_mr(mr) : 0;
    return error == 0 || fail("ibv_dereg_mr failed: %s" SEE_DOCS, strerror(error));
}
