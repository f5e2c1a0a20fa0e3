/* atomics: a counter and a lock in the server's memory, shared by all its clients.
 *
 * An atomic is one-sided, like a READ or a WRITE. The server's device reads one 64-bit word,
 * changes it, and sends back the old value, and lets no other atomic in between. There are two:
 *
 *     fetch-and-add(n)              word = word + n
 *     compare-and-swap(old, new)    word = new, but only if the word is `old`
 *
 * The rule: a word that several clients change is changed by an atomic, or under a lock.
 *
 *       client A               server's memory               client B
 *          |--- add 1 -----------> counter <----------- add 1 ---|
 *          |<-- was 6 ------------    8    ------------ was 7 -->|
 *          |--- swap 0 for A ----->  lock  <---- swap 0 for B ---|
 *          |<-- was 0: ours -------    A    --- was A: again ... |
 *          |--- READ, WRITE ------> total                        |
 *          |--- swap A for 0 ----->  lock                        |
 *
 * Each client adds 1 to the counter -n times. Then it adds -n to the total, ten at a time, under
 * the lock. The server's program takes no part, and checks both at the end. Start at client(). */
#define _GNU_SOURCE
#include <endian.h>
#include <stdalign.h>
#include <stddef.h>
#include <sys/param.h>

#include "../../common/run.h"

static const struct lesson lesson = {
    .name = "atomics",
    .summary = "Clients share a counter by fetch-and-add, and a lock by compare-and-swap.",
    .unit = "additions",
    .has = ON_CORE | HAS_CLIENTS | HAS_CONSUMER_DELAY,
    .iwarp_lacks = "atomics",
};

/* An atomic's word has exactly 8 bytes, at an address that is a multiple of 8. Any other
 * address fails the request, and with it the QP. Some 32-bit compilers need to be told. */
static struct shared {
    alignas(8) uint64_t counter; /* changed only by fetch-and-add */
    uint64_t lock;               /* 0, or its holder's token */
    uint64_t total;              /* big-endian; READ and written by whoever holds the lock */
} shared;

static struct run run;
static struct vl_error error;
static struct vl_link conn;       /* the client's */
static struct greeting peer;      /* on the client: where the server has `shared` */
static alignas(8) uint64_t word;  /* the client's end of every request */
static struct ibv_mr *mr;         /* covers `shared` or `word` */
static uint64_t posted, refusals; /* requests, and times that the lock was taken */
static uint64_t counting_time;    /* of the first part, in nanoseconds */

/* ---- The client ---- */

/* Posts a request on `word`, and waits for it. An atomic's old value lands there as a READ's
 * data would, and like that, it may be looked at only after the completion. */
static bool perform(struct ibv_send_wr wr, const char *name)
{
    struct ibv_sge sge = {(uintptr_t)&word, sizeof word, mr->lkey};
    wr.wr_id = ++posted;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.send_flags = IBV_SEND_SIGNALED;
    int result = ibv_post_send(conn.qp, &wr, &(struct ibv_send_wr *){NULL});
    if (result != 0)
        return post_failed("ibv_post_send", result);
    /* If the answer is lost, our device asks again, and the server's repeats its answer from
     * memory: it does not add twice. But if the request fails, we cannot know whether it added. */
    struct ibv_wc wc;
    return await_completions(&run, &conn, &wc, 1, run.timeout_ms, name) > 0 &&
           (wc.status == IBV_WC_SUCCESS || completion_failed(&wc, name));
}

/* A READ or a WRITE copies bytes as they are, so their byte order is our business. */
static bool copy(enum ibv_wr_opcode opcode, size_t offset)
{
    struct ibv_send_wr wr = {.opcode = opcode, .wr.rdma = {peer.address + offset, peer.rkey}};
    return perform(wr, opcode == IBV_WR_RDMA_READ ? "a READ" : "a WRITE");
}

/* One request, so no other client can come between the reading and the writing. The old value
 * is a ticket that nobody else gets: a place in a shared log, say.
 *
 * The operands and the old value are numbers, not bytes: the devices convert them for the wire,
 * so there is no htobe64() here. Note wr.atomic. Its rkey is not where wr.rdma has it. */
static bool add_to_counter(uint64_t amount)
{
    struct ibv_send_wr wr = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD};
    wr.wr.atomic.remote_addr = peer.address + offsetof(struct shared, counter);
    wr.wr.atomic.rkey = peer.rkey;
    wr.wr.atomic.compare_add = amount;
    return perform(wr, "a fetch-and-add");
}

/* The completion says "success" whether it swapped or not. Only the old value tells. */
static bool compare_and_swap(size_t offset, uint64_t expected, uint64_t wanted)
{
    struct ibv_send_wr wr = {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP};
    wr.wr.atomic.remote_addr = peer.address + offset;
    wr.wr.atomic.rkey = peer.rkey;
    wr.wr.atomic.compare_add = expected;
    wr.wr.atomic.swap = wanted;
    return perform(wr, "a compare-and-swap");
}

/* Nothing wakes us when the lock is free, so ask again. Each try is a round trip, and delays the
 * holder's own requests, so pause for longer each time. The lock is not fair.
 *
 * Nor does anything free the lock when its holder dies. All that we can see is the same token
 * for too long. To take the lock from it would be unsafe: it may be only slow, and WRITE yet. */
