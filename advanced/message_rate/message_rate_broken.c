/* message_rate_broken: lets the send queue fill with unsignaled requests
 *
 * Symptom:  With --depth 128 or more it passes. With less, it times out while waiting for a
 *           completion, although no request has failed.
 * Cause:    It signals every 128th request, but the window holds fewer. The queue fills with
 *           unsignaled requests, and the one that would free them can never be posted.
 * Fix:      Take the interval from the size of the queue, so that a full window always holds a
 *           signaled request.
 * Run:      verbslab pair message_rate_broken -n 300
 */
/* message_rate: small WRITEs, made fast one step at a time.
 *
 * With small messages the link is not the limit. What counts is the cost of each request: a
 * round trip of waiting, a call, and trips over the PCIe bus between the CPU and the device. Each
 * step below removes one of those, or shares it among many requests.
 *
 * The rule: signal seldom, but at least once in every window. Only a completion frees places in
 * the send queue, so a queue that is full of unsignaled requests stays full.
 *
 *                  completed                           posted
 *                      v                                  v
 *     send queue   ... S | . . . S . . . S . . . S . . . S |     . unsignaled
 *                        |<----- at most one window ------>|     S signaled
 *                          ^^^^^^^
 *                          one chain, one call, one completion
 *
 * The client sends -n WRITEs in each step, and prints a table. The server only lends its memory,
 * and checks what is there at the end. Start at client(), then read run_step(). */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "../../common/run.h"

static const struct lesson lesson = {
    .name = "message_rate",
    .summary = "Sends small WRITEs in six ways, each cheaper than the last, and compares them.",
    .unit = "WRITEs in each step",
    .has = ON_CORE | HAS_DEPTH,
    .size = 32,
    .iters = 2000,
    .depth = 64,
};

/* Each step keeps the changes of those before it. */
enum step { ONE_BY_ONE, WINDOW, SIGNAL_SELDOM, INLINE, CHAIN, BATCH_POLLS, STEPS };
static const char *const names[STEPS] = {"one at a time", "a window",      "selective signalling",
                                         "inline data",   "chained posts", "batched polls"};
enum { MOST_AT_ONCE = 16 }; /* requests in a chain, and completions in a poll */

struct method {
    uint32_t window, signal_every, chain, poll_batch;
    unsigned flags;
};

static struct result {
    double rate;           /* WRITEs in a second */
    uint64_t posts, polls; /* calls of ibv_post_send, and of ibv_poll_cq that found something */
    uint64_t completions;
} results[STEPS];

static struct run run;
static struct vl_error error;
static struct vl_link conn;
static struct greeting peer;
static char *slots; /* on both sides, a ring of --depth slots for each step */
static struct ibv_mr *mr;

/* Messages count from 1, and that number is also the wr_id. A slot comes round again after `depth`
 * messages, and the window is no larger, so by then the device has finished with it. */
static size_t offset_of(enum step step, uint64_t message)
{
    return ((size_t)step * run.depth + message % run.depth) * run.size;
}

/* ---- The client ---- */

/* A step that helps here may not help your program. A chain makes a message wait for
 * others, so it suits a sender that has a backlog, and not one that wants low latency. */
static struct method method_of(enum step step)
{
    struct method m = {.window = 1, .signal_every = 1, .chain = 1, .poll_batch = 1};
    /* One at a time, each message costs a round trip. With many in flight, those overlap. */
    if (step >= WINDOW)
        m.window = run.depth;
    /* The device writes each completion over the bus, and we have to poll it. One will do for
     * many, since it covers all before it.
     * BUG: the rarer the cheaper, so this number was tuned once, with a deeper queue. */
    if (step >= SIGNAL_SELDOM)
        m.signal_every = 128;
    /* The device fetches a request, and then its data. Inline, the post copies the data into the
     * request, which saves the second fetch, and the buffer is free as soon as the call returns.
     * The room for it is small, and is asked for when the QP is made. */
    if (step >= INLINE && run.size <= conn.max_inline_data)
        m.flags = IBV_SEND_INLINE;
    /* Each call ends by ringing the device's "doorbell", a slow write to one of its registers. On
     * Soft-RoCE it is a system call. A chain of requests rings once. */
    if (step >= CHAIN)
        m.chain = MIN(MAX(m.window / 4, 1), MOST_AT_ONCE);
    /* Each poll takes the CQ's lock, and tells the device how far we have read. Once signals
     * are this rare, there is little left to save. */
    if (step >= BATCH_POLLS)
        m.poll_batch = MOST_AT_ONCE;
    return m;
}

