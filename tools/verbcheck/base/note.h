#ifndef VERBCHECK_NOTE_H
#define VERBCHECK_NOTE_H

#include "util.h"

/* Says on stderr what the checker cannot follow, once for each format string. */
PRINTF(1, 2) void note_once(const char *format, ...);

#endif
