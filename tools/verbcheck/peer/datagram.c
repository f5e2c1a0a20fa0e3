/* What a UD QP publishes. It answers to every address of its port. */
#define _GNU_SOURCE
#include "peer.h"

uint32_t address_hash(const struct ibv_ah_attr *address)
{
    return address->is_global ? hash_bytes(0, &address->grh.dgid, sizeof address->grh.dgid) >> 32
                              : address->dlid;
}

bool datagram_reaches(const struct fact *target, uint32_t address)
{
    for (int i = 0; address && i < GIDS_SHARED; i++)
        if (target->datagram.addresses[i] == address)
            return true;
    return false;
}

static void find_addresses(struct qp *qp, uint8_t number)
{
    struct ibv_ah_attr own = {.is_global = 1, .port_num = number};
    struct ibv_port_attr port;

    if (!query_port(qp->ibv->context, number, &port))
        return;
    qp->port_mtu = port.active_mtu;
    qp->self.datagram.addresses[0] = port.lid;
    for (int i = 1; i < GIDS_SHARED; i++) {
        own.grh.sgid_index = i - 1;
        own.grh.dgid = source_gid(qp->ibv->context, &own);
        qp->self.datagram.addresses[i] = address_hash(&own);
    }
}

void datagram_publish(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct fact *self = &qp->self;

    if (mask & IBV_QP_PORT)
        find_addresses(qp, attr->port_num);
    if (mask & IBV_QP_QKEY)
        self->datagram.qkey = attr->qkey;
    self->kind = FACT_DATAGRAM;
    self->datagram.qpn = qp->number;
    self->datagram.ready = qp->state >= IBV_QPS_RTR;
    if (qp->srq) {
        self->datagram.has_had_receive = true;
        self->datagram.longest_receive = UINT32_MAX;
    }
    share_put(&qp->fact, self);
    share_start();
}

void datagram_receive_posted(struct qp *qp, uint32_t bytes)
{
    struct fact *self = &qp->self;

    if (self->kind != FACT_DATAGRAM ||
        (self->datagram.has_had_receive && bytes <= self->datagram.longest_receive))
        return;
    self->datagram.has_had_receive = true;
    self->datagram.longest_receive = bytes;
    share_put(&qp->fact, self);
}
