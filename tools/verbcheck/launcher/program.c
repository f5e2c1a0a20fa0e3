/* Finds the program, and refuses one that cannot be checked. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher.h"

const char *find_program(const char *name)
{
    static char path[PATH_MAX];
    const char *folder = getenv("PATH");
    struct stat status;

    if (strchr(name, '/'))
        return name;
    for (folder = folder ? folder : "/usr/bin:/bin";; folder++) {
        int length = (int)strcspn(folder, ":");

        snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "./", name);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
            return path;
        folder += length;
        if (!*folder)
            fail(NOT_FOUND, "%s is not on PATH; for a program in this folder write ./%s", name,
                 name);
    }
}

static bool is_static(int fd)
{
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;

    if (read(fd, &header, sizeof header) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof segment)
        return false;
    for (unsigned i = 0; i < header.e_phnum; i++) {
        off_t offset = (off_t)(header.e_phoff + i * sizeof segment);

        if (pread(fd, &segment, sizeof segment, offset) != sizeof segment ||
            segment.p_type == PT_INTERP)
            return false;
    }
    return true;
}

/* The loader would ignore the preload, and the run would look clean. */
void refuse_uncheckable(const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_NONBLOCK);

    if (fd < 0)
        return;
    if (is_static(fd))
        fail(CANNOT_RUN, "%s is statically linked and cannot be checked; link it without -static",
             path);
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        (((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
         ((status.st_mode & S_ISGID) && status.st_gid != getgid())))
        fail(CANNOT_RUN, "%s is set-uid or set-gid and cannot be checked; run a plain copy", path);
    close(fd);
}
