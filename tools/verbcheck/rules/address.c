/* Address vectors, address handles and the path MTU, checked against the local port. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../hooks/hooks.h"

static bool query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *port)
{
    memset(port, 0, sizeof *port);
    return REAL(ibv_query_port)(context, number, (struct _compat_ibv_port_attr *)port) == 0;
}

/* All zeros when the entry is empty or the index is beyond the table. */
static union ibv_gid source_gid(struct ibv_context *context, const struct ibv_ah_attr *address)
{
    union ibv_gid gid;
    int index = address->is_global ? address->grh.sgid_index : 0;

    if (REAL(ibv_query_gid)(context, address->port_num, index, &gid) != 0)
        memset(&gid, 0, sizeof gid);
    return gid;
}

static bool is_zero(const union ibv_gid *gid)
{
    return !gid->global.subnet_prefix && !gid->global.interface_id;
}

static bool is_ipv4(const union ibv_gid *gid)
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    return memcmp(gid->raw, prefix, sizeof prefix) == 0;
}

static bool check_route(struct ibv_context *context, const struct ibv_ah_attr *address, bool roce)
{
    union ibv_gid source = source_gid(context, address);
    const union ibv_gid *destination = &address->grh.dgid;
    bool multicast = destination->raw[0] == 0xff;

    if (is_zero(&source))
        report_error(BAD_ADDRESS, NULL, "sgid_index %u is not a GID of %s port %u",
                     address->grh.sgid_index, context->device->name, address->port_num);
    else if (is_zero(destination))
        report_error(BAD_ADDRESS, NULL, "the destination GID is all zeros");
    else if (roce && !multicast && is_ipv4(&source) != is_ipv4(destination))
        report_error(BAD_ADDRESS, NULL,
                     "GID %s (sgid_index %u) cannot reach %s: one is IPv4 and the other is not",
                     gid_name(source.raw).chars, address->grh.sgid_index,
                     gid_name(destination->raw).chars);
    else
        return true;
    return false;
}

bool check_address(struct ibv_context *context, const struct ibv_ah_attr *address)
{
    struct ibv_port_attr port;

    if (!query_port(context, address->port_num, &port)) {
        report_error(BAD_ADDRESS, NULL, "%s has no port %u; ports count from 1",
                     context->device->name, address->port_num);
        return false;
    }

    bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    if (address->is_global)
        return check_route(context, address, roce);
    if (roce)
        report_error(BAD_ADDRESS, NULL, "is_global is 0, but %s port %u is RoCE and has no LIDs",
                     context->device->name, address->port_num);
    return !roce;
}

void explain_address_failure(struct ibv_context *context, const struct ibv_ah_attr *address,
                             int error)
{
    if (address->is_global && (error == ETIMEDOUT || error == ENETUNREACH || error == EHOSTUNREACH))
        report_error(BAD_ADDRESS, NULL, "GID %s (sgid_index %u) cannot reach %s: %s",
                     gid_name(source_gid(context, address).raw).chars, address->grh.sgid_index,
                     gid_name(address->grh.dgid.raw).chars, strerror(error));
}

void check_path_mtu(struct qp *qp, uint8_t number, enum ibv_mtu mtu)
{
    struct ibv_port_attr port;

    if (!mtu_bytes(mtu))
        report_error(MTU_MISMATCH, NULL, "path_mtu %d is not one of IBV_MTU_256 to IBV_MTU_4096",
                     mtu);
    else if (query_port(qp->ibv->context, number, &port) && mtu > port.active_mtu)
        report_error(MTU_MISMATCH, NULL, "QP %u's path MTU is %d, above the %d of %s port %u",
                     qp->number, mtu_bytes(mtu), mtu_bytes(port.active_mtu),
                     qp->ibv->context->device->name, number);
}

void record_address(struct qp *qp, const struct ibv_ah_attr *address)
{
    struct fact *self = &qp->self;
    struct ibv_port_attr port;

    self->kind = FACT_QP;
    self->qp.global = address->is_global;
    memcpy(self->qp.own.gid, source_gid(qp->ibv->context, address).raw, sizeof self->qp.own.gid);
    if (address->is_global)
        memcpy(self->qp.peer.gid, address->grh.dgid.raw, sizeof self->qp.peer.gid);
    if (query_port(qp->ibv->context, address->port_num, &port))
        self->qp.own.lid = port.lid | address->src_path_bits;
    self->qp.peer.lid = address->dlid;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *ah = REAL(ibv_create_ah)(pd, attr);
    int error = errno;

    ENTER("ibv_create_ah");
    if (check_address(pd->context, attr) && !ah)
        explain_address_failure(pd->context, attr, error);
    if (ah) {
        struct handle_record *record = allocate(sizeof *record);

        *record = (struct handle_record){.context = pd->context, .pd = pd, .origin = current_call};
        map_put(&address_handles, (uintptr_t)ah, record);
    }
    leave();
    return ah;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
    ENTER("ibv_destroy_ah");
    strict_release_all();
    free(record_of(&address_handles, ah));
    map_remove(&address_handles, (uintptr_t)ah);
    leave();
    return REAL(ibv_destroy_ah)(ah);
}
