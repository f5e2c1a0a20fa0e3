/* Chooses the device, the port and the GID, so that nothing needs a flag. */
#pragma once

#include <infiniband/verbs.h>
#include <sys/socket.h>

#include "hello.h"

struct device {
    struct ibv_context *context;
    const char *name;
    enum transport transport;
    uint8_t port;
    int gid_index; /* -1 when no GID is used: on iWARP, and on InfiniBand without -g */
    union ibv_gid gid;
    struct ibv_device_attr limits;
    struct ibv_port_attr port_state;
};

/* Opens the best device that -d, -i and -g allow. `local` is our end of the TCP
 * connection, or NULL: the port with that address is known to reach the peer. */
bool device_open(struct device *device, const struct options *o,
                 const struct sockaddr_storage *local);

/* Refuses, with the limit, parameters that the device cannot meet. */
bool device_can_run(const struct device *device, const struct parameters *run);

uint32_t device_mtu(const struct device *device);
void device_close(struct device *device);

/* Valid until the next call. */
const char *gid_text(const union ibv_gid *gid);
bool gid_is_ipv4(const union ibv_gid *gid);
