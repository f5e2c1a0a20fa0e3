/* Completion events. A CQ wakes a sleeper only for a completion that arrives while it is armed.
 * Here it counts as armed until the program takes its event, since until then a sleep ends. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>

#include "../hooks/hooks.h"

static bool expects_completions(const struct cq *cq)
{
    return cq->owed_sends || (cq->connected && (cq->owed_receives || cq->has_srq));
}

static void rely_on(struct cq *cq)
{
    cq->relied_on = true;
    cq->relied_since = last_request_id;
}

int hook_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
    ENTER("ibv_req_notify_cq");
    const struct device *device = record_of(&devices, ibv->context);
    struct cq *cq = record_of(&cqs, ibv);
    int result = device->real.req_notify_cq(ibv, solicited_only);

    keep_errno();
    if (cq && result == 0) {
        /* Programs often arm once during set-up, before they let the peer send. */
        if (!cq->armed)
            cq->unpolled_since_arming = cq->polled ? expects_completions(cq) : cq->owed_sends > 0;
        cq->armed_twice = cq->armed; /* the first arming may have fired already */
        cq->armed = true;
        cq->solicited_only = solicited_only;
        rely_on(cq);
        cq->armed_at = current_call;
        cq->last_thread = this_thread();
    }
    leave();
    return result;
}

void wakeup_polled(struct cq *cq, bool emptied)
{
    cq->polled = true;
    cq->unpolled_since_arming = false;
    cq->last_thread = this_thread();
    if (emptied && !cq->armed)
        cq->relied_on = false;
}

/* A request posted after the arming has used it up, whether or not the program takes the event. */
void wakeup_completed(struct cq *cq, const struct request *request)
{
    if (request->id > cq->relied_since && !(cq->armed && cq->solicited_only))
        cq->relied_on = false;
}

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
        if (cq->last_thread != this_thread() || !expects_completions(cq))
            continue;
        if (!cq->armed)
            unarmed = cq;
        else if (cq->unpolled_since_arming)
            unpolled = cq;
    }
    if (unpolled && !event_is_waiting(channel))
        report_error(MISSED_WAKEUP, &unpolled->armed_at,
                     "sleeping on CQ %u with no poll since it was armed: a completion that came "
                     "just before the arming raises no event",
                     unpolled->id);
    else if (unarmed && !any_armed && !event_is_waiting(channel))
        report_error(
            MISSED_WAKEUP, unarmed->events ? &unarmed->armed_at : &unarmed->origin,
            "sleeping on CQ %u, which %s, so no completion will end the sleep", unarmed->id,
            unarmed->events ? "was not armed again after its last event" : "has never been armed");
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ibv,
                            void **cq_context)
{
    ENTER("ibv_get_cq_event");
    const struct handle_record *record = record_of(&channels, channel);

    if (record && !(fcntl(channel->fd, F_GETFL) & O_NONBLOCK))
        check_sleep(record);
    strict_release_all();
    leave();

    int result = REAL(ibv_get_cq_event)(channel, ibv, cq_context);
    if (result != 0)
        return result;

    ENTER("ibv_get_cq_event");
    struct cq *cq = record_of(&cqs, *ibv);
    if (cq) {
        cq->events++;
        rely_on(cq);
        cq->armed = cq->armed_twice;
        cq->armed_twice = cq->unpolled_since_arming = false;
    }
    leave();
    return 0;
}
