/* Prints the microseconds that one operation takes, with QPS queue pairs connected in twos.
 *
 * Usage: checker_cost DEVICE PORT GID_INDEX send|register QPS COUNT     (GID_INDEX -1: use LIDs)
 *
 * `send` is a receive, a SEND and their completions, on each pair in turn. `register` is
 * ibv_reg_mr and ibv_dereg_mr of one page with remote access. */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_QPS = 1000, MESSAGE = 64, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qps[MAX_QPS];

static void need(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "checker_cost: cannot %s\n", what);
        exit(1);
    }
}

static struct ibv_context *open_device(const char *name)
{
    struct ibv_device **device = ibv_get_device_list(NULL);

    while (device && *device && strcmp(ibv_get_device_name(*device), name) != 0)
        device++;
    need(device && *device, "find the device");
    return ibv_open_device(*device);
}

static void connect_qp(struct ibv_qp *qp, uint32_t peer, struct ibv_ah_attr address)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .port_num = address.port_num,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = peer,
                               .ah_attr = address,
                               .timeout = 18,
                               .retry_cnt = 6};

    need(!ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
         "reach INIT");
    attr.qp_state = IBV_QPS_RTR;
    need(!ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                            IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
         "reach RTR");
    attr.qp_state = IBV_QPS_RTS;
    need(!ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                            IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
         "reach RTS");
}

static void set_up(struct ibv_context *context, int port, int gid, long count)
{
    struct ibv_port_attr state;

    need(context && !ibv_query_port(context, port, &state), "open the port");

    struct ibv_ah_attr address = {.is_global = gid >= 0,
                                  .port_num = port,
                                  .dlid = state.lid,
                                  .grh = {.sgid_index = gid, .hop_limit = 1}};
    need(gid < 0 || !ibv_query_gid(context, port, gid, &address.grh.dgid), "read the GID");
    pd = ibv_alloc_pd(context);
    cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    need(pd && cq, "create a PD and a CQ");
    mr = ibv_reg_mr(pd, calloc(MAX_QPS, MESSAGE), (size_t)MAX_QPS * MESSAGE, ACCESS);
    need(mr != NULL, "register the buffers");
    for (long i = 0; i < count; i++) {
        qps[i] = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
                                                              .recv_cq = cq,
                                                              .cap = {2, 2, 1, 1, 0},
                                                              .qp_type = IBV_QPT_RC,
                                                              .sq_sig_all = 1});
        need(qps[i] != NULL, "create a QP");
    }
    for (long i = 0; i < count; i++)
        connect_qp(qps[i], qps[i ^ 1]->qp_num, address);
}

static void send_once(long from)
{
    struct ibv_sge source = {(uintptr_t)mr->addr + from * MESSAGE, MESSAGE, mr->lkey};
    struct ibv_sge landing = {source.addr + MESSAGE, MESSAGE, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &landing, .num_sge = 1}, *bad_receive;
    struct ibv_send_wr send = {.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad_send;
    struct ibv_wc wc;

    need(!ibv_post_recv(qps[from + 1], &receive, &bad_receive) &&
             !ibv_post_send(qps[from], &send, &bad_send),
         "post");
    for (int done = 0, count; done < 2; done += count) {
        count = ibv_poll_cq(cq, 1, &wc);
        need(count == 0 || (count == 1 && wc.status == IBV_WC_SUCCESS), "complete a request");
    }
}

static void register_once(void)
{
    static _Alignas(4096) char page[4096];
    struct ibv_mr *region = ibv_reg_mr(pd, page, sizeof page, ACCESS);

    need(region && !ibv_dereg_mr(region), "register a page");
}

int main(int argc, char **argv)
{
    need(argc == 7, "run without DEVICE PORT GID_INDEX send|register QPS COUNT");

    long qp_count = strtol(argv[5], NULL, 10), count = strtol(argv[6], NULL, 10);
    int sends = strcmp(argv[4], "send") == 0;
    struct timespec start, end;

    need(qp_count >= 2 && qp_count <= MAX_QPS && qp_count % 2 == 0 && count > 0,
         "use these counts: QPS is even, from 2 to 1000");
    set_up(open_device(argv[1]), (int)strtol(argv[2], NULL, 10), (int)strtol(argv[3], NULL, 10),
           qp_count);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 0; i < count; i++) {
        if (sends)
            send_once(2 * i % qp_count);
        else
            register_once();
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.2f\n", ((double)(end.tv_sec - start.tv_sec) * 1e6 +
                      (double)(end.tv_nsec - start.tv_nsec) / 1e3) /
                         (double)count);
    return 0;
}
