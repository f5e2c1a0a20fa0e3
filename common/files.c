#define _GNU_SOURCE
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "run.h"

static int file = -1; /* a process has an input or an output, never both */
static const char *given_name;
static char final_name[PATH_MAX], temporary_name[PATH_MAX + 32];

static bool cannot(const char *action)
{
    return fail("cannot %s %s: %s\n  %s", action, given_name, strerror(errno),
                errno == ENOSPC || errno == EDQUOT || errno == EFBIG
                    ? "Make room there, or choose another --output."
                    : "Check the name, and who may use it.");
}

bool input_open(const char *name)
{
    given_name = name;
    file = strcmp(name, "-") == 0 ? STDIN_FILENO : open(name, O_RDONLY | O_CLOEXEC);
    return file >= 0 || cannot("read");
}

ssize_t input_read(void *buffer, size_t size, int socket)
{
    for (;;) {
        struct pollfd watch[] = {{file, POLLIN, 0}, {socket, POLLIN, 0}};
        ssize_t got = poll(watch, 2, -1);
        if (watch[1].revents) {
            core_failed(&(struct vl_error){.code = ECONNRESET});
            return -1;
        }
        if (got > 0 && (got = read(file, buffer, size)) >= 0)
            return got;
        if (errno != EINTR && errno != EAGAIN) {
            cannot("read");
            return -1;
        }
    }
}

static void remove_temporary(void)
{
    if (temporary_name[0])
        unlink(temporary_name);
}

static void on_signal(int number)
{
    remove_temporary();
    signal(number, SIG_DFL);
    raise(number);
}

/* Beside the final file, because rename(2) is atomic only within one file system. */
static bool open_temporary(const struct stat *old)
{
    mode_t mask = umask(0);
    umask(mask);
    if (!realpath(given_name, final_name)) /* replace a link's target, not the link */
        snprintf(final_name, sizeof final_name, "%s", given_name);
    snprintf(temporary_name, sizeof temporary_name, "%s.partial-XXXXXX", final_name);
    if ((old && access(final_name, W_OK) != 0) || (file = mkostemp(temporary_name, O_CLOEXEC)) < 0)
        return cannot("write");
    atexit(remove_temporary);
    const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    for (int i = 0; i < 3; i++)
        if (signal(endings[i], on_signal) == SIG_IGN)
            signal(endings[i], SIG_IGN);
    fchmod(file, old ? old->st_mode & 0777 : 0666 & ~mask); /* some file systems have no modes */
    return true;
}

bool output_open(const char *name)
{
    if (!(given_name = name))
        return true;
    signal(SIGPIPE, SIG_IGN); /* let write(2) return the cause */
    signal(SIGXFSZ, SIG_IGN);
    if (strcmp(name, "-") == 0)
        return ((file = dup(STDOUT_FILENO)) >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0) ||
               cannot("write");
    struct stat old;
    if (stat(name, &old) != 0)
        return errno == ENOENT && *name ? open_temporary(NULL) : cannot("write");
    if (S_ISREG(old.st_mode))
        return open_temporary(&old);
    return (file = open(name, O_WRONLY | O_CLOEXEC)) >= 0 || cannot("write");
}

bool output_write(const void *bytes, size_t length)
{
    for (size_t done = 0; file >= 0 && done < length;) {
        ssize_t wrote = write(file, (const char *)bytes + done, length - done);
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){file, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            return cannot("write");
    }
    return true;
}

/* A full disk may show only now, when the data has to leave the page cache. */
bool output_commit(void)
{
    if (!temporary_name[0])
        return file < 0 || close(file) == 0 || cannot("write");
    if (fsync(file) != 0 || close(file) != 0 || rename(temporary_name, final_name) != 0)
        return cannot("write");
    temporary_name[0] = '\0';
    return true;
}
