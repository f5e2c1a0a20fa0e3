/* Whether the checker may read a registered buffer. Its pages stay pinned after munmap, so the
 * device can read what would crash the checker. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

enum { START_BRK_FIELD = 47 }; /* of /proc/self/stat, as proc(5) counts */

/* UINTPTR_MAX if the kernel does not say. */
static uintptr_t find_heap_start(void)
{
    char line[2048];
    FILE *stat = fopen("/proc/self/stat", "re");
    const char *at = stat && fgets(line, sizeof line, stat) ? strrchr(line, ')') : NULL;

    if (stat)
        fclose(stat);
    for (int field = 2; at && field < START_BRK_FIELD; field++)
        at = strchr(at + 1, ' ');

    uintptr_t start = at ? strtoull(at, NULL, 10) : 0;
    return start ? start : UINTPTR_MAX;
}

/* Asking the kernel costs more than hashing a page. The heap spares us that: it shrinks only at
 * its end, and sbrk(0) makes no system call. */
bool is_mapped(char *bytes, size_t size)
{
    static uintptr_t heap_start;
    uintptr_t start = (uintptr_t)bytes;
    size_t offset = start & (getpagesize() - 1);

    if (!heap_start)
        heap_start = find_heap_start();
    if (start >= heap_start && start + size <= (uintptr_t)sbrk(0))
        return true;
    return msync(bytes - offset, offset + size, MS_ASYNC) == 0;
}
