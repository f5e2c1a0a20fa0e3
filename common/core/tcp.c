/* Plain sockets for the handshake, IPv4 or IPv6, all non-blocking. There is no RDMA here. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "vl_parts.h"

static struct addrinfo *resolve(const char *host, uint16_t port, struct vl_error *error)
{
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int code = getaddrinfo(host, service, &hints, &found);
    if (code != 0)
        vl_fail_with(
            error, "getaddrinfo", ENXIO,
            "cannot find the address of '%s': %s\n  Check the name, or give an IP address.", host,
            gai_strerror(code));
    return code == 0 ? found : NULL;
}

/* Returns -1, and leaves errno as it was. */
static int discard(int fd)
{
    int code = errno;
    close(fd);
    errno = code;
    return -1;
}

/* An accepted socket inherits these options from the listener's. */
static int open_socket(int family, const struct addrinfo *local)
{
    static const int options[][3] = {
        {SOL_SOCKET, SO_REUSEADDR, 1}, /* the last run's port is free at once */
        {IPPROTO_IPV6, IPV6_V6ONLY, 0},  {IPPROTO_TCP, TCP_NODELAY, 1},
        {SOL_SOCKET, SO_KEEPALIVE, 1}, /* notice a dead host after 30 + 9 * 5 seconds */
        {IPPROTO_TCP, TCP_KEEPIDLE, 30}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
    };
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (size_t i = 0; fd >= 0 && i < sizeof options / sizeof *options; i++)
        setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
    return fd >= 0 && local && bind(fd, local->ai_addr, local->ai_addrlen) != 0 ? discard(fd) : fd;
}

