#include <stdio.h>

#include "common/completions.h"
#include "common/connection.h"
#include "common/memory.h"

static const struct lesson lesson = {.name = "greet", .summary = "Says hello.", .unit = "messages"};
static struct connection c;
static struct ibv_mr *mr;
static char text[64];

static bool prepare(void)
{
    struct queue_plan plan = {.send_queue = 1, .recv_queue = 1, .completion_queue = 2};
    if (!connection_create(&c, plan))
        return false;
    if (!(mr = ibv_reg_mr(c.pd, text, sizeof text, IBV_ACCESS_LOCAL_WRITE)))
        return registration_failed();
    if (!c.is_server)
        return true;
    struct ibv_sge buffer = {(uintptr_t)text, sizeof text, mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &buffer, .num_sge = 1}, *bad = &wr;
    wr.wr_id = ledger_add_recv(&c.ledger);
    int error = ibv_post_recv(c.qp, &wr, &bad);
    return error == 0 || post_refused(&c.ledger, bad->wr_id, error);
}

static bool send_greeting(void)
{
    struct ibv_sge buffer = {(uintptr_t)text, (uint32_t)sprintf(text, "hello"), mr->lkey};
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_SEND, .sg_list = &buffer, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad = &wr;
    wr.wr_id = ledger_add_send(&c.ledger, &wr);
    int error = ibv_post_send(c.qp, &wr, &bad);
    return error == 0 || post_refused(&c.ledger, bad->wr_id, error);
}

int main(int argc, char **argv)
{
    struct options options = parse_options(&lesson, argc, argv);
    options.wanted.iters = 1; /* the run succeeds only if c.done reaches this */
    struct ibv_wc wc;
    bool ok = connection_open(&c, options) && prepare() && connection_start(&c) &&
              (c.is_server || send_greeting()) && completions_wait(&c, &wc, 1, "the greeting") > 0;
    if (ok && c.is_server)
        printf("the client says %.*s\n", (int)wc.byte_len, text);
    c.done = ok;

    ok = connection_finish(&c, ok);
    if (mr)
        ibv_dereg_mr(mr);
    connection_close(&c);
    return ok ? 0 : 1;
}
