/* Findings and the summary, on stderr. */
#ifndef VERBCHECK_REPORT_H
#define VERBCHECK_REPORT_H

#include "../model/model.h"

enum { PLACES_PER_RULE = 5 };

struct rule {
    const char *name, *catches, *lesson;
    bool disabled;
    struct tally {
        uint64_t count;
        int shown;
        struct origin shown_at[PLACES_PER_RULE];
    } tallies[2]; /* of warnings, and of errors */
};

/* Defines a rule, and enters it in the list that --list-rules and --disable go by. */
#define RULE(variable, its_name, what_it_catches, its_lesson)                                      \
    struct rule variable = {                                                                       \
        .name = (its_name), .catches = (what_it_catches), .lesson = (its_lesson)};                 \
    IN_TABLE(rules) static struct rule *const variable##_entry = &(variable)

/* A finding about the call being checked. `earlier` is the other call involved, or NULL. */
PRINTF(4, 5)
void report_error(struct rule *, const struct origin *earlier, const char *fix, const char *format,
                  ...);
PRINTF(4, 5)
void report_warning(struct rule *, const struct origin *earlier, const char *fix,
                    const char *format, ...);

void report_disable(const char *names);
void report_summary(unsigned unseen_peers);
uint64_t report_error_count(void);
void report_reset(void);

#endif