/* Posts `count` messages from `first` on, in one call. If that fails, those before `refused` are
 * posted all the same. A program that wanted to go on would have to count them. */
static bool post_chain(enum step step, const struct method *m, uint64_t first, uint32_t count)
{
    struct ibv_sge sge[MOST_AT_ONCE];
    struct ibv_send_wr wr[MOST_AT_ONCE], *refused;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t message = first + i;
        size_t offset = offset_of(step, message);
        payload_fill(slots + offset, run.size, message);
        sge[i] = (struct ibv_sge){(uintptr_t)slots + offset, run.size, mr->lkey};
        /* The last one is signaled in any case. Nothing would ever cover those after it. */
        bool signaled = message % m->signal_every == 0 || message == run.iters;
        wr[i] = (struct ibv_send_wr){
            .wr_id = message,
            .next = i + 1 < count ? &wr[i + 1] : NULL,
            .opcode = IBV_WR_RDMA_WRITE,
            .sg_list = &sge[i],
            .num_sge = 1,
            .send_flags = m->flags | (signaled ? IBV_SEND_SIGNALED : 0),
            .wr.rdma = {peer.address + offset, peer.rkey},
        };
    }
    int result = ibv_post_send(conn.qp, wr, &refused);
    return result == 0 || post_failed("ibv_post_send", result);
}

/* A completion's wr_id says how far the queue has got, so nothing has to be counted. Test every
 * status of a batch: an unsignaled request that fails has a completion too. */
static bool poll_once(uint32_t most, uint64_t *completed, struct result *result)
{
    struct ibv_wc wc[MOST_AT_ONCE];
    int count = await_completions(&run, &conn, wc, (int)most, run.timeout_ms, "a completion");
    for (int i = 0; i < count; i++) {
        if (wc[i].status != IBV_WC_SUCCESS)
            return completion_failed(&wc[i], "a request");
        *completed = wc[i].wr_id;
        result->completions++;
    }
    result->polls++;
    return count > 0;
}

/* Post while a whole chain fits the window, and otherwise poll. The window guards both the send
 * queue and the slots: signaled or not, a request holds its place until a completion covers it. */
static bool run_step(enum step step, struct result *result)
{
    struct method m = method_of(step);
    uint64_t start = now();
    for (uint64_t posted = 0, completed = 0; completed < run.iters;) {
        uint32_t count = (uint32_t)MIN(m.chain, run.iters - posted);
        if (count > 0 && posted + count - completed <= m.window) {
            if (!post_chain(step, &m, posted + 1, count))
                return false;
            posted += count;
            result->posts++;
        } else if (!poll_once(m.poll_batch, &completed, result)) {
            return false;
        }
    }
    result->rate = (double)run.iters / in_seconds(now() - start);
    return true;
}

/* All steps use one QP, and each ends with its queue empty, so none inherits work from the last.
 * A step's time runs to its last completion: posting alone proves nothing about the rate. */
static bool client(void)
{
    for (enum step step = 0; step < STEPS; step++)
        if (!run_step(step, &results[step]))
            return false;
    /* An empty SEND ends the run. Its completion at the server says that the WRITEs are there. */
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *refused;
    int result = ibv_post_send(conn.qp, &wr, &refused);
    return (result == 0 || post_failed("ibv_post_send", result)) &&
           poll_once(1, &(uint64_t){0}, &(struct result){0});
}

