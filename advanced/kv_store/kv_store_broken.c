/* kv_store_broken: believes what it read
 *
 * Symptom:  A GET returns a value that nobody has PUT: "wrong data", with one half from one
 *           message and the other from another.
 * Cause:    The READ ran while the server's CPU was copying a new value in. Its completion says
 *           that the bytes have come, not that they belong together.
 * Fix:      Compare the entry's checksum, and READ again if it is wrong.
 * Run:      verbslab pair --clients 2 kv_store_broken --clients 2 -n 50 --consumer-delay 5000
 */
/* kv_store: a key-value store. A GET is a one-sided READ, and a PUT is a SEND.
 *
 * A GET costs the server's CPU nothing, because it never hears of it. For the same reason it
 * cannot hold a GET back while it changes a value. The READ may then return some old bytes and
 * some new ones, a "torn read", and complete with success all the same.
 *
 * The rule: what is READ while its owner may write has to prove itself. Check it, and if it does
 * not add up, READ again.
 *
 *       client                        server's table                 server
 *          |--- SEND: PUT key, value ---------------------------------->|
 *          |                          | version | sum | new...old |  <--| copying
 *          |<========= READ ==========|  the sum is wrong: again        |
 *          |                          | version | sum | new...new |  <--| done
 *          |<========= READ ==========|  the sum is right               |
 *          |<-- SEND: the new version ----------------------------------|
 *
 * Why not PUT by WRITE? Then writers would need a lock, at two more round trips, and one that
 * died could leave an entry torn and locked for ever. Through the server's one thread they need
 * none, and no client can damage the table. Stores that are mostly read divide the work this way.
 *
 * A key is a number below KEYS, and every value has -s bytes. Start at get() and put(). */
#define _GNU_SOURCE
#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../../common/run.h"

static const struct lesson lesson = {
    .name = "kv_store",
    .summary = "A key-value store: GET by RDMA READ, PUT by SEND. Clients check every value.",
    .unit = "PUTs",
    .has = ON_CORE | HAS_CLIENTS | HAS_CONSUMER_DELAY,
    .size = 256,
    .least_size = sizeof(uint64_t),
    .iters = 200,
};

enum { KEYS = 16 };

/* An entry of the table, and also a PUT, which leaves version and sum to the server. The answer
 * to a PUT is just a version. The numbers are big-endian. */
struct entry {
    uint64_t sum; /* checksum of all that follows */
    uint64_t key;
    uint64_t version; /* how many PUTs this key has had */
    char value[];
};

enum { READ_ID, SEND_ID, RECEIVE_ID };
static const char *const requests[] = {"a READ", "a send", "a receive"};

/* One end of a connection. The client has one, and the server one for each client. */
static struct end {
    struct entry *put;         /* the request, in registered memory */
    uint64_t *answer;          /* and its answer */
    bool busy[RECEIVE_ID + 1]; /* by wr_id: whether such a request is outstanding */
} ends[MAX_AT_ONCE];

static struct run run;
static struct vl_error error;
static struct vl_link conn;        /* the client's */
static struct greeting peer;       /* on the client: where the table is */
static size_t entry_bytes, stride; /* the second is rounded up, to keep entries aligned */
static char *table, *messages;     /* the client's table is one entry, to READ into */
static struct ibv_mr *table_mr, *messages_mr;
static uint64_t newest[KEYS]; /* the client's: the latest version that it knows of */
static uint64_t gets, torn;

/* The sum covers the key and the version too. So a whole value cannot pass with another's version,
 * and in a store that moves its entries, a reader would notice that it had READ the wrong one. */
static uint64_t sum_of(const struct entry *entry)
{
    return htobe64(checksum(0, &entry->key, entry_bytes - sizeof entry->sum));
}

/* ---- Both sides ---- */

/* PUTs and their answers are pingpong's pattern: one message each way, and a receive posted before
 * whatever invites it. Both come from a region of their own, which the peer cannot reach. */
static bool post_receive(struct vl_link *link, struct end *end, void *buffer, size_t length)
{
    struct ibv_sge sge = {(uintptr_t)buffer, (uint32_t)length, messages_mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = RECEIVE_ID, .sg_list = &sge, .num_sge = 1}, *refused;
    int result = ibv_post_recv(link->qp, &wr, &refused);
    end->busy[RECEIVE_ID] = true;
    return result == 0 || post_failed("ibv_post_recv", result);
}

