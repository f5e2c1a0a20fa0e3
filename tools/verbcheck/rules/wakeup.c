/* Sleeping on a completion channel that no completion will wake. */
#define _GNU_SOURCE
#include <poll.h>

#include "rules.h"

RULE(MISSED_WAKEUP, "missed-wakeup", "sleeping on a CQ not armed, or not polled after arming",
     "pingpong");

static bool event_is_waiting(const struct handle_record *channel)
{
    return NEXT(poll)(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, 0) != 0;
}

/* A CQ that another thread used last is that thread's to arm or to poll. */
void check_sleep(const struct handle_record *channel)
{
    const struct cq *unarmed = NULL, *unpolled = NULL;
    bool any_armed = false;

    MAP_EACH (cq, cq, &cqs) {
        if (!cq->ibv->channel || cq->ibv->channel->fd != channel->fd)
            continue;
        any_armed |= cq->armed;
        if (cq->last_thread != this_thread() || !cq_expects_completions(cq))
            continue;
        if (!cq->armed)
            unarmed = cq;
        else if (cq->unpolled_since_arming)
            unpolled = cq;
    }
    if (unpolled && !event_is_waiting(channel))
        report_error(&MISSED_WAKEUP, &unpolled->armed_at,
                     "poll once more between ibv_req_notify_cq and the sleep",
                     "sleeping on CQ %u with no poll since it was armed: a completion that came "
                     "just before the arming raises no event",
                     unpolled->id);
    else if (unarmed && !any_armed && !event_is_waiting(channel))
        report_error(
            &MISSED_WAKEUP, unarmed->events ? &unarmed->armed_at : &unarmed->origin,
            "call ibv_req_notify_cq before each sleep, then poll once more",
            "sleeping on CQ %u, which %s, so no completion will end the sleep", unarmed->id,
            unarmed->events ? "was not armed again after its last event" : "has never been armed");
}
