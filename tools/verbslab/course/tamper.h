/* Compiled into a lesson that serves as the marker's peer, to make it misbehave once.
 * The environment variable TAMPER says how:
 *
 *   post N BYTE   flips a bit of that byte, in the Nth request that is long enough to have it
 *   fill N BYTE   the same in the Nth payload that is made, for data that is READ or summed
 *   pause N       says "pausing" and does nothing for 2 s, before the Nth request
 *
 * Such a peer checks no payload, so only the student's program can notice the wrong byte. */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "payload.h"

static void tamper(const char *occasion, unsigned char *bytes, size_t length)
{
    static unsigned long count;
    char *plan = getenv("TAMPER");
    if (!plan || strncmp(plan, occasion, strlen(occasion)) != 0)
        return;
    payload_stop_checking();
    unsigned long turn = strtoul(plan + strlen(occasion), &plan, 10);
    unsigned long byte = strtoul(plan, NULL, 10);
    if (byte >= length || ++count != turn)
        return;
    if (strcmp(occasion, "pause") == 0) {
        fputs("pausing\n", stderr);
        sleep(2);
    } else {
        bytes[byte] ^= 0x10;
    }
}

static inline int tampered_post(struct ibv_qp *qp, struct ibv_send_wr *wr,
                                struct ibv_send_wr **refused)
{
    for (const struct ibv_send_wr *one = wr; one; one = one->next)
        if (one->num_sge > 0) {
            unsigned char *bytes = (unsigned char *)(uintptr_t)one->sg_list->addr;
            tamper("post", bytes, one->sg_list->length);
            tamper("pause", bytes, one->sg_list->length);
        }
    return ibv_post_send(qp, wr, refused);
}

static inline void tampered_fill(void *buffer, size_t size, uint64_t sequence)
{
    payload_fill(buffer, size, sequence);
    tamper("fill", buffer, size);
}

#define ibv_post_send tampered_post
#define payload_fill tampered_fill
