#define _GNU_SOURCE
#include "run.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "core/vl_parts.h"
#include "meeting.h"

bool core_failed(const struct vl_error *error)
{
    if (error->code == ECONNRESET)
        return fail("the peer stopped early\n  Its own output says why, unless it was killed.");
    return fail("%s", error->text);
}

bool call_failed(const char *call)
{
    return fail("%s failed: %s\n  `verbslab doctor` checks the device and the limits.", call,
                strerror(errno));
}

bool completion_failed(const struct ibv_wc *wc, const char *request)
{
    return fail("%s failed: %s (status %d)\n  %s" SEE_DOCS, request, ibv_wc_status_str(wc->status),
                wc->status, vl_explain(wc->status));
}

bool no_client_came(void)
{
    return fail("timed out while waiting for a client\n"
                "  Start one with this host's name, or leave out --timeout to wait for ever.");
}

bool clients_failed(const struct run *run, unsigned count)
{
    return fail("%u of %u clients did not finish\n  The lines above, and their output, say why.",
                count, run->options.clients);
}

static bool open_device(struct run *run)
{
    const struct lesson *lesson = run->options.lesson;
    struct vl_error error;
    if (!vl_device_open(&run->device, &run->config, &error))
        return fail("%s\n  -d, -i and -g choose a device here. `verbslab pair %s` runs this on\n"
                    "  virtual hosts that have one.",
                    error.text, program_invocation_short_name);
    return run->device.transport != VL_IWARP ||
           fail("%s is an iWARP device, which only rdma_cm can connect%s%s\n"
                "  Choose a RoCE or InfiniBand device with -d. cm_echo runs on iWARP.",
                run->device.name, lesson->iwarp_lacks ? ", and Soft-iWARP has no " : "",
                lesson->iwarp_lacks ? lesson->iwarp_lacks : "");
}

bool run_open(struct run *run, struct options options)
{
    struct parameters given = options.wanted;
    apply_defaults(&given, options.lesson);
    *run = (struct run){!options.host, given.size,
                        given.depth,   given.rx_depth,
                        given.iters,   (int)(options.timeout / MILLISECOND),
                        options,       .config = core_config(&options)};
    run->config.mtu = given.mtu;
    run->config.handshake_ms = MAX(run->config.handshake_ms, run->timeout_ms);
    if (options.lesson->has & ON_RDMA_CM)
        return true;
    if (!open_device(run))
        return false;
    if (!run->is_server)
        return true;
    struct vl_error error;
    run->listening = vl_listen(&run->listener, options.bind, options.tcp_port, &error);
    if (!run->listening)
        return fail("%s\n  Is another server running? Check -p and --bind.", error.text);
    note("waiting for a client on TCP port %u", options.tcp_port);
    return true;
}

int idle_timeout_ms(const struct run *run)
{
    return run->options.timeout_given ? run->config.handshake_ms : VL_FOREVER;
}

bool meet_peer(struct run *run, struct vl_link *link)
{
    if (!run->is_server) {
        *link = (struct vl_link){.socket = call_server(&run->options)};
        return link->socket >= 0;
    }
    struct vl_error error;
    bool met;
    while (!(met = vl_accept(&run->listener, link, idle_timeout_ms(run), &error)) &&
           error.code == EINTR)
        continue;
    vl_listener_close(&run->listener); /* so that a second client is told at once */
    return met || (error.code == ETIMEDOUT ? no_client_came() : core_failed(&error));
}

/* A greeting is the lesson's name, -s (4 bytes), --depth (4), -n (8), an address (8) and an
 * rkey (4). The first three have to be the same on both sides. */
enum { GREETING_BYTES = LESSON_NAME_BYTES + 4 + 4 + 8 + 8 + 4 };

bool start_link(struct run *run, struct vl_link *link, const struct ibv_mr *offered,
                struct greeting *theirs)
{
    const char *name = run->options.lesson->name;
    uint8_t mine[GREETING_BYTES] = {0}, *to = mine + LESSON_NAME_BYTES;
    memcpy(mine, name, strnlen(name, LESSON_NAME_BYTES));
    vl_put(&to, run->size, 4);
    vl_put(&to, run->depth, 4);
    vl_put(&to, run->iters, 8);
    vl_put(&to, offered ? (uintptr_t)offered->addr : 0, 8);
    vl_put(&to, offered ? offered->rkey : 0, 4);
    struct vl_error error;
    if (!vl_start(link, mine, sizeof mine, &error))
        return core_failed(&error);

    if (link->peer_data_length != sizeof mine ||
        memcmp(link->peer_data, mine, LESSON_NAME_BYTES) != 0)
        return fail("the peer does not run %s\n  Start the same lesson on both sides.", name);
    const uint8_t *from = link->peer_data + LESSON_NAME_BYTES;
    uint64_t size = vl_get(&from, 4), depth = vl_get(&from, 4);
    if (size != run->size || depth != run->depth)
        return fail("the two sides differ: %s is %u here and %" PRIu64 " at the peer\n"
                    "  Give both the same value.",
                    size != run->size ? "-s" : "--depth",
                    size != run->size ? run->size : run->depth, size != run->size ? size : depth);
    struct greeting greeting;
    greeting.iters = vl_get(&from, 8);
    greeting.address = vl_get(&from, 8);
    greeting.rkey = (uint32_t)vl_get(&from, 4);
    if (greeting.iters == 0 || greeting.iters > MAX_ITERS)
        return fail("the peer's -n is out of range\n  Build both sides from the same sources.");
    if (theirs)
        *theirs = greeting;
    run->started = run->started ? run->started : now();
    return true;
}

int await_completions(const struct run *run, struct vl_link *link, struct ibv_wc *wc, int max,
                      int timeout_ms, const char *waiting_for)
{
    struct vl_error error;
    int count;
    do
        count = vl_wait(link, wc, max, link->peer_finished ? run->timeout_ms : timeout_ms, &error);
    while (count == 0 || (count < 0 && error.code == EINTR));
    if (count < 0 && error.code == ETIMEDOUT)
        gave_up(run->options.timeout, waiting_for);
    else if (count < 0)
        core_failed(&error);
    return count;
}

bool run_close(struct run *run)
{
    run->elapsed = run->elapsed ? run->elapsed : now() - run->started;
    if (run->listening)
        vl_listener_close(&run->listener);
    struct vl_error error;
    return vl_device_close(&run->device, &error) || core_failed(&error);
}

/* Each step can be undone, so a change to any one word always changes the result. */
static uint64_t mix(uint64_t sum, uint64_t word)
{
    sum = (sum ^ le64toh(word)) * UINT64_C(0x9e3779b97f4a7c15);
    return sum << 29 | sum >> 35;
}

uint64_t checksum(uint64_t sum, const void *bytes, size_t length)
{
    const char *at = bytes;
    uint64_t word, rest = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < length / sizeof word; i++) {
        memcpy(&word, at + i * sizeof word, sizeof word);
        sum = mix(sum, word);
    }
    memcpy(&rest, at + length - length % sizeof word, length % sizeof word);
    return mix(mix(sum, rest), htole64(length));
}
