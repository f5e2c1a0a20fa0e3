#define _GNU_SOURCE
#include "queue_pair.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "cm.h"

static bool move(struct connection *c, const char *state, struct ibv_qp_attr *attr, int mask)
{
    int error = ibv_modify_qp(c->qp, attr, IBV_QP_STATE | mask);
    if (error)
        return fail("cannot move the QP to %s: %s\n  %s See docs/errors.md.", state,
                    strerror(error),
                    attr->qp_state == IBV_QPS_RTR
                        ? "Can our GID reach the peer's? -v shows both, and -g chooses ours."
                        : "The device refused an attribute.");
    detail("QP %#x is in %s", c->qp->qp_num, state);
    return true;
}

static bool to_init(struct connection *c)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = c->device.port,
        .pkey_index = 0,
        .qp_access_flags = c->plan.remote_access,
    };
    return move(c, "INIT", &attr, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
}

static bool has_gid(const struct qp_address *address)
{
    return address->gid.global.subnet_prefix || address->gid.global.interface_id;
}

static bool to_rtr(struct connection *c, const struct qp_address *peer)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu)(ffs((int)c->run.mtu) - 8),
        .dest_qp_num = peer->qpn,
        .rq_psn = peer->psn,
        .max_dest_rd_atomic = c->plan.max_dest_rd_atomic,
        .min_rnr_timer = 12,
        .ah_attr.port_num = c->device.port,
        .ah_attr.dlid = peer->lid,
        .ah_attr.sl = c->options.service_level,
    };
    if (c->device.gid_index >= 0 && has_gid(peer)) {
        attr.ah_attr.is_global = 1;
        attr.ah_attr.grh.sgid_index = (uint8_t)c->device.gid_index;
        attr.ah_attr.grh.dgid = peer->gid;
        attr.ah_attr.grh.hop_limit = 64;
    }
    return move(c, "RTR", &attr,
                IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                    IBV_QP_MIN_RNR_TIMER | IBV_QP_AV);
}

static bool to_rts(struct connection *c, const struct qp_address *own)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = own->psn,
        .timeout = ACK_TIMEOUT,
        .retry_cnt = RETRY_COUNT,
        .rnr_retry = RNR_RETRY_COUNT,
        .max_rd_atomic = c->plan.max_rd_atomic,
    };
    return move(c, "RTS", &attr,
                IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                    IBV_QP_MAX_QP_RD_ATOMIC);
}

static bool try_create(struct connection *c, uint32_t inline_bytes)
{
    struct ibv_qp_init_attr attr = {
        .qp_type = IBV_QPT_RC,
        .send_cq = c->cq,
        .recv_cq = c->cq,
        .cap.max_send_wr = c->plan.send_queue,
        .cap.max_recv_wr = c->plan.recv_queue,
        .cap.max_send_sge = 1,
        .cap.max_recv_sge = 1,
        .cap.max_inline_data = inline_bytes,
        .sq_sig_all = 0,
    };
    c->qp = c->cm ? cm_create_qp(c, &attr) : ibv_create_qp(c->pd, &attr);
    c->max_inline = inline_bytes;
    return c->qp != NULL;
}

bool qp_create(struct connection *c)
{
    if (!try_create(c, c->plan.inline_bytes) && !(c->plan.inline_bytes && try_create(c, 0)))
        return fail("cannot create a QP for %u sends and %u receives: %s\n"
                    "  %s allows %d of each. Lower -r or --depth, or raise `ulimit -l`.",
                    c->plan.send_queue, c->plan.recv_queue, strerror(errno), c->device.name,
                    c->device.limits.max_qp_wr);
    return c->cm || to_init(c);
}

struct qp_address qp_own_address(const struct connection *c)
{
    uint32_t psn = (uint32_t)c->options.psn;
    if (c->options.psn < 0 && getrandom(&psn, sizeof psn, GRND_NONBLOCK) < 0)
        psn = 0;
    return (struct qp_address){c->device.port_state.lid, c->qp->qp_num, psn & 0xffffff,
                               c->device.gid};
}

static void describe(const char *whose, const struct qp_address *address)
{
    detail("%s QP: number %#x, first PSN %#x, LID %u, GID %s", whose, address->qpn, address->psn,
           address->lid, gid_text(&address->gid));
}

bool qp_connect(struct connection *c, const struct qp_address *own, const struct qp_address *peer)
{
    describe("our", own);
    describe("the peer's", peer);
    if (c->device.transport == ROCE && !has_gid(peer))
        return fail("the peer sent no GID, and RoCE needs one\n"
                    "  Give the peer -g INDEX. Ours is %d.",
                    c->device.gid_index);
    if (c->device.transport == ROCE && gid_is_ipv4(&own->gid) != gid_is_ipv4(&peer->gid))
        return fail("one side's GID is an IPv4 address and the other's is IPv6\n"
                    "  Choose two of one kind with -g. `ibv_devinfo -v` lists them.");
    return to_rtr(c, peer) && to_rts(c, own);
}

bool qp_stop(struct connection *c)
{
    return move(c, "ERR", &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, 0);
}

void qp_destroy(struct connection *c)
{
    if (c->qp && c->cm)
        cm_destroy_qp(c);
    else if (c->qp)
        ibv_destroy_qp(c->qp);
    c->qp = NULL;
}
