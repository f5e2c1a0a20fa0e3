/* serve_clients(): one thread that sleeps in poll(2), and never waits for any one client. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/param.h>

#include "run.h"

struct server {
    bool (*take)(struct vl_link *link, unsigned place, const struct ibv_wc *wc);
    struct vl_link links[MAX_AT_ONCE]; /* a place is free while its link has no QP */
    unsigned accepted, ended, failed;
};

static void end_client(struct server *s, struct vl_link *link, bool ok)
{
    struct vl_error error;
    s->failed += !((vl_close(link, &error) || core_failed(&error)) && ok);
    s->ended++;
}

/* Arm first and poll second, or a completion between the two would wake nobody. One CQ full
 * is all that can have come before the arming. After that, the others have their turn. */
static bool take_completions(struct server *s, unsigned place)
{
    struct vl_link *link = &s->links[place];
    struct vl_error error;
    vl_take_event(link->cq);
    int count = vl_arm(link->cq, &error) ? 1 : -1;
    for (int taken = 0; count > 0 && taken <= link->cq->cqe; taken++) {
        struct ibv_wc wc;
        if ((count = vl_poll(link->cq, &wc, 1, &error)) > 0 && !s->take(link, place, &wc))
            return false;
    }
    return count >= 0 || core_failed(&error);
}

static void attend(struct server *s, unsigned place, bool socket_readable)
{
    struct vl_link *link = &s->links[place];
    struct vl_error error;
    if (socket_readable)
        vl_hear(link);
    if (s->take && !take_completions(s, place))
        end_client(s, link, false);
    else if (link->peer_finished || link->peer_gone) /* either way, this does not block */
        end_client(s, link, vl_shutdown(link, &error) || core_failed(&error));
}

bool serve_clients(struct run *run, bool (*admit)(struct vl_link *link, unsigned place),
                   bool (*take)(struct vl_link *link, unsigned place, const struct ibv_wc *wc))
{
    struct server s = {.take = take};
    struct vl_error error;
    bool ok = true;
    unsigned places = MIN(run->options.clients, MAX_AT_ONCE); /* poll(2) counts against ulimit -n */
    while (ok && s.ended < run->options.clients) {
        /* Two descriptors for each client, and the listener's while there is room for one more. */
        struct pollfd watch[MAX_AT_ONCE + 1][2], *door = watch[places];
        unsigned vacant = places;
        for (unsigned place = 0; place < places; place++) {
            const struct vl_link *link = &s.links[place];
            watch[place][0] = (struct pollfd){link->qp ? link->socket : -1, POLLIN, 0};
            watch[place][1] = (struct pollfd){link->qp ? vl_fd(link->cq) : -1, POLLIN, 0};
            vacant = link->qp || vacant < place ? vacant : place;
        }
        bool room = vacant < places && s.accepted < run->options.clients;
        *door = (struct pollfd){room ? run->listener.fd : -1, POLLIN, 0};
        int ready = poll((struct pollfd *)watch, 2 * places + 1,
                         s.accepted == s.ended ? idle_timeout_ms(run) : VL_FOREVER);
        if (ready <= 0)
            ok = ready == 0 ? no_client_came() : errno == EINTR || call_failed("poll");
        for (unsigned place = 0; place < places; place++)
            if (s.links[place].qp && (watch[place][0].revents || watch[place][1].revents))
                attend(&s, place, watch[place][0].revents);
        if (door->revents && vl_accept(&run->listener, &s.links[vacant], 0, &error)) {
            s.accepted++;
            if (admit(&s.links[vacant], vacant))
                attend(&s, vacant, false);
            else
                end_client(&s, &s.links[vacant], false);
        } else if (door->revents) { /* ETIMEDOUT: a caller's request is not whole yet */
            ok = error.code == ETIMEDOUT || error.code == EINTR || core_failed(&error);
        }
    }
    for (unsigned place = 0; place < places; place++)
        if (s.links[place].qp)
            end_client(&s, &s.links[place], false);
    return ok && (s.failed == 0 || clients_failed(run, s.failed));
}
