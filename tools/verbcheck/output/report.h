/* Findings, notes and the summary, all on stderr. */
#ifndef VERBCHECK_REPORT_H
#define VERBCHECK_REPORT_H

#include <inttypes.h>

#include "../base/call.h"
#include "../rules/rules.h"
#include "../base/util.h"

/* A finding about the call being checked. `earlier` is the other call involved, or NULL. */
PRINTF(3, 4) void report_error(enum rule, const struct origin *earlier, const char *format, ...);
PRINTF(3, 4) void report_warning(enum rule, const struct origin *earlier, const char *format, ...);

/* Says what the checker cannot follow, once for each format string. */
PRINTF(1, 2) void note_once(const char *format, ...);

bool rule_enabled(enum rule rule);
void report_summary(unsigned unseen_peers);
uint64_t report_error_count(void);
void report_reset(void);

#endif
