/* What the calls in vl.h are made of. You need this only for a handshake of your own. */
#pragma once

#include <sys/socket.h>

#include "vl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Both fill in `error` and return false. The text is "CALL failed: " and then the cause. */
bool vl_fail(struct vl_error *error, const char *call, int code);
bool vl_fail_with(struct vl_error *error, const char *call, int code, const char *cause, ...)
    __attribute__((format(printf, 4, 5)));

int64_t vl_now(void); /* microseconds, on a clock that never steps */

/* What remains of a timeout that began at `start`. */
static inline int vl_time_left(int64_t start, int timeout_ms)
{
    int64_t left = timeout_ms - (vl_now() - start) / 1000;
    return timeout_ms < 0 ? VL_FOREVER : left > 0 ? (int)left : 0;
}

/* Numbers on the wire: most significant byte first. Both move `*at` past the field. */
static inline void vl_put(uint8_t **at, uint64_t value, int bytes)
{
    while (bytes-- > 0)
        *(*at)++ = (uint8_t)(value >> (8 * bytes));
}

static inline uint64_t vl_get(const uint8_t **at, int bytes)
{
    uint64_t value = 0;
    while (bytes-- > 0)
        value = value << 8 | *(*at)++;
    return value;
}

/* device.c. A port that holds the local address of `socket` is known to reach the peer. */
bool vl_device_open_near(struct vl_device *device, const struct vl_config *config, int socket,
                         struct vl_error *error);
bool vl_device_prepare(struct vl_device *device, struct vl_error *error); /* given its context */
void vl_choose_gid(struct vl_device *device, int socket);
uint32_t vl_port_mtu(const struct vl_device *device); /* bytes */
uint8_t vl_max_reads_served(const struct vl_device *device);
bool vl_gid_is_ipv4(const union ibv_gid *gid);

/* link.c. vl_create_with is vl_create for rdma_cm, which makes and moves the QP itself. */
typedef struct ibv_qp *vl_qp_maker(void *argument, struct ibv_qp_init_attr *attr);
bool vl_create_with(struct vl_link *link, const struct vl_device *device,
                    const struct vl_config *config, vl_qp_maker *make, void *argument,
                    struct vl_error *error);
bool vl_to_rtr(struct vl_link *link, struct vl_error *error); /* needs link->peer_address */
bool vl_to_rts(struct vl_link *link, struct vl_error *error);

/* handshake.c */
enum { VL_ADDRESS_BYTES = 24 };
void vl_put_address(uint8_t **at, const struct vl_address *address);
struct vl_address vl_get_address(const uint8_t **at);

/* tcp.c. A judge sees what a caller has sent so far, which stays in the socket. */
enum vl_verdict { VL_INCOMPLETE, VL_COMPLETE, VL_JUNK };
typedef enum vl_verdict vl_judge(int socket, const uint8_t *bytes, size_t length);
int vl_tcp_accept(struct vl_listener *listener, vl_judge *judge, int timeout_ms,
                  struct vl_error *error);
int vl_tcp_connect(const char *from, const char *host, uint16_t port, int timeout_ms,
                   struct vl_error *error);
bool vl_tcp_send(int socket, const void *bytes, size_t length, struct vl_error *error);
bool vl_tcp_receive(int socket, void *bytes, size_t length, int timeout_ms, struct vl_error *error);
struct sockaddr_storage vl_tcp_address(int socket, bool remote); /* IPv4 comes as AF_INET */
bool vl_await_fd(int fd, short events, int timeout_ms, struct vl_error *error);

/* wait.c. Returns 1 after an event from the CQ, and 0 if `other_fd` is readable. */
int vl_sleep(struct ibv_cq *cq, int other_fd, int timeout_ms, struct vl_error *error);

#ifdef __cplusplus
}
#endif
