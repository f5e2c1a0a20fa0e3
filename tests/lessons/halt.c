/* Preloaded into a lesson: stops the process just before it sends the TCP message whose
 * first byte is $HALT_BEFORE, so that a test can strike at an exact stage. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

ssize_t send(int socket, const void *bytes, size_t length, int flags)
{
    const char *first = getenv("HALT_BEFORE");
    if (first && *(const unsigned char *)bytes == strtol(first, NULL, 10)) {
        static volatile sig_atomic_t resumed;
        fputs("halting\n", stderr);
        if (!resumed++)
            raise(SIGSTOP);
    }
    return sendto(socket, bytes, length, flags, NULL, 0);
}
