#define _GNU_SOURCE
#include "device.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"

static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};

struct search {
    const struct options *options;
    union ibv_gid local; /* the TCP connection's address, as a GID */
    struct device best;
    int best_score; /* 0 until something is usable */
    bool named_device_seen, named_port_seen, active_port_seen;
    FILE *choices; /* all that we saw, for the error message */
};

bool gid_is_ipv4(const union ibv_gid *gid)
{
    return memcmp(gid->raw, ipv4_prefix, sizeof ipv4_prefix) == 0;
}

const char *gid_text(const union ibv_gid *gid)
{
    static char text[INET6_ADDRSTRLEN];
    return gid_is_ipv4(gid) ? inet_ntop(AF_INET, gid->raw + sizeof ipv4_prefix, text, sizeof text)
                            : inet_ntop(AF_INET6, gid->raw, text, sizeof text);
}

static union ibv_gid as_gid(const struct sockaddr_storage *address)
{
    union ibv_gid gid = {0};
    if (address && address->ss_family == AF_INET6) {
        memcpy(gid.raw, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof gid.raw);
    } else if (address) {
        memcpy(gid.raw, ipv4_prefix, sizeof ipv4_prefix);
        memcpy(gid.raw + sizeof ipv4_prefix, &((const struct sockaddr_in *)address)->sin_addr, 4);
    }
    return gid;
}

static int gid_score(const struct search *s, const struct ibv_gid_entry *entry)
{
    bool carries_tcp = memcmp(&entry->gid, &s->local, sizeof s->local) == 0;
    bool routable = entry->gid_type == IBV_GID_TYPE_ROCE_V2;
    bool link_local = entry->gid.raw[0] == 0xfe && (entry->gid.raw[1] & 0xc0) == 0x80;
    return 1 + 8 * carries_tcp + 4 * routable + 2 * !link_local + gid_is_ipv4(&entry->gid);
}

static void offer(struct search *s, const struct device *candidate, int score)
{
    if (score > s->best_score) {
        s->best = *candidate;
        s->best_score = score;
    }
}

static void survey_gids(struct search *s, struct device d, bool allowed)
{
    size_t room = (size_t)d.port_state.gid_tbl_len * d.limits.phys_port_cnt + 1;
    struct ibv_gid_entry *table = calloc(room, sizeof *table);
    ssize_t count = table ? ibv_query_gid_table(d.context, table, room, 0) : 0;
    for (ssize_t i = 0; i < count; i++) {
        if (table[i].port_num != d.port)
            continue;
        d.gid_index = (int)table[i].gid_index;
        d.gid = table[i].gid;
        fprintf(s->choices, "\n      -g %d  %s%s", d.gid_index, gid_text(&d.gid),
                table[i].gid_type == IBV_GID_TYPE_ROCE_V1 ? " (RoCE v1)" : "");
        int wanted = s->options->gid_index;
        if (allowed && (wanted < 0 ? d.transport == ROCE : wanted == d.gid_index))
            offer(s, &d, gid_score(s, &table[i]));
    }
    free(table);
}

static void survey_port(struct search *s, struct device d, bool allowed)
{
    if (ibv_query_port(d.context, d.port, &d.port_state) != 0)
        return;
    bool ethernet = d.port_state.link_layer == IBV_LINK_LAYER_ETHERNET;
    bool iwarp = d.context->device->transport_type == IBV_TRANSPORT_IWARP;
    d.transport = iwarp ? IWARP : ethernet ? ROCE : INFINIBAND;
    fprintf(s->choices, "\n    -d %s -i %u  %s", d.name, d.port,
            ibv_port_state_str(d.port_state.state));

    allowed = allowed && (s->options->ib_port == 0 || s->options->ib_port == d.port);
    s->named_port_seen |= allowed;
    allowed = allowed && d.port_state.state == IBV_PORT_ACTIVE;
    s->active_port_seen |= allowed;
    if (allowed && d.transport != ROCE && s->options->gid_index < 0)
        offer(s, &d, iwarp ? 4 : 9);
    survey_gids(s, d, allowed);
}

static void survey_device(struct search *s, struct ibv_device *hardware)
{
    struct device d = {.name = ibv_get_device_name(hardware), .gid_index = -1};
    bool allowed = !s->options->device || strcmp(s->options->device, d.name) == 0;
    s->named_device_seen |= allowed;
    d.context = ibv_open_device(hardware);
    if (!d.context) {
        fprintf(s->choices, "\n    -d %s  cannot be opened: %s", d.name, strerror(errno));
        return;
    }
    struct ibv_context *best_before = s->best.context;
    if (ibv_query_device(d.context, &d.limits) == 0) {
        for (int port = 1; port <= d.limits.phys_port_cnt; port++) {
            d.port = (uint8_t)port;
            survey_port(s, d, allowed);
        }
    }
    struct ibv_context *loser = s->best.context == d.context ? best_before : d.context;
    if (loser)
        ibv_close_device(loser);
}

static bool explain(const struct search *s, const char *choices)
{
    const struct options *o = s->options;
    if (!s->named_device_seen)
        return fail("there is no RDMA device named '%s'\n  The choices:%s", o->device, choices);
    if (!s->named_port_seen && o->ib_port)
        return fail("there is no port %u (-i)\n  The choices:%s", o->ib_port, choices);
    if (!s->active_port_seen)
        return fail("no RDMA port is active\n"
                    "  Bring the link up (InfiniBand also needs a subnet manager). The ports:%s",
                    choices);
    if (o->gid_index >= 0)
        return fail("there is no GID at index %d (-g)\n  The choices:%s", o->gid_index, choices);
    return fail("no active port has a GID\n  Give its network interface an IP address:%s", choices);
}

bool device_open(struct device *device, const struct options *o,
                 const struct sockaddr_storage *local)
{
    char *choices = NULL;
    size_t length;
    struct search s = {
        .options = o, .local = as_gid(local), .choices = open_memstream(&choices, &length)};
    if (!s.choices)
        return fail("out of memory");
    int count = 0;
    struct ibv_device **list = ibv_get_device_list(&count);
    for (int i = 0; list && i < count; i++)
        survey_device(&s, list[i]);
    fclose(s.choices);

    if (!list || count == 0)
        fail("this machine has no RDMA device\n"
             "  `verbslab pair %s` runs this on virtual hosts that have one.\n"
             "  `verbslab doctor` shows how to get one here.",
             program_invocation_short_name);
    else if (!s.best.context)
        explain(&s, choices);
    if (list)
        ibv_free_device_list(list);
    free(choices);
    *device = s.best;
    return device->context != NULL;
}

uint32_t device_mtu(const struct device *device)
{
    return 128U << device->port_state.active_mtu;
}

bool device_can_run(const struct device *d, const struct parameters *run)
{
    if (run->size > d->port_state.max_msg_sz)
        return fail("-s %u is more than %s carries in one message\n  Choose from 1 to %u.",
                    run->size, d->name, d->port_state.max_msg_sz);
    if (run->rx_depth > (uint32_t)d->limits.max_qp_wr)
        return fail("-r %u is more than a queue of %s holds\n  Choose from 1 to %d.", run->rx_depth,
                    d->name, d->limits.max_qp_wr);
    if (run->mtu > device_mtu(d))
        return fail("-m %u is more than port %u of %s carries\n"
                    "  Choose a power of two from 256 to %u, or raise the link's MTU.",
                    run->mtu, d->port, d->name, device_mtu(d));
    return true;
}

void device_close(struct device *device)
{
    if (device->context)
        ibv_close_device(device->context);
    device->context = NULL;
}
