/* Two QPs cannot talk until each knows the other's address, so they first meet over TCP.
 *
 *          client                    server
 *             |------- greeting ------->|  RTR, RTS
 *   RTR, RTS  |<------ greeting --------|
 *             |-------- READY --------->|
 *             |        ...RDMA...       |
 *             |<------ FINISHED ------->|  each says it, and waits for the other's
 *
 * A greeting is the magic, the QP's address, the MTU (2 bytes), max_dest_rd_atomic (1),
 * the length of the private data (2), and the private data, padded with zeros. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "vl_parts.h"

static const char magic[8] = "vlcore1"; /* the digit is the version */
enum { GREETING_BYTES = sizeof magic + VL_ADDRESS_BYTES + 2 + 1 + 2 + VL_PRIVATE_BYTES };
enum { READY = 'R', FINISHED = 'F' };

void vl_put_address(uint8_t **at, const struct vl_address *address)
{
    vl_put(at, address->lid, 2);
    vl_put(at, address->qpn, 3);
    vl_put(at, address->psn, 3);
    *at = mempcpy(*at, &address->gid, sizeof address->gid);
}

struct vl_address vl_get_address(const uint8_t **at)
{
    struct vl_address address;
    address.lid = (uint16_t)vl_get(at, 2);
    address.qpn = (uint32_t)vl_get(at, 3);
    address.psn = (uint32_t)vl_get(at, 3);
    memcpy(&address.gid, *at, sizeof address.gid);
    *at += sizeof address.gid;
    return address;
}

static bool send_greeting(struct vl_link *link, const void *data, size_t length,
                          struct vl_error *error)
{
    uint8_t bytes[GREETING_BYTES] = {0}, *at = mempcpy(bytes, magic, sizeof magic);
    vl_put_address(&at, &link->address);
    vl_put(&at, link->config.mtu, 2);
    vl_put(&at, link->config.max_dest_rd_atomic, 1);
    vl_put(&at, length, 2);
    if (length > 0)
        memcpy(at, data, length);
    return vl_tcp_send(link->socket, bytes, sizeof bytes, error);
}

/* False, with `link` untouched, unless every field is in range. */
static bool decode_greeting(const uint8_t bytes[GREETING_BYTES], struct vl_link *link)
{
    const uint8_t *at = bytes + sizeof magic;
    struct vl_address address = vl_get_address(&at);
    uint32_t mtu = (uint32_t)vl_get(&at, 2);
    uint8_t reads = (uint8_t)vl_get(&at, 1);
    size_t length = vl_get(&at, 2);
    if (memcmp(bytes, magic, sizeof magic) != 0 || mtu < 256 || mtu > 4096 || !powerof2(mtu) ||
        length > VL_PRIVATE_BYTES)
        return false;
    link->peer_address = address;
    link->peer_mtu = mtu;
    link->peer_max_dest_rd_atomic = reads;
    link->peer_data_length = length;
    memcpy(link->peer_data, at, length);
    return true;
}

static enum vl_verdict judge_greeting(int socket, const uint8_t *bytes, size_t length)
{
    (void)socket;
    if (length < GREETING_BYTES)
        return memcmp(bytes, magic, MIN(length, sizeof magic)) == 0 ? VL_INCOMPLETE : VL_JUNK;
    return decode_greeting(bytes, &(struct vl_link){0}) ? VL_COMPLETE : VL_JUNK;
}

static bool receive_greeting(struct vl_link *link, int timeout_ms, struct vl_error *error)
{
    uint8_t bytes[GREETING_BYTES];
    return vl_tcp_receive(link->socket, bytes, sizeof bytes, timeout_ms, error) &&
           (decode_greeting(bytes, link) ||
            vl_fail_with(error, "vl_start", EPROTO,
                         "the answer is not a valid greeting\n  Check the host and the port."));
}

bool vl_accept(struct vl_listener *listener, struct vl_link *link, int timeout_ms,
               struct vl_error *error)
{
    int socket = vl_tcp_accept(listener, judge_greeting, timeout_ms, error);
    *link = (struct vl_link){.socket = socket, .is_server = true};
    if (socket >= 0 && receive_greeting(link, 0, error))
        return true;
    vl_close(link, error);
    return false;
}

bool vl_connect(struct vl_link *link, const char *host, uint16_t port, int timeout_ms,
                struct vl_error *error)
{
    *link = (struct vl_link){.socket = vl_tcp_connect(NULL, host, port, timeout_ms, error)};
    return link->socket >= 0;
}

bool vl_start(struct vl_link *link, const void *data, size_t length, struct vl_error *error)
{
    struct vl_config *config = &link->config;
    if (length > VL_PRIVATE_BYTES)
        return vl_fail_with(error, "vl_start", EMSGSIZE,
                            "%zu bytes of private data\n  Send at most %d, and the rest by RDMA.",
                            length, VL_PRIVATE_BYTES);
    if (!link->is_server && !(send_greeting(link, data, length, error) &&
                              receive_greeting(link, config->handshake_ms, error)))
        return false;
    config->mtu = MIN(config->mtu, link->peer_mtu);
    config->max_rd_atomic = MIN(config->max_rd_atomic, link->peer_max_dest_rd_atomic);
    if (link->qp->qp_type != IBV_QPT_UD && !(vl_to_rtr(link, error) && vl_to_rts(link, error)))
        return false;
    /* A QP drops what arrives before it is in RTR, so neither side speaks up until now. */
    if (link->is_server)
        return send_greeting(link, data, length, error);
    link->peer_ready = true;
    return vl_tcp_send(link->socket, &(char){READY}, 1, error);
}

void vl_hear(struct vl_link *link)
{
    char word;
    ssize_t got = 0;
    while (!link->peer_gone && (got = recv(link->socket, &word, 1, 0)) > 0) {
        if (word == READY && !link->peer_ready)
            link->peer_ready = true;
        else if (word == FINISHED && !link->peer_finished)
            link->peer_finished = true;
        else
            link->peer_gone = true; /* whoever says this is not our peer */
    }
    link->peer_gone |= got == 0 || errno != EAGAIN;
}

static bool await_word(struct vl_link *link, const bool *heard, const char *call, int timeout_ms,
                       struct vl_error *error)
{
    int64_t start = vl_now();
    for (vl_hear(link); !*heard; vl_hear(link)) {
        if (link->peer_gone)
            return vl_fail_with(error, call, ECONNRESET, "the peer has gone");
        if (!vl_await_fd(link->socket, POLLIN, vl_time_left(start, timeout_ms), error))
            return vl_fail_with(error, call, error->code, "no word from the peer: %s",
                                strerror(error->code));
    }
    return true;
}

bool vl_await_ready(struct vl_link *link, int timeout_ms, struct vl_error *error)
{
    return await_word(link, &link->peer_ready, "vl_await_ready", timeout_ms, error);
}

/* Having all our own completions is not enough to leave. If our last ACK was lost, the peer
 * will send its last message again, and our QP must be there to answer. */
bool vl_shutdown(struct vl_link *link, struct vl_error *error)
{
    link->finish_sent = link->finish_sent || vl_tcp_send(link->socket, &(char){FINISHED}, 1, error);
    return link->finish_sent &&
           await_word(link, &link->peer_finished, "vl_shutdown", link->config.handshake_ms,
                      error) &&
           vl_stop(link, error);
}
