/* The client of adder: peer COUNT LEAST SEED -p PORT HOST
 * It asks for COUNT sums, of numbers from LEAST to LEAST + 999. */
#define _GNU_SOURCE
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/vl.h"

enum { TIMEOUT_MS = 10000 }; /* every wait has one: the student's program may do anything */

static struct vl_error error;
static struct {
    uint32_t terms[2];
    uint64_t sum;
} buffers;

/* The first line that starts with "peer: " is the student's feedback. */
static void expect(bool ok, const char *what, const char *instead)
{
    if (!ok) {
        fprintf(stderr, "peer: expected %s, but: %s\n", what, instead);
        exit(1);
    }
}

static void ask(struct vl_link *link, uint32_t lkey, uint32_t a, uint32_t b)
{
    buffers.terms[0] = htobe32(a);
    buffers.terms[1] = htobe32(b);
    struct ibv_sge in = {(uintptr_t)&buffers.sum, 8, lkey},
                   out = {(uintptr_t)buffers.terms, 8, lkey};
    struct ibv_recv_wr receive = {.sg_list = &in, .num_sge = 1}, *bad_receive;
    struct ibv_send_wr send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad_send;
    send.send_flags = IBV_SEND_SIGNALED;
    expect(ibv_post_recv(link->qp, &receive, &bad_receive) == 0, "to post", "it was refused");
    expect(ibv_post_send(link->qp, &send, &bad_send) == 0, "to post", "it was refused");
    for (int i = 0; i < 2; i++) {
        struct ibv_wc wc;
        int count = vl_wait(link, &wc, 1, TIMEOUT_MS, &error);
        expect(count > 0, "a reply", count < 0 ? error.text : "your server finished");
        expect(wc.status == IBV_WC_SUCCESS, "a reply", ibv_wc_status_str(wc.status));
        expect(wc.opcode != IBV_WC_RECV || wc.byte_len == 8, "8 bytes", "the reply was shorter");
    }
    char got[80];
    snprintf(got, sizeof got, "%u + %u came back as %" PRIu64, a, b, be64toh(buffers.sum));
    expect(be64toh(buffers.sum) == (uint64_t)a + b, "the sum", got);
}

int main(int argc, char **argv)
{
    expect(argc == 7, "COUNT LEAST SEED -p PORT HOST", "got other words");
    uint32_t count = strtoul(argv[1], NULL, 10), least = strtoul(argv[2], NULL, 10);
    srandom(strtoul(argv[3], NULL, 10));
    struct vl_config config = vl_defaults();
    config.rnr_retry = 0; /* a missing receive fails at once */
    struct vl_device device;
    struct vl_link link;
    expect(vl_device_open(&device, &config, &error) &&
               vl_connect(&link, argv[6], strtoul(argv[5], NULL, 10), TIMEOUT_MS, &error) &&
               vl_create(&link, &device, &config, &error) && vl_start(&link, NULL, 0, &error),
           "to connect", error.text);
    struct ibv_mr *mr = ibv_reg_mr(device.pd, &buffers, sizeof buffers, IBV_ACCESS_LOCAL_WRITE);
    expect(mr, "to register memory", "it was refused");
    for (uint32_t i = 0; i < count; i++)
        ask(&link, mr->lkey, least + random() % 1000, least + random() % 1000);
    expect(vl_shutdown(&link, &error), "your vl_shutdown", error.text);
    return 0;
}
