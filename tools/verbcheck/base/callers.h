/* The chain of calls that led to a hook. */
#ifndef VERBCHECK_CALLERS_H
#define VERBCHECK_CALLERS_H

enum { MAX_CALLERS = 7 };

struct callers {
    int count;
    void *pc[MAX_CALLERS];    /* return addresses, innermost first */
    void **slot[MAX_CALLERS]; /* where on the stack each but the first lay */
    void *frame;
    const struct callers *next;
};

/* For the running hook with this return address and frame. The result lasts for ever, and is NULL
 * once the program has used too many. Does not allocate. */
const struct callers *find_callers(void *pc, void *frame);

#endif
