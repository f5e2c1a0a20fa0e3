/* Keeps the checker loaded in a program that is started with a fresh environment, as by `env -i`.
 * These calls may follow vfork, so nothing here allocates. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hooks.h"

static char *ours[16]; /* the launcher's variables, as NAME=VALUE */
static size_t our_count;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

__attribute__((constructor)) static void remember_variables(void)
{
    for (char **each = environ; getenv(ENV_LAUNCHED) && *each && our_count < LENGTH(ours); each++)
        if (starts_with(*each, "VERBCHECK_") || starts_with(*each, "LD_PRELOAD=") ||
            starts_with(*each, "ASAN_OPTIONS="))
            if ((ours[our_count] = strdup(*each)))
                our_count++;
}

static size_t length_of(char *const *list)
{
    size_t count = 0;

    while (list && list[count])
        count++;
    return count;
}

static bool defines(char *const *list, const char *variable)
{
    for (; list && *list; list++)
        if (strncmp(*list, variable, strcspn(variable, "=") + 1) == 0)
            return true;
    return false;
}

/* An environment that kept ENV_LAUNCHED was inherited, so what it lacks was unset on purpose. */
static char *const *with_ours(char *const *given, char **room)
{
    size_t count = 0;

    if (defines(given, ENV_LAUNCHED "="))
        return given;
    for (; given && given[count]; count++)
        room[count] = given[count];
    for (size_t i = 0; i < our_count; i++)
        if (!defines(given, ours[i]))
            room[count++] = ours[i];
    room[count] = NULL;
    return room;
}

#define PASS_ON(name, given, ...)                                                                  \
    char *room[length_of(given) + LENGTH(ours) + 1];                                               \
    return NEXT(name)(__VA_ARGS__, with_ours(given, room))

EXPORT int execve(const char *path, char *const argv[], char *const envp[])
{
    PASS_ON(execve, envp, path, argv);
}

EXPORT int execv(const char *path, char *const argv[])
{
    PASS_ON(execve, environ, path, argv);
}

EXPORT int execvpe(const char *file, char *const argv[], char *const envp[])
{
    PASS_ON(execvpe, envp, file, argv);
}

EXPORT int execvp(const char *file, char *const argv[])
{
    PASS_ON(execvpe, environ, file, argv);
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *file_actions,
                       const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    PASS_ON(posix_spawn, envp, pid, path, file_actions, attrp, argv);
}

EXPORT int posix_spawnp(pid_t *pid, const char *file,
                        const posix_spawn_file_actions_t *file_actions,
                        const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    PASS_ON(posix_spawnp, envp, pid, file, file_actions, attrp, argv);
}
