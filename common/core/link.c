/* The life of a queue pair: RESET -> INIT -> RTR -> RTS -> ERR. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include "vl_parts.h"

/* For a service: ride out a few seconds of congestion, and a receiver that is late. */
struct vl_config vl_defaults(void)
{
    return (struct vl_config){.gid_index = -1,
                              .max_send_wr = 64,
                              .max_recv_wr = 64,
                              .max_sge = 1,
                              .max_rd_atomic = 16,
                              .max_dest_rd_atomic = 16,
                              .psn = -1,
                              .ack_timeout = 17,
                              .retry_count = 6,
                              .min_rnr_timer = 12,
                              .rnr_retry = 7,
                              .spin_us = 100,
                              .handshake_ms = 10000};
}

/* The mask says which fields of `attr` count. Each step has its own required set. */
static bool move(struct vl_link *link, const char *call, struct ibv_qp_attr attr, int mask,
                 struct vl_error *error)
{
    int code = ibv_modify_qp(link->qp, &attr, IBV_QP_STATE | mask);
    return code == 0 ||
           vl_fail_with(error, call, code, "%s\n  %s", strerror(code),
                        attr.qp_state == IBV_QPS_RTR ? "Can our GID reach the peer's?"
                                                     : "The device refused an attribute.");
}

/* INIT: receives can be posted. Nothing arrives yet, and nothing can be sent. */
static bool to_init(struct vl_link *link, struct vl_error *error)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = link->device.port, /* ports count from 1 */
        .pkey_index = 0,               /* the port's first partition, normally the default one */
        /* A remote READ or WRITE needs permission both here and on the memory region. */
        .qp_access_flags = link->config.access,
    };
    int mask = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
    return move(link, "ibv_modify_qp to INIT", attr, mask, error);
}

/* The way to the peer's port. */
bool vl_path(const struct vl_link *link, struct ibv_ah_attr *path, struct vl_error *error)
{
    const struct vl_device *d = &link->device;
    const union ibv_gid *peer = &link->peer_address.gid;
    *path = (struct ibv_ah_attr){
        .port_num = d->port,
        .dlid = link->peer_address.lid, /* the address on InfiniBand; 0 on RoCE */
        .sl = link->config.service_level,
    };
    /* The global route leads from our GID to theirs. RoCE, which has no LIDs, always needs
     * it, and so do some InfiniBand ports. */
    if (!peer->global.subnet_prefix && !peer->global.interface_id)
        return (d->transport != VL_ROCE && !(d->port_state.flags & IBV_QPF_GRH_REQUIRED)) ||
               vl_fail_with(error, "vl_to_rtr", EPROTO,
                            "the peer sent no GID, and our port needs one\n"
                            "  Give the peer a GID index. Ours is %d.",
                            d->gid_index);
    if (d->transport == VL_ROCE && vl_gid_is_ipv4(&d->gid) != vl_gid_is_ipv4(peer))
        return vl_fail_with(error, "vl_to_rtr", EPROTO,
                            "one side's GID is an IPv4 address and the other's is IPv6\n"
                            "  Choose two of one kind. `ibv_devinfo -v` lists them.");
    path->is_global = d->gid_index >= 0;
    path->grh = (struct ibv_global_route){
        .sgid_index = (uint8_t)d->gid_index,
        .dgid = *peer,
        .hop_limit = 64, /* routers that a packet may cross: IP's TTL */
        /* A lossless RoCE network is lossless for one class only. Its operator knows which. */
        .traffic_class = link->config.traffic_class,
    };
    return true;
}

/* RTR, ready to receive: the QP knows its peer, takes its packets and answers them. */
bool vl_to_rtr(struct vl_link *link, struct vl_error *error)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        /* Payload bytes in a packet; the same on both sides. IBV_MTU_256 is 1, 512 is 2, ... */
        .path_mtu = (enum ibv_mtu)(ffs((int)link->config.mtu) - 8),
        .dest_qp_num = link->peer_address.qpn,
        .rq_psn = link->peer_address.psn, /* the first packet number to expect */
        /* How many of the peer's READs we keep track of at once. */
        .max_dest_rd_atomic = link->config.max_dest_rd_atomic,
        /* How long a sender should wait when we have no receive ("receiver not ready"). It
         * is a code from a table: 1 is 0.01 ms, 31 is 492 ms, and 0 is the longest, 655 ms. */
        .min_rnr_timer = link->config.min_rnr_timer,
    };
    int mask = IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER | IBV_QP_AV;
    return vl_path(link, &attr.ah_attr, error) &&
           move(link, "ibv_modify_qp to RTR", attr, mask, error);
}

/* RTS, ready to send. */
bool vl_to_rts(struct vl_link *link, struct vl_error *error)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = link->address.psn, /* the number of our first packet: the peer's rq_psn */
        /* How long to wait for an ACK before sending again: 4.096 us * 2^timeout. */
        .timeout = link->config.ack_timeout,
        /* How often, before the request fails with "transport retry counter exceeded". The
         * field goes up to 7, but Soft-RoCE takes 7 to mean for ever. */
        .retry_cnt = link->config.retry_count,
        /* How often to send again when the peer has no receive, before "RNR retry counter
         * exceeded". 7 means for ever: it forgives a late receiver, and hides one that has
         * no flow control. Test with 0, which shows that at once. */
        .rnr_retry = link->config.rnr_retry,
        /* How many READs the device lets out at once; it holds back any more. Never above
         * the peer's max_dest_rd_atomic, and the device cannot check that. */
        .max_rd_atomic = link->config.max_rd_atomic,
    };
    int mask = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC;
    return move(link, "ibv_modify_qp to RTS", attr, mask, error);
}

