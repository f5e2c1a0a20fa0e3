#define _GNU_SOURCE
#include "tcp.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "deadline.h"
#include "errors.h"

static struct addrinfo *resolve(const char *host, uint16_t port)
{
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int error = getaddrinfo(host, service, &hints, &found);
    if (error == 0)
        return found;
    fail("cannot find the address of '%s': %s\n  Check the name, or give an IP address.", host,
         gai_strerror(error));
    return NULL;
}

static void set_option(int socket, int level, int name, int value)
{
    setsockopt(socket, level, name, &value, sizeof value);
}

static int discard(int socket)
{
    int error = errno;
    close(socket);
    errno = error;
    return -1;
}

static int open_socket(int family, const struct addrinfo *local)
{
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return local && bind(fd, local->ai_addr, local->ai_addrlen) != 0 ? discard(fd) : fd;
}

static bool has_ipv6(void)
{
    int fd = open_socket(AF_INET6, NULL);
    return fd >= 0 && close(fd) == 0;
}

int tcp_listen(const struct options *o)
{
    const char *where = o->bind ? o->bind : has_ipv6() ? "::" : "0.0.0.0";
    struct addrinfo *local = resolve(where, o->tcp_port);
    if (!local)
        return -1;
    int fd = open_socket(local->ai_family, local);
    if (fd >= 0 && listen(fd, SOMAXCONN) != 0)
        fd = discard(fd);
    if (fd < 0)
        fail("cannot listen on TCP port %u of %s: %s\n  %s", o->tcp_port,
             o->bind ? o->bind : "this host", strerror(errno),
             errno == EADDRNOTAVAIL ? "--bind needs one of this host's addresses: `ip address`."
                                    : "Is another server running? Choose another port with -p.");
    freeaddrinfo(local);
    return fd;
}

int tcp_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static int try_connect(const struct addrinfo *to, const struct addrinfo *local, uint64_t deadline)
{
    int fd = open_socket(to->ai_family, local);
    if (fd < 0)
        return -1;
    if (connect(fd, to->ai_addr, to->ai_addrlen) != 0 && errno != EINPROGRESS)
        return discard(fd);
    int error = ETIMEDOUT;
    if (wait_until(&(struct pollfd){fd, POLLOUT, 0}, 1, deadline))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    struct sockaddr_storage near = tcp_local_address(fd), far = tcp_remote_address(fd);
    if (error == 0 && memcmp(&near, &far, sizeof near) == 0)
        error = ECONNREFUSED;
    errno = error;
    return error ? discard(fd) : fd;
}

static int keep_trying(const struct options *o, const struct addrinfo *all,
                       const struct addrinfo *local)
{
    uint64_t deadline = now() + o->timeout;
    int error = 0;
    for (int round = 0; now() < deadline && !interrupted(); round++) {
        for (const struct addrinfo *to = all; to; to = to->ai_next) {
            uint64_t patience = MAX(SECOND, o->timeout / 5);
            int fd = try_connect(to, local, MIN(deadline, now() + patience));
            if (fd >= 0)
                return fd;
            error = errno;
        }
        if (round == 0)
            note("no server at %s port %u yet (%s); retrying for up to %g s", o->host, o->tcp_port,
                 strerror(error), in_seconds(o->timeout));
        pause_for(50 * MILLISECOND);
    }
    fail("%s while waiting for a server at %s port %u: %s\n"
         "  Start the server there (the same command, without HOST), and check -p.",
         interrupted() ? "interrupted" : "timed out", o->host, o->tcp_port, strerror(error));
    return -1;
}

int tcp_connect(const struct options *o)
{
    struct addrinfo *local = o->bind ? resolve(o->bind, 0) : NULL;
    struct addrinfo *all = o->bind && !local ? NULL : resolve(o->host, o->tcp_port);
    int fd = all ? keep_trying(o, all, local) : -1;
    if (all)
        freeaddrinfo(all);
    if (local)
        freeaddrinfo(local);
    return fd;
}

void tcp_send(int socket, const void *bytes, size_t length)
{
    if (socket >= 0)
        send(socket, bytes, length, MSG_NOSIGNAL);
}

bool tcp_receive(int socket, void *buffer, size_t *have, size_t capacity)
{
    ssize_t got = recv(socket, (char *)buffer + *have, capacity - *have, 0);
    if (got > 0)
        *have += (size_t)got;
    return got > 0 || (got < 0 && errno == EAGAIN);
}

static struct sockaddr_storage unmapped(struct sockaddr_storage address)
{
    struct sockaddr_in6 six;
    memcpy(&six, &address, sizeof six);
    if (address.ss_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
        struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = six.sin6_port};
        memcpy(&four.sin_addr, &six.sin6_addr.s6_addr[12], sizeof four.sin_addr);
        memset(&address, 0, sizeof address);
        memcpy(&address, &four, sizeof four);
    }
    return address;
}

struct sockaddr_storage tcp_local_address(int socket)
{
    struct sockaddr_storage address = {0};
    getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return unmapped(address);
}

struct sockaddr_storage tcp_remote_address(int socket)
{
    struct sockaddr_storage address = {0};
    getpeername(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return unmapped(address);
}

const char *address_text(const struct sockaddr_storage *address)
{
    static char text[NI_MAXHOST];
    int error = getnameinfo((const struct sockaddr *)address, sizeof *address, text, sizeof text,
                            NULL, 0, NI_NUMERICHOST);
    return error ? "an unknown address" : text;
}
