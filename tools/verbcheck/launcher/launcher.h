#ifndef VERBCHECK_LAUNCHER_H
#define VERBCHECK_LAUNCHER_H

#include "../base/settings.h"
#include "../base/util.h"

enum { WRONG_CALL = 2, CANNOT_RUN = 126, NOT_FOUND = 127 };

PRINTF(2, 3) _Noreturn void fail(int status, const char *format, ...);
void set(const char *variable, const char *value);

const char *find_program(const char *name);
void refuse_uncheckable(const char *path);

/* Forks, and returns only in the child. The parent ends with the verdict on the whole run. */
void supervise(const char *program, int error_exitcode);

#endif
