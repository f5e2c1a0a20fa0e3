#include "rules.h"

#include <string.h>

const struct rule_text rules[RULE_COUNT] = {
    [BUFFER_CHANGED] = {"buffer-changed", "a source buffer changed before its completion",
                        "leave the buffer alone until a completion covers the request, or send "
                        "it inline",
                        "write_notify"},
    [BUFFER_OVERLAP] = {"buffer-overlap", "two outstanding requests write the same bytes",
                        "give each outstanding receive, READ and atomic its own bytes",
                        "read_loop"},
    [SQ_OVERFLOW] = {"sq-overflow", "more sends outstanding than the queue holds",
                     "count outstanding requests, and poll a completion before posting past "
                     "max_send_wr",
                     "read_loop"},
    [RQ_OVERFLOW] = {"rq-overflow", "more receives outstanding than the queue holds",
                     "fill the queue once, then post one receive for each that completes",
                     "pingpong"},
    [NEVER_SIGNALED] = {"never-signaled", "a send queue full of unsignaled requests",
                        "set IBV_SEND_SIGNALED at least once in every max_send_wr requests, and "
                        "poll for it",
                        "write_notify"},
    [CQ_OVERRUN] = {"cq-overrun", "more completions owed than the CQ holds",
                    "size the CQ for all the queues that feed it, or poll before posting more",
                    "write_notify"},
    [RECV_STARVED] = {"recv-starved", "a SEND that finds no receive",
                      "have the peer post the receive before it does whatever lets this side send",
                      "pingpong"},
    [READ_DEPTH] = {"read-depth", "a READ or atomic with a depth of zero, or above the peer's",
                    "exchange the depths, and keep max_rd_atomic between 1 and the peer's "
                    "max_dest_rd_atomic",
                    "read_loop"},
    [BAD_LOCAL_BUFFER] = {"bad-local-buffer", "wrong lkey, range, access or protection domain",
                          "use the lkey of a live region that holds the whole buffer, in the "
                          "queue's PD, with IBV_ACCESS_LOCAL_WRITE if anything writes to it",
                          "pingpong"},
    [BAD_REMOTE_BUFFER] = {"bad-remote-buffer", "wrong rkey, range, access or protection domain",
                           "stay within the address, length and rkey that the peer gave; its "
                           "region and its QP must both allow the operation",
                           "read_loop"},
    [WR_ID_AMBIGUOUS] = {"wr-id-ambiguous", "failed completions that cannot be told apart",
                         "give every request its own wr_id, unsignaled ones too", "write_notify"},
    [BAD_ADDRESS] = {"bad-address", "no global route, an unusable GID, a wrong QPN or PSN",
                     "connect with the GID, QPN and PSN that the peer sent; on RoCE set is_global "
                     "and pick a GID that reaches it (ibv_devinfo -v lists them)",
                     "pingpong"},
    [MTU_MISMATCH] = {"mtu-mismatch", "a path MTU above the port's or unlike the peer's",
                      "exchange the ports' active_mtu, and use the smaller on both sides",
                      "pingpong"},
    [WRONG_STATE] = {"wrong-state", "a post or transition in the wrong state; wrong attributes",
                     "go RESET, INIT, RTR, RTS, each with its attributes (man ibv_modify_qp); "
                     "receives need INIT and sends need RTS",
                     "pingpong"},
    [LIMIT_EXCEEDED] = {"limit-exceeded", "a call that hit a device, queue or memlock limit",
                        "ask for less; ibv_devinfo -v shows the device's limits, and ulimit -l "
                        "shows or raises memlock",
                        "read_loop"},
    [STILL_IN_USE] = {"still-in-use", "releasing what requests or other objects still need",
                      "drain and destroy the QPs first, then SRQs, CQs, channels, regions and "
                      "the PD",
                      "write_notify"},
    [EVENT_UNACKED] = {"event-unacked", "a destroy that will block on an unacknowledged event",
                       "acknowledge each event once, with ibv_ack_cq_events on its own CQ or with "
                       "ibv_ack_async_event",
                       "pingpong"},
    [MISSED_WAKEUP] = {"missed-wakeup", "sleeping on a CQ not armed, or not polled after arming",
                       "arm with ibv_req_notify_cq, poll once more, and only then sleep",
                       "pingpong"},
};

const char *rules_parse(const char *list, uint32_t *mask)
{
    for (;;) {
        size_t length = strcspn(list, ",");
        int rule = 0;

        while (rule < RULE_COUNT &&
               (strlen(rules[rule].name) != length || strncmp(rules[rule].name, list, length) != 0))
            rule++;
        if (rule == RULE_COUNT)
            return list;
        *mask |= 1U << rule;
        if (!list[length])
            return NULL;
        list += length + 1;
    }
}