/* Read the counts first. Signalling divides the completions, chaining the posts, and batching the
 * polls. The window and inline data change no count: they shorten the waits. */
static void print_table(void)
{
    printf("%-22s%12s%10s%10s%13s\n", "step", "WRITEs/s", "posts", "polls", "completions");
    for (struct result *r = results; r < results + STEPS; r++)
        printf("%-22s%12.0f%10" PRIu64 "%10" PRIu64 "%13" PRIu64 "\n", names[r - results], r->rate,
               r->posts, r->polls, r->completions);
    if (run.size > conn.max_inline_data)
        printf("%s would not inline %u bytes, so that step changed nothing.\n", conn.device.name,
               run.size);
    puts("A software device has no PCIe bus, so it cannot show what signalling, inline data and\n"
         "batched polls save there. The counts hold on any device; the rates are this one's.");
}

/* ---- The server ---- */

/* Later messages have overwritten the earlier ones, so only the last ring of each step is there
 * to check. Nobody reads in between, which is why this lesson needs no credits. */
static bool server(void)
{
    struct ibv_wc wc;
    if (await_completions(&run, &conn, &wc, 1, VL_FOREVER, "the end of the run") < 0)
        return false;
    if (wc.status != IBV_WC_SUCCESS)
        return completion_failed(&wc, "the receive");
    run.iters = peer.iters;
    for (enum step step = 0; step < STEPS; step++)
        for (uint64_t message = run.iters; message > run.iters - MIN(run.depth, run.iters);
             message--)
            if (!payload_check(slots + offset_of(step, message), run.size, message))
                return false;
    return true;
}

/* Inline room makes every entry of the send queue larger, so ask for no more than is used. No call
 * tells the limit. vl_create() tries, falls back to none, and leaves the answer in the link. */
static bool prepare(void)
{
    run.config.max_send_wr = run.depth;
    run.config.max_recv_wr = 1;
    run.config.max_inline_data = run.is_server ? 0 : run.size;
    run.config.access = run.is_server ? IBV_ACCESS_REMOTE_WRITE : 0;
    if (!vl_create(&conn, &run.device, &run.config, &error))
        return core_failed(&error);
    size_t bytes = (size_t)STEPS * run.depth * run.size;
    unsigned access = run.is_server ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
    if (!(slots = memory_alloc(bytes)))
        return false;
    if (!(mr = ibv_reg_mr(run.device.pd, slots, bytes, access)))
        return registration_failed();
    struct ibv_recv_wr wr = {.num_sge = 0}, *refused;
    int result = run.is_server ? ibv_post_recv(conn.qp, &wr, &refused) : 0;
    return result == 0 || post_failed("ibv_post_recv", result);
}

int main(int argc, char **argv)
{
    conn.socket = -1; /* so that vl_close() is safe, however early we fail */
    bool ok = run_open(&run, parse_options(&lesson, argc, argv)) && meet_peer(&run, &conn) &&
              prepare() && start_link(&run, &conn, run.is_server ? mr : NULL, &peer) &&
              (run.is_server ? server() : client()) &&
              (vl_shutdown(&conn, &error) || core_failed(&error));
    if (ok && !run.is_server && !run.options.json)
        print_table();

    ok = (vl_close(&conn, &error) || core_failed(&error)) && ok;
    ok = deregister(mr) && ok;
    free(slots);
    ok = run_close(&run) && ok;
    run.done = run.iters;
    run.bytes = STEPS * run.iters * run.size;
    struct figure figures[] = {{"last_rate", "last step:", results[STEPS - 1].rate, "WRITEs/s"},
                               {0}};
    if (run.is_server)
        return ok && run_report(&run, "the last ring of each verified", NULL) ? 0 : 1;
    return ok && run_report(&run, NULL, figures) ? 0 : 1;
}
