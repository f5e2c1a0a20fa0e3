#include "completions.h"

#include "deadline.h"
#include "waiting.h"

bool completion_check(struct connection *c, const struct ibv_wc *wc)
{
    return ledger_retire(&c->ledger, wc) &&
           (wc->status == IBV_WC_SUCCESS ||
            request_failed(c, wc, wr_name(wc->wr_id), wr_number(wc->wr_id)));
}

static int check_each(struct connection *c, const struct ibv_wc *wc, int count)
{
    for (int i = 0; i < count; i++)
        if (!completion_check(c, &wc[i]))
            return -1;
    return count;
}

int completions_wait(struct connection *c, struct ibv_wc *wc, int max, const char *waiting_for)
{
    return check_each(c, wc, connection_wait(c, wc, max, waiting_for));
}

int completions_poll(struct connection *c, struct ibv_wc *wc, int max)
{
    struct vl_error error;
    int count = vl_poll(c->cq, wc, max, &error);
    if (count < 0)
        fail("%s" SEE_DOCS, error.text);
    if (count > 0)
        heartbeat(c);
    return count_completions(c, wc, count) ? check_each(c, wc, count) : -1;
}

bool completions_arm(struct connection *c)
{
    struct vl_error error;
    pause_for(c->options.arm_delay);
    return vl_arm(c->cq, &error) || fail("%s" SEE_DOCS, error.text);
}

bool completions_sleep(struct connection *c, const char *waiting_for)
{
    return connection_sleep(c, waiting_for);
}