static bool watch(struct vl_listener *listener, int fd, uint32_t events, uint32_t place)
{
    struct epoll_event event = {.events = events, .data.u32 = place};
    return epoll_ctl(listener->fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

bool vl_listen(struct vl_listener *listener, const char *address, uint16_t port,
               struct vl_error *error)
{
    memset(listener, -1, sizeof *listener);
    int six = open_socket(AF_INET6, NULL); /* where there is IPv6, one socket serves both */
    const char *any = six >= 0 && close(six) == 0 ? "::" : "0.0.0.0";
    struct addrinfo *local = resolve(address ? address : any, port, error);
    if (!local)
        return false;
    bool ok = (listener->socket = open_socket(local->ai_family, local)) >= 0 &&
              listen(listener->socket, SOMAXCONN) == 0 &&
              (listener->fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
              watch(listener, listener->socket, EPOLLIN, VL_MAX_CALLERS);
    if (!ok) {
        vl_fail_with(error, "vl_listen", errno, "TCP port %u of %s: %s", port,
                     address ? address : "this host", strerror(errno));
        vl_listener_close(listener);
    }
    freeaddrinfo(local);
    return ok;
}

static void hang_up(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void vl_listener_close(struct vl_listener *listener)
{
    for (int i = 0; i < VL_MAX_CALLERS; i++)
        hang_up(&listener->callers[i]);
    hang_up(&listener->socket);
    hang_up(&listener->fd);
}

/* A new caller gets a free place. If there is none, the others give way in turn. */
static bool admit(struct vl_listener *listener, struct vl_error *error)
{
    int fd = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) /* any other error is the caller's own, and ends only that connection */
        return (errno != EMFILE && errno != ENFILE) || vl_fail(error, "accept", errno);
    uint32_t place = ++listener->next_caller % VL_MAX_CALLERS;
    for (int i = 0; i < VL_MAX_CALLERS && listener->callers[place] >= 0; i++)
        place = (place + 1) % VL_MAX_CALLERS;
    hang_up(&listener->callers[place]);
    /* Edge-triggered: half a request stays in the socket, and must wake us only once. */
    listener->callers[place] =
        watch(listener, fd, EPOLLIN | EPOLLRDHUP | EPOLLET, place) ? fd : discard(fd);
    return true;
}

/* Returns the caller's socket if its request is whole. */
static int look_at(struct vl_listener *listener, struct epoll_event event, vl_judge *judge)
{
    int fd = listener->callers[event.data.u32];
    uint8_t bytes[512];
    ssize_t got = recv(fd, bytes, sizeof bytes, MSG_PEEK);
    enum vl_verdict verdict = got > 0 ? judge(fd, bytes, (size_t)got) : VL_INCOMPLETE;
    bool closed = event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR);
    if (verdict == VL_INCOMPLETE && !closed)
        return -1;
    epoll_ctl(listener->fd, EPOLL_CTL_DEL, fd, NULL);
    listener->callers[event.data.u32] = -1;
    return verdict == VL_COMPLETE && !closed ? fd : discard(fd);
}

/* Waits on all callers at once, so that a silent one holds up no other. */
int vl_tcp_accept(struct vl_listener *listener, vl_judge *judge, int timeout_ms,
                  struct vl_error *error)
{
    int64_t start = vl_now();
    int fd = -1, ready, left;
    do {
        struct epoll_event event;
        left = vl_time_left(start, timeout_ms);
        ready = epoll_wait(listener->fd, &event, 1, left);
        if (ready > 0 && event.data.u32 < VL_MAX_CALLERS)
            fd = look_at(listener, event, judge);
        else if (ready > 0 && !admit(listener, error))
            return -1;
    } while (fd < 0 && ready > 0 && left != 0);
    if (fd < 0)
        vl_fail(error, "vl_accept", ready < 0 ? errno : ETIMEDOUT);
    return fd;
}

bool vl_await_fd(int fd, short events, int timeout_ms, struct vl_error *error)
{
    int ready = poll(&(struct pollfd){fd, events, 0}, 1, timeout_ms);
    return ready > 0 || vl_fail(error, "poll", ready < 0 ? errno : ETIMEDOUT);
}

static int try_connect(const struct addrinfo *to, const struct addrinfo *local, int timeout_ms)
{
    int fd = open_socket(to->ai_family, local);
    if (fd < 0 || (connect(fd, to->ai_addr, to->ai_addrlen) != 0 && errno != EINPROGRESS))
        return discard(fd);
    struct vl_error result = {0};
    if (vl_await_fd(fd, POLLOUT, timeout_ms, &result))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &result.code, &(socklen_t){sizeof result.code});
    /* On one host, a socket that is given the very port it calls connects to itself. */
    struct sockaddr_storage near = vl_tcp_address(fd, false), far = vl_tcp_address(fd, true);
    errno = result.code == 0 && memcmp(&near, &far, sizeof near) == 0 ? ECONNREFUSED : result.code;
    return errno ? discard(fd) : fd;
}

/* Tries each address of the host once, and gives each the whole timeout. */
int vl_tcp_connect(const char *from, const char *host, uint16_t port, int timeout_ms,
                   struct vl_error *error)
{
    struct addrinfo *local = from ? resolve(from, 0, error) : NULL;
    struct addrinfo *all = from && !local ? NULL : resolve(host, port, error);
    int fd = -1;
    for (const struct addrinfo *to = all; to && fd < 0; to = to->ai_next)
        if ((fd = try_connect(to, local, timeout_ms)) < 0)
            vl_fail_with(error, "connect", errno, "%s port %u: %s", host, port, strerror(errno));
    if (all)
        freeaddrinfo(all);
    if (local)
        freeaddrinfo(local);
    return fd;
}

/* For the few bytes of a handshake, which always fit the socket's buffer. */
bool vl_tcp_send(int socket, const void *bytes, size_t length, struct vl_error *error)
{
    return send(socket, bytes, length, MSG_NOSIGNAL) == (ssize_t)length ||
           vl_fail_with(error, "send", ECONNRESET, "the peer has gone");
}

bool vl_tcp_receive(int socket, void *bytes, size_t length, int timeout_ms, struct vl_error *error)
{
    int64_t start = vl_now();
    for (size_t have = 0; have < length;) {
        ssize_t got = recv(socket, (char *)bytes + have, length - have, 0);
        if (got > 0)
            have += (size_t)got;
        else if (got == 0 || errno != EAGAIN)
            return vl_fail_with(error, "recv", ECONNRESET, "the peer has closed the connection");
        else if (!vl_await_fd(socket, POLLIN, vl_time_left(start, timeout_ms), error))
            return vl_fail_with(error, "recv", error->code, "no answer from the peer: %s",
                                strerror(error->code));
    }
    return true;
}

struct sockaddr_storage vl_tcp_address(int socket, bool remote)
{
    union {
        struct sockaddr_storage any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } given = {0}, plain = {0};
    (remote ? getpeername : getsockname)(socket, (struct sockaddr *)&given,
                                         &(socklen_t){sizeof given});
    if (given.any.ss_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&given.six.sin6_addr))
        return given.any;
    plain.four =
        (struct sockaddr_in){AF_INET, given.six.sin6_port, {given.six.sin6_addr.s6_addr32[3]}, {0}};
    return plain.any;
}
