/* Chooses the device, the port and the GID, so that a program needs no flag for them.
 * The first device will not do: it may be down, on another network, or without RC. */
#define _GNU_SOURCE 1
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vl_parts.h"

/* A GID that holds an IPv4 address is these twelve bytes, then the address. */
static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};

struct search {
    const struct vl_config *config;
    union ibv_gid near; /* the TCP connection's own address, as a GID */
    struct vl_device best;
    int best_score; /* 0 until something is usable */
    bool device_found, port_found, active_port_found;
    char seen[768]; /* all that the machine has, for the error */
};

#define LIST(s, ...)                                                                               \
    snprintf((s)->seen + strlen((s)->seen), sizeof(s)->seen - strlen((s)->seen), __VA_ARGS__)

bool vl_gid_is_ipv4(const union ibv_gid *gid)
{
    return memcmp(gid->raw, ipv4_prefix, sizeof ipv4_prefix) == 0;
}

static union ibv_gid gid_of_socket(int socket)
{
    struct sockaddr_storage address = vl_tcp_address(socket, false);
    union ibv_gid gid = {0};
    if (address.ss_family == AF_INET6) {
        memcpy(gid.raw, &((struct sockaddr_in6 *)&address)->sin6_addr, sizeof gid.raw);
    } else if (address.ss_family == AF_INET) {
        memcpy(gid.raw, ipv4_prefix, sizeof ipv4_prefix);
        memcpy(gid.raw + sizeof ipv4_prefix, &((struct sockaddr_in *)&address)->sin_addr, 4);
    }
    return gid;
}

/* On RoCE a GID is one of the port's IP addresses, and index 0 is usually a link-local
 * one that leads nowhere. Each test outweighs all that follow it. */
static int gid_score(const struct search *s, const struct ibv_gid_entry *entry)
{
    bool carries_tcp = memcmp(&entry->gid, &s->near, sizeof s->near) == 0;
    bool routable = entry->gid_type == IBV_GID_TYPE_ROCE_V2;
    bool link_local = entry->gid.raw[0] == 0xfe && (entry->gid.raw[1] & 0xc0) == 0x80;
    return 2 + 8 * carries_tcp + 4 * routable + 2 * !link_local + vl_gid_is_ipv4(&entry->gid);
}

/* InfiniBand ranks below only a RoCE port that is known to reach the peer. iWARP ranks
 * last, because it takes rdma_cm to connect. */
static void offer(struct search *s, const struct vl_device *d, int roce_score)
{
    int score = d->transport == VL_ROCE ? roce_score : d->transport == VL_INFINIBAND ? 10 : 1;
    if (score > s->best_score) {
        s->best = *d;
        s->best_score = score;
    }
}

static void survey_gids(struct search *s, struct vl_device d, bool allowed)
{
    size_t room = (size_t)d.port_state.gid_tbl_len * d.limits.phys_port_cnt + 1;
    struct ibv_gid_entry *table = calloc(room, sizeof *table);
    /* Unlike ibv_query_gid(), this leaves out the empty entries. */
    ssize_t count = table ? ibv_query_gid_table(d.context, table, room, 0) : 0;
    for (ssize_t i = 0; i < count; i++) {
        if (table[i].port_num != d.port)
            continue;
        d.gid_index = (int)table[i].gid_index;
        d.gid = table[i].gid;
        char text[INET6_ADDRSTRLEN];
        LIST(s, "\n      GID %d: %s%s", d.gid_index, inet_ntop(AF_INET6, &d.gid, text, sizeof text),
             table[i].gid_type == IBV_GID_TYPE_ROCE_V1 ? " (RoCE v1)" : "");
        if (allowed && (s->config->gid_index < 0 || s->config->gid_index == d.gid_index))
            offer(s, &d, gid_score(s, &table[i]));
    }
    free(table);
}

static void survey_port(struct search *s, struct vl_device d, bool allowed)
{
    if (ibv_query_port(d.context, d.port, &d.port_state) != 0)
        return;
    bool ethernet = d.port_state.link_layer == IBV_LINK_LAYER_ETHERNET;
    bool iwarp = d.context->device->transport_type == IBV_TRANSPORT_IWARP;
    d.transport = iwarp ? VL_IWARP : ethernet ? VL_ROCE : VL_INFINIBAND;
    LIST(s, "\n    %s port %u: %s", d.name, d.port, ibv_port_state_str(d.port_state.state));

    allowed = allowed && (s->config->port == 0 || s->config->port == d.port);
    s->port_found |= allowed;
    allowed = allowed && d.port_state.state == IBV_PORT_ACTIVE;
    s->active_port_found |= allowed;
    /* Within an InfiniBand subnet the LID is address enough, unless the port says otherwise. */
    bool needs_gid = d.transport == VL_ROCE || (d.port_state.flags & IBV_QPF_GRH_REQUIRED);
    if (allowed && !needs_gid && s->config->gid_index < 0)
        offer(s, &d, 0);
    survey_gids(s, d, allowed);
}