static bool post_send(struct vl_link *link, struct end *end, void *buffer, size_t length)
{
    struct ibv_sge sge = {(uintptr_t)buffer, (uint32_t)length, messages_mr->lkey};
    struct ibv_send_wr wr = {.wr_id = SEND_ID, .sg_list = &sge, .num_sge = 1}, *refused;
    wr.opcode = IBV_WR_SEND;
    wr.send_flags = IBV_SEND_SIGNALED;
    int result = ibv_post_send(link->qp, &wr, &refused);
    end->busy[SEND_ID] = true;
    return result == 0 || post_failed("ibv_post_send", result);
}

/* Each end has at most one request of each kind outstanding, so the kind can be the wr_id. */
static bool retire(struct end *end, const struct ibv_wc *wc, size_t expected_length)
{
    if (wc->status != IBV_WC_SUCCESS)
        return completion_failed(wc, requests[wc->wr_id]);
    end->busy[wc->wr_id] = false;
    return wc->wr_id != RECEIVE_ID || wc->byte_len == expected_length ||
           fail("a message has %u bytes\n  Both sides must run kv_store.", wc->byte_len);
}

/* ---- The server ---- */

/* READs go on during all of this. The pause stands for what can stop any thread in mid-copy: an
 * interrupt, or the scheduler. It makes a rare race a common one. */
static uint64_t put(uint64_t key, const char *value)
{
    struct entry *entry = (struct entry *)(table + key * stride);
    size_t half = run.size / 2;
    memcpy(entry->value, value, half);
    pause_for(run.options.consumer_delay);
    memcpy(entry->value + half, value + half, run.size - half);
    entry->key = htobe64(key);
    entry->version = htobe64(be64toh(entry->version) + 1);
    /* The order of these stores does not matter: a mixture of old and new fails the sum. */
    entry->sum = sum_of(entry);
    return entry->version;
}

/* A PUT can come before the last answer's completion. Then it waits for that buffer. */
static bool take(struct vl_link *link, unsigned place, const struct ibv_wc *wc)
{
    struct end *end = &ends[place];
    if (!retire(end, wc, entry_bytes))
        return false;
    if (end->busy[SEND_ID] || end->busy[RECEIVE_ID])
        return true;
    /* The key is about to become an index, and it is a stranger's. */
    uint64_t key = be64toh(end->put->key);
    if (key >= KEYS)
        return fail("a client sent the key %" PRIu64 "\n  Keys are below %d.", key, KEYS);
    *end->answer = put(key, end->put->value);
    run.done++;
    run.bytes += run.size;
    /* Repost before answering: the answer is the client's credit for its next PUT. */
    return post_receive(link, end, end->put, entry_bytes) &&
           post_send(link, end, end->answer, sizeof *end->answer);
}

/* The greeting gives the client the table's address and rkey. It needs nothing more for GETs. */
static bool admit(struct vl_link *link, unsigned place)
{
    ends[place].busy[SEND_ID] = false; /* whatever the last client here left */
    return (vl_create(link, &run.device, &run.config, &error) || core_failed(&error)) &&
           post_receive(link, &ends[place], ends[place].put, entry_bytes) &&
           start_link(&run, link, table_mr, NULL);
}

/* The test values are payloads whose number, modulo KEYS, is their key. */
static bool server(void)
{
    for (uint64_t key = 0; key < KEYS; key++) {
        payload_fill(ends->put->value, run.size, KEYS + key);
        put(key, ends->put->value);
    }
    return serve_clients(&run, admit, take);
}

/* ---- The client ---- */

/* A READ, a PUT and its answer can be outstanding together. Whichever completes is noted. */
static bool await(int wr_id)
{
    for (struct ibv_wc wc; ends->busy[wr_id];)
        if (await_completions(&run, &conn, &wc, 1, run.timeout_ms, requests[wr_id]) < 0 ||
            !retire(ends, &wc, sizeof *ends->answer))
            return false;
    return true;
}

/* The client works out the address itself, so the table's layout is a part of the protocol. A real
 * store would hash the key to find the place. One READ fetches the sum and all that it covers. */
static bool read_entry(uint64_t key)
{
    struct ibv_sge sge = {(uintptr_t)table, (uint32_t)entry_bytes, table_mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = READ_ID,
        .opcode = IBV_WR_RDMA_READ,
        .sg_list = &sge,
        .num_sge = 1,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {peer.address + key * stride, peer.rkey},
    };
    int result = ibv_post_send(conn.qp, &wr, &(struct ibv_send_wr *){NULL});
    ends->busy[READ_ID] = true;
    return (result == 0 || post_failed("ibv_post_send", result)) && await(READ_ID);
}

/* BUG: takes a READ that succeeded for a snapshot of the entry. */
static const struct entry *get(uint64_t key)
{
    return read_entry(key) ? (struct entry *)table : NULL;
}

