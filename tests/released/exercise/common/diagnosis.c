#include "diagnosis.h"

#include <inttypes.h>

#include "deadline.h"

static const char *event_cause(const struct connection *c, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return "The CQ overflowed, and completions were lost. Is it as large as both queues?";
    case IBV_EVENT_QP_ACCESS_ERR:
        return "The peer reached for memory that its key does not allow.";
    case IBV_EVENT_QP_REQ_ERR:
        return "The peer sent a request that this QP does not allow.";
    case IBV_EVENT_QP_FATAL:
        return "The QP failed outside any request. On iWARP: did the peer end the connection?";
    case IBV_EVENT_DEVICE_FATAL:
        return "The device failed. `dmesg` may say why.";
    case IBV_EVENT_PORT_ERR:
        return event->element.port_num == c->device.port ? "The link went down." : NULL;
    default:
        return NULL;
    }
}

bool async_events_harmless(struct connection *c)
{
    const char *reported = NULL;
    struct ibv_async_event event;
    while (ibv_get_async_event(c->device.context, &event) == 0) {
        const char *cause = event_cause(c, &event);
        if (cause && cause != reported) {
            fail("asynchronous event: %s\n  %s See docs/errors.md.",
                 ibv_event_type_str(event.event_type), cause);
            reported = cause;
        }
        ibv_ack_async_event(&event);
    }
    return !reported;
}

bool explain_from_events(struct connection *c)
{
    async_events_harmless(c);
    return false;
}

static const char *status_cause(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return "The peer had no receive posted. Is it reposting each one that completes?";
    case IBV_WC_RETRY_EXC_ERR:
        return "We gave up waiting for the peer to answer. Is its QP alive, and the link up?";
    case IBV_WC_REM_ACCESS_ERR:
        return "The peer refused the rkey, the range or the kind of access.";
    case IBV_WC_REM_INV_REQ_ERR:
        return "The peer refused the request: too long for its receive, or one READ too many?";
    case IBV_WC_REM_OP_ERR:
        return "The peer could not carry it out. Is its receive buffer large enough?";
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
        return "The request cannot be carried out. Was more sent than the receive holds? "
               "Is the lkey right?";
    case IBV_WC_LOC_PROT_ERR:
        return "The buffer lies outside the region of its lkey, or that region is not writable.";
    case IBV_WC_WR_FLUSH_ERR:
        return "The QP was already in the error state. Look for an earlier error, on either side.";
    default:
        return "The QP is now in the error state.";
    }
}

bool explain_failed_completion(struct connection *c, const struct ibv_wc *wc)
{
    if (wc->status == IBV_WC_WR_FLUSH_ERR)
        explain_from_events(c);
    fail("%s #%" PRIu64 " failed: %s (status %d)\n  %s See docs/errors.md.", wr_name(wc->wr_id),
         wr_number(wc->wr_id), ibv_wc_status_str(wc->status), wc->status, status_cause(wc->status));
    if (wc->vendor_err)
        note("the device adds vendor error %#x", wc->vendor_err);
    explain_from_events(c);
    peer_listen(&c->peer);
    if (peer_lost(&c->peer))
        peer_report(&c->peer, "that completion");
    return false;
}

static bool explain_peer_failure(struct connection *c, const char *waiting_for)
{
    for (int pauses = 0; pauses < 200 && ledger_expects_send(&c->ledger) && !interrupted();) {
        struct ibv_wc wc;
        if (ibv_poll_cq(c->cq, 1, &wc) != 1) {
            pause_for(MILLISECOND);
            pauses++;
        } else if (!ledger_retire(&c->ledger, &wc)) {
            break;
        } else if (wc.status != IBV_WC_SUCCESS) {
            return explain_failed_completion(c, &wc);
        }
    }
    return peer_report(&c->peer, waiting_for);
}

bool explain_silence(struct connection *c, const char *waiting_for)
{
    struct ibv_wc wc;
    if (!interrupted() && ibv_poll_cq(c->cq, 1, &wc) == 1 && ledger_retire(&c->ledger, &wc)) {
        if (wc.status != IBV_WC_SUCCESS)
            return explain_failed_completion(c, &wc);
        if (!wait_until(&(struct pollfd){c->channel->fd, POLLIN, 0}, 1, now() + SECOND / 4))
            return fail("lost wakeup: slept while %s #%" PRIu64 " lay completed in the CQ\n"
                        "  Was the CQ armed, and polled again after that? See docs/errors.md.",
                        wr_name(wc.wr_id), wr_number(wc.wr_id));
    }
    if (peer_lost(&c->peer) && !interrupted())
        return explain_peer_failure(c, waiting_for);
    return gave_up(c->options.timeout, waiting_for);
}