static void survey_device(struct search *s, struct ibv_device *hardware)
{
    struct vl_device d = {.name = ibv_get_device_name(hardware), .gid_index = -1};
    bool allowed = !s->config->device || strcmp(s->config->device, d.name) == 0;
    s->device_found |= allowed;
    bool has_rc = hardware->transport_type == IBV_TRANSPORT_IB || /* RoCE too, but not EFA */
                  hardware->transport_type == IBV_TRANSPORT_IWARP;
    if (!has_rc || !(d.context = ibv_open_device(hardware))) {
        LIST(s, "\n    %s: %s", d.name, has_rc ? strerror(errno) : "has no RC queue pairs");
        return;
    }
    struct ibv_context *best_before = s->best.context;
    int ports = ibv_query_device(d.context, &d.limits) == 0 ? d.limits.phys_port_cnt : 0;
    for (int port = 1; port <= ports; port++) {
        d.port = (uint8_t)port;
        survey_port(s, d, allowed);
    }
    struct ibv_context *loser = s->best.context == d.context ? best_before : d.context;
    if (loser)
        ibv_close_device(loser);
}

static const char *why_none(const struct search *s)
{
    if (!s->device_found)
        return "no RDMA device has the name asked for";
    if (!s->port_found && s->config->port)
        return "no port has the number asked for";
    if (!s->active_port_found)
        return "no usable RDMA port is active. Is the link up (on InfiniBand: a subnet manager)?";
    return s->config->gid_index >= 0 ? "no GID has the index asked for"
                                     : "no active port has a GID. Has it an IP address?";
}

bool vl_device_open_near(struct vl_device *device, const struct vl_config *config, int socket,
                         struct vl_error *error)
{
    struct search s = {.config = config, .near = gid_of_socket(socket)};
    int count = 0;
    struct ibv_device **list = ibv_get_device_list(&count);
    for (int i = 0; list && i < count; i++)
        survey_device(&s, list[i]);
    if (list)
        ibv_free_device_list(list); /* a device that is open stays valid */
    *device = s.best;
    if (!list || count == 0)
        return vl_fail_with(error, "vl_device_open", ENODEV, "this machine has no RDMA device");
    if (!device->context)
        return vl_fail_with(error, "vl_device_open", ENXIO, "%s\n  This machine has:%s",
                            why_none(&s), s.seen);
    if (vl_device_prepare(device, error))
        return true;
    vl_device_close(device, &(struct vl_error){0});
    return false;
}

bool vl_device_open(struct vl_device *device, const struct vl_config *config,
                    struct vl_error *error)
{
    return vl_device_open_near(device, config, -1, error);
}

bool vl_device_prepare(struct vl_device *device, struct vl_error *error)
{
    fcntl(device->context->async_fd, F_SETFL, O_NONBLOCK); /* for vl_next_event */
    /* A QP can use only the memory regions of its own protection domain. */
    device->pd = ibv_alloc_pd(device->context);
    return device->pd || vl_fail(error, "ibv_alloc_pd", errno);
}

bool vl_device_close(struct vl_device *device, struct vl_error *error)
{
    int code = device->pd ? ibv_dealloc_pd(device->pd) : 0;
    bool ok = code == 0 || vl_fail(error, "ibv_dealloc_pd", code);
    if (device->context && ibv_close_device(device->context) != 0 && ok)
        ok = vl_fail(error, "ibv_close_device", errno);
    *device = (struct vl_device){0};
    return ok;
}

/* A port can have several addresses, and each peer may have come to another of them. */
void vl_choose_gid(struct vl_device *device, int socket)
{
    struct vl_config any = vl_defaults();
    struct search s = {.config = &any, .near = gid_of_socket(socket), .best = *device};
    if (device->transport == VL_ROCE)
        survey_gids(&s, *device, true);
    *device = s.best;
}

uint32_t vl_port_mtu(const struct vl_device *device)
{
    return 128U << device->port_state.active_mtu; /* IBV_MTU_256 is 1, IBV_MTU_512 is 2, ... */
}

/* A power of two, for the reason given in link.c, that fits the attribute's eight bits. */
uint8_t vl_max_reads_served(const struct vl_device *device)
{
    uint8_t reads = 128;
    while (reads > 0 && reads > device->limits.max_qp_rd_atom)
        reads /= 2;
    return reads;
}

bool vl_next_event(const struct vl_device *device, struct ibv_async_event *event)
{
    if (ibv_get_async_event(device->context, event) != 0)
        return false;
    ibv_ack_async_event(event); /* destroying what an event is about blocks until this */
    return true;
}
