/* The life of the checked process: start, fork and exit, and the checker's own thread, which
 * does what cannot wait for the program's next call. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hooks.h"

enum { TICK_US = 250000, STRICT_TICK_US = 10000 };

_Atomic bool verbs_in_use;

static bool watching, loaded;

static void *watch(void *unused)
{
    long period = settings.strict ? STRICT_TICK_US : TICK_US;

    enter_unprompted();
    for (long waited = period;; waited += period) {
        nap_unlocked(period);
        strict_tick();
        if (waited >= TICK_US) {
            waited = 0;
            publish_receive_bounds();
            NOTIFY(tick, );
            trace_flush();
        }
    }
    return unused;
}

void process_start_watch(void)
{
    sigset_t all, old;
    pthread_t thread;

    if (watching)
        return;
    /* The program's signals must keep going to the program's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int error = pthread_create(&thread, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (error) {
        note_once("cannot start a thread (%s): --strict and the search for stalled SENDs are off",
                  strerror(error));
        settings.strict = false;
        return;
    }
    pthread_detach(thread);
    watching = true;
}

/* The child keeps the records, which the hooks in inherited objects need, and nothing else. */
static void after_fork_in_child(void)
{
    MAP_EACH (qp, qp, &qps)
        wr_list_clear(&qp->held);
    share_stop(false);
    trace_abandon();
    report_reset();
    verbs_in_use = watching = false;
    leave();
}

/* Another library's constructor may open a device before this one has run. */
__attribute__((constructor)) static void load(void)
{
    if (loaded)
        return;
    loaded = true;
    settings_load();
    report_disable(settings.disabled);
    pthread_atfork(enter_unprompted, leave, after_fork_in_child);
}

void process_uses_verbs(void)
{
    if (verbs_in_use)
        return;
    load();
    verbs_in_use = true;
    trace_open();
    if (settings.strict || settings.trace)
        process_start_watch();
}

__attribute__((destructor)) static void finish(void)
{
    enter_unprompted();
    if (verbs_in_use) {
        strict_release_all();
        share_stop(true);
        report_summary(peer_unseen_count());
    } else if (getpid() == settings.launched) {
        note_once("%s itself opened no RDMA device, so nothing in it was checked",
                  program_invocation_short_name);
    }

    bool override = settings.error_exitcode && report_error_count();
    leave();
    if (override) {
        fflush(NULL);
        _exit(settings.error_exitcode);
    }
}
