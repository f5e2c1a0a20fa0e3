/* The catalogue of rules, shared by the launcher and the library. */
#ifndef VERBCHECK_RULES_H
#define VERBCHECK_RULES_H

#include <stdint.h>

enum rule {
    BUFFER_CHANGED,
    BUFFER_OVERLAP,
    SQ_OVERFLOW,
    RQ_OVERFLOW,
    NEVER_SIGNALED,
    CQ_OVERRUN,
    RECV_STARVED,
    READ_DEPTH,
    BAD_LOCAL_BUFFER,
    BAD_REMOTE_BUFFER,
    WR_ID_AMBIGUOUS,
    BAD_ADDRESS,
    MTU_MISMATCH,
    WRONG_STATE,
    LIMIT_EXCEEDED,
    STILL_IN_USE,
    EVENT_UNACKED,
    MISSED_WAKEUP,
    RULE_COUNT
};

struct rule_text {
    const char *name;
    const char *catches;
    const char *fix;
    const char *lesson;
};

extern const struct rule_text rules[RULE_COUNT];

/* Sets the bit of each rule in a comma-separated list. Returns NULL, or the first unknown name. */
const char *rules_parse(const char *list, uint32_t *mask);

#endif