static bool take_lock(uint64_t token)
{
    uint64_t holder = 0, since = 0, pause = 10 * MICROSECOND;
    while (compare_and_swap(offsetof(struct shared, lock), 0, token)) {
        if (word == 0)
            return true;
        if (word != holder)
            holder = word, since = now();
        else if (now() - since > run.options.timeout)
            return fail("the lock's holder has not let go of it in %g s\n"
                        "  If it has died, start the server again. If it is slow, raise --timeout.",
                        in_seconds(run.options.timeout));
        refusals++;
        pause_for(pause);
        pause *= pause < 10 * MILLISECOND ? 2 : 1;
    }
    return false;
}

/* Release by an atomic too: then only atomics touch the word, and we learn whose the lock was. */
static bool release_lock(uint64_t token)
{
    return compare_and_swap(offsetof(struct shared, lock), token, 0) &&
           (word == token || fail("the lock was not ours any more\n  Does every client take it?"));
}

/* Three steps, which are safe only because of the lock. With that, they could as well be any
 * number of steps, on data of any size. The WRITE has completed before the lock is released. */
static bool add_to_total(uint64_t amount, uint64_t token)
{
    if (!take_lock(token) || !copy(IBV_WR_RDMA_READ, offsetof(struct shared, total)))
        return false;
    pause_for(run.options.consumer_delay); /* stands in for real work */
    word = htobe64(be64toh(word) + amount);
    return copy(IBV_WR_RDMA_WRITE, offsetof(struct shared, total)) && release_lock(token);
}

/* An addition by atomic is one round trip, however many clients there are. One under the lock is
 * four at best, and all the others wait meanwhile. So use a lock only for what does not fit in one
 * word. The client needs no receive at all, and LOCAL_WRITE only for the old values. */
static bool client(void)
{
    if (!(mr = ibv_reg_mr(run.device.pd, &word, sizeof word, IBV_ACCESS_LOCAL_WRITE)))
        return registration_failed();
    if (!meet_peer(&run, &conn) ||
        !(vl_create(&conn, &run.device, &run.config, &error) || core_failed(&error)) ||
        !start_link(&run, &conn, NULL, &peer))
        return false;
    for (uint64_t round = 0; round < run.iters; round++)
        if (!add_to_counter(1))
            return false;
    counting_time = now() - run.started;
    /* A token is never 0, and tells one holding from the next. The number of our QP at the
     * server is one that no other client has. */
    for (uint64_t amount; (amount = MIN(10, run.iters - run.done)) > 0; run.done += amount)
        if (!add_to_total(amount, ((uint64_t)conn.peer_address.qpn << 40) + run.done))
            return false;
    return vl_shutdown(&conn, &error) || core_failed(&error);
}

/* ---- The server ---- */

/* Every client gets the same address and rkey, and with them the power to ignore the lock. */
static bool admit(struct vl_link *link, unsigned place)
{
    (void)place;
    struct greeting client;
    if (!(vl_create(link, &run.device, &run.config, &error) || core_failed(&error)) ||
        !start_link(&run, link, mr, &client))
        return false;
    run.done += client.iters;
    return true;
}

/* serve_clients() accepts each client, and waits for it to finish. The server never polls for the
 * atomics, because they give it no completion. Its QPs only have to exist. */
static bool server(void)
{
    /* Atomics have an access flag of their own, which both the QP and the region need. */
    run.config.access = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    mr = ibv_reg_mr(run.device.pd, &shared, sizeof shared,
                    run.config.access | IBV_ACCESS_LOCAL_WRITE);
    if (!mr)
        return registration_failed();
    if (!serve_clients(&run, admit, NULL))
        return false;

    /* Only now, with every QP gone, does our CPU touch the words. The device's atomic_cap says
     * how far atomicity reaches. IBV_ATOMIC_HCA, the usual answer, means: among the atomics of
     * this one device. Then even C11's atomic_fetch_add() here could lose an update, and a server
     * that wants its turn has to use a QP like everyone else. Only IBV_ATOMIC_GLOB includes the
     * CPU and other devices.
     *
     * The device keeps an atomic's word in our own byte order, so the counter needs no be64toh(). */
    if (shared.counter != run.done || be64toh(shared.total) != run.done)
        return fail("after %" PRIu64 " additions, the counter is %" PRIu64
                    " and the total is %" PRIu64
                    "\n  Updates were lost. Can one client come between another's requests?",
                    run.done, shared.counter, be64toh(shared.total));
    return true;
}

int main(int argc, char **argv)
{
    conn.socket = -1; /* so that vl_close() is safe, however early we fail */
    bool ok = run_open(&run, parse_options(&lesson, argc, argv)) &&
              (run.device.limits.atomic_cap != IBV_ATOMIC_NONE ||
               fail("%s has no atomics\n  Choose another device with -d.", run.device.name));
    /* Atomics count against the same two depths as READs do. With 0, none would get through. */
    run.config.max_rd_atomic = run.config.max_dest_rd_atomic = 1;
    run.config.max_send_wr = run.config.max_recv_wr = 1;
    ok = ok && (run.is_server ? server() : client());

    ok = (vl_close(&conn, &error) || core_failed(&error)) && ok;
    ok = deregister(mr) && ok;
    ok = run_close(&run) && ok;
    run.bytes = run.done * sizeof word;
    struct figure figures[] = {
        {"fetch_add_usec", "to add 1:", (double)counting_time / 1e3 / (double)run.iters, "us"},
        {"lock_refusals", "found the lock taken:", (double)refusals, NULL},
        {0},
    };
    if (run.is_server)
        return ok && run_report(&run, "and the counter and the total are exact", NULL) ? 0 : 1;
    return ok && run_report(&run, NULL, figures) ? 0 : 1;
}