/* What a user of the store may rely on: the value is one that somebody PUT under this key, and
 * it is no older than any that we have seen, or have PUT ourselves. */
static bool get_and_check(uint64_t key)
{
    const struct entry *entry = get(key);
    if (!entry)
        return false;
    uint64_t number, version = be64toh(entry->version);
    memcpy(&number, entry->value, sizeof number); /* a payload starts with its number */
    if (le64toh(number) % KEYS != key || version < newest[key])
        return fail("key %" PRIu64 " has an old value, or another key's\n"
                    "  Both sides must run kv_store.",
                    key);
    newest[key] = version;
    gets++;
    return payload_check(entry->value, run.size, le64toh(number));
}

/* One PUT of a random key. Until it is answered, keep reading that key: the worst moment. These
 * READs are behind the SEND on one QP, and yet may find the old value. The QP's order ends where
 * the SEND lands in a receive. It does not wait for the server's program. */
static bool put_and_watch(void)
{
    uint64_t number = KEYS + (uint64_t)random(), key = number % KEYS;
    ends->put->key = htobe64(key);
    payload_fill(ends->put->value, run.size, number);
    if (!post_receive(&conn, ends, ends->answer, sizeof *ends->answer) ||
        !post_send(&conn, ends, ends->put, entry_bytes))
        return false;
    for (uint64_t deadline = now() + run.options.timeout; ends->busy[RECEIVE_ID];)
        if (!get_and_check(key) ||
            (now() > deadline && !gave_up(run.options.timeout, "a PUT's answer")))
            return false;
    /* The PUT's own completion said only that it had arrived. The answer says that it is in the
     * table, so from here on no GET may return an older version. */
    newest[key] = MAX(newest[key], be64toh(*ends->answer));
    return await(SEND_ID) && get_and_check(key);
}

/* Clients never talk to each other, and take no lock. Each checks every value that it GETs, those
 * that other clients have PUT included. */
static bool client(void)
{
    if (!meet_peer(&run, &conn) ||
        !(vl_create(&conn, &run.device, &run.config, &error) || core_failed(&error)) ||
        !start_link(&run, &conn, NULL, &peer))
        return false;
    srandom(conn.peer_address.qpn); /* differs for each client */
    for (; run.done < run.iters; run.done++, run.bytes += run.size)
        if (!put_and_watch())
            return false;
    return vl_shutdown(&conn, &error) || core_failed(&error);
}

/* Two regions, so that the table's rkey opens nothing else, and opens that only for reading. */
static bool prepare(void)
{
    entry_bytes = sizeof(struct entry) + run.size;
    stride = (entry_bytes + 7) / 8 * 8;
    size_t places = run.is_server ? MIN(run.options.clients, MAX_AT_ONCE) : 1;
    size_t table_bytes = (run.is_server ? KEYS : 1) * stride, each = stride + sizeof *ends->answer;
    if (!(table = memory_alloc(table_bytes)) || !(messages = memory_alloc(places * each)))
        return false;
    for (size_t i = 0; i < places; i++)
        ends[i] = (struct end){(struct entry *)(messages + i * each),
                               (uint64_t *)(messages + i * each + stride),
                               {false}};
    run.config.access = run.is_server ? IBV_ACCESS_REMOTE_READ : 0;
    run.config.max_send_wr = 2; /* a PUT and a READ */
    run.config.max_recv_wr = 1;
    run.config.rnr_retry = 0;
    return ((table_mr = ibv_reg_mr(run.device.pd, table, table_bytes,
                                   run.config.access | IBV_ACCESS_LOCAL_WRITE)) &&
            (messages_mr =
                 ibv_reg_mr(run.device.pd, messages, places * each, IBV_ACCESS_LOCAL_WRITE))) ||
           registration_failed();
}

int main(int argc, char **argv)
{
    conn.socket = -1; /* so that vl_close() is safe, however early we fail */
    bool ok = run_open(&run, parse_options(&lesson, argc, argv)) && prepare() &&
              (run.is_server ? server() : client());

    ok = (vl_close(&conn, &error) || core_failed(&error)) && ok;
    ok = deregister(table_mr) && ok;
    ok = deregister(messages_mr) && ok;
    free(table);
    free(messages);
    ok = run_close(&run) && ok;
    struct figure figures[] = {{"gets", "GETs:", (double)gets, NULL},
                               {"torn_reads", "torn and read again:", (double)torn, NULL},
                               {0}};
    if (run.is_server)
        return ok && run_report(&run, NULL, NULL) ? 0 : 1;
    return ok && run_report(&run, "every value verified", figures) ? 0 : 1;
}
