/* Waiting for completions: spin for a moment, then sleep. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <time.h>

#include "vl_parts.h"

enum { POLLS_PER_YIELD = 128 };

int64_t vl_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

/* Never waits. Only the first `count` entries are written; the rest keep what they held. */
int vl_poll(struct ibv_cq *cq, struct ibv_wc *wc, int max, struct vl_error *error)
{
    int count = ibv_poll_cq(cq, max, wc);
    if (count < 0)
        vl_fail_with(error, "ibv_poll_cq", EIO, "the CQ is broken\n  Did it overflow?");
    return count < 0 ? -1 : count;
}

/* A poll only reads memory, so spinning sees a completion soonest. But it keeps the core from
 * whoever is to cause that completion: the peer, if it shares our core, or a software device.
 * So yield now and then. With nobody else waiting for the core, the yield returns at once. */
static int spin(struct ibv_cq *cq, struct ibv_wc *wc, int max, int spin_us, struct vl_error *error)
{
    for (int64_t end = 0; spin_us > 0; sched_yield()) {
        for (int i = 0; i < POLLS_PER_YIELD; i++) {
            int count = vl_poll(cq, wc, max, error);
            if (count != 0)
                return count;
        }
        if (end == 0) /* most waits are over before we need the clock at all */
            end = vl_now() + spin_us;
        else if (vl_now() >= end)
            break;
    }
    return 0;
}

/* Asks for one event, at the next completion. The 0 means any, not only solicited ones. */
bool vl_arm(struct ibv_cq *cq, struct vl_error *error)
{
    int code = ibv_req_notify_cq(cq, 0);
    return code == 0 || vl_fail(error, "ibv_req_notify_cq", code);
}

int vl_fd(const struct ibv_cq *cq)
{
    return cq->channel->fd;
}

bool vl_take_event(struct ibv_cq *cq)
{
    void *unused;
    if (ibv_get_cq_event(cq->channel, &cq, &unused) != 0)
        return false;
    ibv_ack_cq_events(cq, 1); /* ibv_destroy_cq() blocks until every event is acknowledged */
    return true;
}

int vl_sleep(struct ibv_cq *cq, int other_fd, int timeout_ms, struct vl_error *error)
{
    struct pollfd watch[] = {{vl_fd(cq), POLLIN, 0}, {other_fd, POLLIN, 0}};
    int ready = poll(watch, 2, timeout_ms);
    if (ready == 0)
        vl_fail_with(error, "vl_wait", ETIMEDOUT, "no completion came in time");
    else if (ready < 0)
        vl_fail(error, "poll", errno);
    else if (!watch[0].revents)
        return 0;
    else if (vl_take_event(cq))
        return 1;
    else
        vl_fail(error, "ibv_get_cq_event", errno);
    return -1;
}

int vl_wait_cq(struct ibv_cq *cq, struct ibv_wc *wc, int max, int spin_us, int other_fd,
               int timeout_ms, struct vl_error *error)
{
    int count = vl_poll(cq, wc, max, error);
    if (count == 0)
        count = spin(cq, wc, max, spin_us, error);
    for (int64_t start = count == 0 ? vl_now() : 0; count == 0;) {
        /* Arm, poll once more, and only then sleep. A completion that came between the last
         * poll and the arming raises no event, and we would sleep right beside it. */
        if (!vl_arm(cq, error))
            return -1;
        if ((count = vl_poll(cq, wc, max, error)) != 0)
            break;
        int woken = vl_sleep(cq, other_fd, vl_time_left(start, timeout_ms), error);
        if (woken <= 0)
            return woken;
        /* This can find nothing: the event may be for a completion that we took earlier. */
        count = vl_poll(cq, wc, max, error);
    }
    return count;
}

/* An idle QP never learns that its peer has gone. The socket does, so watch that too. */
int vl_wait(struct vl_link *link, struct ibv_wc *wc, int max, int timeout_ms,
            struct vl_error *error)
{
    while (!link->peer_gone && link->peer_finished == link->finish_reported) {
        int count =
            vl_wait_cq(link->cq, wc, max, link->config.spin_us, link->socket, timeout_ms, error);
        if (count != 0)
            return count;
        vl_hear(link);
    }
    /* What the peer sent before it left comes first. */
    int count = vl_poll(link->cq, wc, max, error);
    if (count == 0 && link->peer_finished == link->finish_reported) {
        vl_fail_with(error, "vl_wait", ECONNRESET, "the peer has gone");
        return -1;
    }
    link->finish_reported |= count == 0;
    return count;
}

/* The channel is what a sleeper waits on: the CQ's events arrive there. */
struct ibv_cq *vl_cq_create(const struct vl_device *device, uint32_t entries,
                            struct vl_error *error)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(device->context);
    if (!channel) {
        vl_fail(error, "ibv_create_comp_channel", errno);
        return NULL;
    }
    fcntl(channel->fd, F_SETFL, O_NONBLOCK); /* we sleep in poll(2), which has a timeout */
    struct ibv_cq *cq = ibv_create_cq(device->context, (int)entries, NULL, channel, 0);
    if (!cq) {
        vl_fail_with(error, "ibv_create_cq", errno,
                     "%s, for %u entries\n"
                     "  %s allows up to %d. Ask for fewer, or raise `ulimit -l`.",
                     strerror(errno), entries, device->name, device->limits.max_cqe);
        ibv_destroy_comp_channel(channel);
    }
    return cq;
}

bool vl_cq_destroy(struct ibv_cq *cq, struct vl_error *error)
{
    if (!cq)
        return true;
    struct ibv_comp_channel *channel = cq->channel;
    int code = ibv_destroy_cq(cq);
    if (code != 0)
        return vl_fail(error, "ibv_destroy_cq", code);
    code = ibv_destroy_comp_channel(channel);
    return code == 0 || vl_fail(error, "ibv_destroy_comp_channel", code);
}
