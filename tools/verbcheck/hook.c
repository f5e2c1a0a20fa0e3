#define _GNU_SOURCE
#include "hook.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* No wrapper in verbs.h has a larger frame, and every stack has this much above a hook. */
#ifdef __aarch64__
/* There a frame's record lies below its locals, so the hook's own are in between. */
#define WRAPPER_FRAME_BYTES 512
#else
#define WRAPPER_FRAME_BYTES 256
#endif

struct origin current_call;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct {
    int depth;
    int saved_errno;
    int *errno_address; /* `errno` is a call into libc, and a spinning program pays for each */
    int cancel_state;
} thread __attribute__((tls_model("initial-exec")));

/* Without optimisation ibv_post_send and its kin are real functions, and the line that matters
 * is one frame further up. Unwinding at each post would be slow, but unoptimised code keeps a
 * frame pointer. The result is used only once debug information shows that this is the case. */
__attribute__((no_sanitize("address"))) static void *return_address_above(void *frame)
{
#if defined(__x86_64__) || defined(__aarch64__)
    void **above = *(void ***)frame;
    uintptr_t distance = (uintptr_t)above - (uintptr_t)frame;

    if (distance > 0 && distance < WRAPPER_FRAME_BYTES && distance % sizeof(void *) == 0)
        return above[1];
#endif
    (void)frame;
    return NULL;
}

/* A thread cancelled in the middle of a report would take the lock with it. */
static inline void take_lock(void)
{
    if (!thread.errno_address)
        thread.errno_address = &errno;
    thread.saved_errno = *thread.errno_address;
    if (thread.depth++ == 0) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &thread.cancel_state);
        pthread_mutex_lock(&lock);
    }
}

void enter_unprompted(void)
{
    take_lock();
    current_call = (struct origin){0};
}

void enter(const char *verb, void *pc, void *frame)
{
    take_lock();
    current_call = (struct origin){verb, pc, return_address_above(frame)};
}

void leave(void)
{
    if (thread.depth == 1) {
        pthread_mutex_unlock(&lock);
        pthread_setcancelstate(thread.cancel_state, NULL);
    }
    thread.depth--;
    *thread.errno_address = thread.saved_errno;
}

void keep_errno(void)
{
    thread.saved_errno = errno;
}

bool inside_checker(void)
{
    return thread.depth > 0;
}

void nap_unlocked(long microseconds)
{
    struct origin call = current_call;

    if (thread.depth == 1)
        pthread_mutex_unlock(&lock);
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
    if (thread.depth == 1)
        pthread_mutex_lock(&lock);
    current_call = call;
}

const void *this_thread(void)
{
    return &thread;
}

static void *required(void *address, const char *name)
{
    if (!address) {
        fprintf(stderr, "verbcheck: cannot find %s; is rdma-core 32 or later installed?\n", name);
        abort();
    }
    return address;
}

/* RTLD_NEXT would miss a libibverbs that a plug-in brought in with RTLD_LOCAL. */
void *find_verb(const char *name)
{
    void *library = required(dlopen("libibverbs.so.1", RTLD_LAZY), "libibverbs.so.1");

    return required(dlsym(library, name), name);
}

void *find_next(const char *name)
{
    return required(dlsym(RTLD_NEXT, name), name);
}