bool vl_stop(struct vl_link *link, struct vl_error *error)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
    return move(link, "ibv_modify_qp to ERR", attr, 0, error);
}

/* Lowers the wishes in the config to what our own device can do. */
static void fit_to_device(struct vl_config *config, const struct vl_device *device)
{
    if (config->mtu == 0 || config->mtu > vl_port_mtu(device))
        config->mtu = vl_port_mtu(device);
    config->max_rd_atomic = (uint8_t)MIN(config->max_rd_atomic, device->limits.max_qp_init_rd_atom);
    /* Some drivers keep read depths as powers of two, and they do not all round alike. If we
     * serve the next power of two, it does not matter which way the peer's driver goes. */
    unsigned served = config->max_dest_rd_atomic;
    while (!powerof2(served))
        served++;
    config->max_dest_rd_atomic = (uint8_t)MIN(served, vl_max_reads_served(device));
}

static bool create_qp(struct vl_link *link, vl_qp_maker *make, void *argument)
{
    const struct vl_config *config = &link->config;
    struct ibv_qp_init_attr attr = {
        .qp_type = IBV_QPT_RC, /* reliable and connected: in order, exactly once, one peer */
        .send_cq = link->cq,   /* one CQ for both queues, so there is one thing to wait on */
        .recv_cq = link->cq,
        .srq = config->srq,
        .cap = {.max_send_wr = config->max_send_wr,
                .max_recv_wr = config->srq ? 0 : config->max_recv_wr,
                .max_send_sge = config->max_sge,
                .max_recv_sge = config->srq ? 0 : config->max_sge,
                .max_inline_data = link->max_inline_data},
        .sq_sig_all = 0, /* a send that succeeds has a completion only if it asks for one */
    };
    link->qp = make ? make(argument, &attr) : ibv_create_qp(link->device.pd, &attr);
    /* No call tells how much a device can inline. Some refuse too much, and some grant less
     * without a word, so read back what the call wrote. It never shortens a queue. */
    link->max_inline_data = link->qp ? MIN(link->max_inline_data, attr.cap.max_inline_data) : 0;
    return link->qp != NULL;
}

bool vl_create_with(struct vl_link *link, const struct vl_device *device,
                    const struct vl_config *config, vl_qp_maker *make, void *argument,
                    struct vl_error *error)
{
    link->device = *device;
    link->config = *config;
    link->max_inline_data = config->max_inline_data;
    fit_to_device(&link->config, device);
    if (link->config.mtu < 256 || !powerof2(link->config.mtu))
        return vl_fail_with(error, "vl_create", EINVAL, "the MTU must be 256, 512, ... or 4096");
    /* Room for all that can be posted: if the QP fails, it all completes at once. */
    uint32_t entries = config->max_send_wr + config->max_recv_wr;
    if (!(link->cq = config->cq ? config->cq : vl_cq_create(device, entries, error)))
        return false;
    if (create_qp(link, make, argument) ||
        (config->max_inline_data && create_qp(link, make, argument))) /* now without inlining */
        return true;
    return vl_fail_with(error, "ibv_create_qp", errno,
                        "%s, for %u sends and %u receives\n"
                        "  %s allows up to %d of each. Ask for fewer, or raise `ulimit -l`.",
                        strerror(errno), config->max_send_wr, config->max_recv_wr, device->name,
                        device->limits.max_qp_wr);
}

static void choose_address(struct vl_link *link)
{
    if (link->config.gid_index < 0)
        vl_choose_gid(&link->device, link->socket);
    /* QP numbers are reused. A random first PSN makes it unlikely that a stray packet of an
     * earlier connection passes for one of ours. Any value works. */
    uint32_t psn = (uint32_t)link->config.psn;
    if (link->config.psn < 0 && getrandom(&psn, sizeof psn, GRND_NONBLOCK) < 0)
        psn = 0;
    link->address = (struct vl_address){link->device.gid, link->device.port_state.lid,
                                        link->qp->qp_num, psn & 0xffffff};
}

void vl_adopt(struct vl_link *link, const struct vl_device *device, const struct vl_config *config,
              struct ibv_qp *qp)
{
    link->device = *device;
    link->config = *config;
    link->qp = qp;
    link->cq = qp->recv_cq;
    fit_to_device(&link->config, device);
    choose_address(link);
}

bool vl_create(struct vl_link *link, const struct vl_device *device, const struct vl_config *config,
               struct vl_error *error)
{
    if (device->transport == VL_IWARP)
        return vl_fail_with(error, "vl_create", EOPNOTSUPP,
                            "%s is an iWARP device, and only rdma_cm can connect those\n"
                            "  Use a RoCE or InfiniBand device.",
                            device->name);
    if (!vl_create_with(link, device, config, NULL, NULL, error))
        return false;
    choose_address(link);
    return to_init(link, error);
}

/* The reverse of the order of making: nothing can go while another thing refers to it. */
bool vl_close(struct vl_link *link, struct vl_error *error)
{
    int code = link->qp ? ibv_destroy_qp(link->qp) : 0;
    bool ok = code == 0 || vl_fail(error, "ibv_destroy_qp", code);
    if (ok && !link->config.cq)
        ok = vl_cq_destroy(link->cq, error);
    if (link->socket >= 0)
        close(link->socket);
    *link = (struct vl_link){.socket = -1};
    return ok;
}
