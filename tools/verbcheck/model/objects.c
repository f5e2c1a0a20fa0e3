/* The records of all objects, and what only the device can say about them. */
#define _GNU_SOURCE
#include <string.h>

#include "cm.h"

struct map devices, regions, cqs, srqs, qps, channels, address_handles, dead_address_handles;
struct map cm_ids, cm_events, cm_acked_events, cm_waits;

/* Not on iWARP, where some drivers leave the state out of their answer. */
enum ibv_qp_state qp_device_state(const struct qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    if (!qp->device->iwarp && REAL(ibv_query_qp)(qp->ibv, &attr, IBV_QP_STATE, &init) == 0)
        return attr.qp_state;
    return qp->state;
}

bool query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *port)
{
    memset(port, 0, sizeof *port);
    return REAL(ibv_query_port)(context, number, (struct _compat_ibv_port_attr *)port) == 0;
}

union ibv_gid source_gid(struct ibv_context *context, const struct ibv_ah_attr *address)
{
    union ibv_gid gid;
    int index = address->is_global ? address->grh.sgid_index : 0;

    if (REAL(ibv_query_gid)(context, address->port_num, index, &gid) != 0)
        memset(&gid, 0, sizeof gid);
    return gid;
}
