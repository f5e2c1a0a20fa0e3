/* Prints how this kernel's Soft-RoCE answers the mistakes on which kernels have differed.
 * `make rxe-facts` runs it on each kernel, for docs/hardware.md. Both QPs are on one host. */
#define _GNU_SOURCE
#include <poll.h>

#include "../verbcheck/cases/fixture.h"

enum { WAIT_MS = 3000 };

static void report(const char *what, struct end *end)
{
    struct ibv_wc wc;
    for (int waited = 0; waited < WAIT_MS; waited += 10, usleep(10000)) {
        if (ibv_poll_cq(end->cq, 1, &wc) == 1) {
            printf("%s: status %d\n", what, wc.status);
            return;
        }
    }
    printf("%s: no completion in %d ms\n", what, WAIT_MS);
}

static void wrong_keys(void)
{
    open_pair(DEFAULT);
    RECEIVE(b, 0, SGE(b, 0, 64));
    POST(a, SEND, (&(struct ibv_sge){(uintptr_t)a.buffer, 64, a.mr->lkey + 1}), SIGNALED);
    report("wrong lkey", &a);

    open_pair(DEFAULT);
    POST(a, RDMA_WRITE, SGE(a, 0, 64), SIGNALED, .wr.rdma = {(uintptr_t)b.buffer, b.mr->rkey + 1});
    report("wrong rkey", &a);
    struct pollfd events = {context->async_fd, POLLIN, 0};
    struct ibv_async_event event;
    while (poll(&events, 1, 300) == 1 && ibv_get_async_event(context, &event) == 0) {
        printf("  asynchronous event: %s\n", ibv_event_type_str(event.event_type));
        ibv_ack_async_event(&event);
    }
}

static void wrong_sizes(void)
{
    open_pair(DEFAULT);
    RECEIVE(b, 0, SGE(b, 0, 64));
    POST(a, SEND, SGE(a, 0, 128), SIGNALED);
    report("SEND too long, sender", &a);
    report("SEND too long, receiver", &b);

    create_pair(DEFAULT);
    a.attr.path_mtu = IBV_MTU_2048;
    connect_pair();
    RECEIVE(b, 0, SGE(b, 0, 4096));
    POST(a, SEND, SGE(a, 0, 4096), SIGNALED);
    report("different path MTUs", &a);
}

static void endless_retries(void)
{
    create_pair(DEFAULT);
    a.attr.rnr_retry = 7;
    connect_pair();
    POST(a, SEND, SGE(a, 0, 64), SIGNALED);
    report("no receive, rnr_retry 7", &a);
    CHECK(ibv_destroy_qp(a.qp) == 0);

    create_pair(DEFAULT);
    a.attr.retry_cnt = 7;
    bring_up(&a);
    POST(a, SEND, SGE(a, 0, 64), SIGNALED);
    report("no answer, retry_cnt 7", &a);
}

int main(void)
{
    create_pair(SHAPE(.depth = 500));
    printf("500 receives asked for: %u reported\n", a.cap.max_recv_wr);
    wrong_keys();
    wrong_sizes();
    endless_retries();
    return 0;
}
