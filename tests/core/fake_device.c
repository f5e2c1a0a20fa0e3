/* The core against devices that the lab does not have, and against bad greetings on loopback.
 * The verbs defined here take the place of libibverbs' own. They behave as the sources of the
 * drivers say; no real adapter is involved. */
#include "checks.h"

#include <netinet/tcp.h>

/* ---- The fake ---- */

struct fake {
    struct ibv_device device;
    bool down, infiniband, needs_grh, forbidden, refuses_inline;
    uint32_t inline_limit;
    int reads;           /* its limit, both ways; 0 stands for 16 */
    const char *gids[4]; /* one that starts with '!' is RoCE v1 */
};

static struct fake machine[4];
static int open_contexts;
static struct ibv_qp_attr moved[IBV_QPS_ERR + 1]; /* the last move to each state */

static struct fake *fake_of(struct ibv_context *context)
{
    return (struct fake *)context->device;
}

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[5];
    for (*count = 0; *count < 4 && machine[*count].device.name[0]; ++*count)
        list[*count] = &machine[*count].device;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    memset(list, 0, 5 * sizeof(void *));
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

static void *copy_of(const void *object, size_t size)
{
    void *copy = malloc(size);
    OK(copy != NULL);
    return memcpy(copy, object, size);
}
#define NEW(type, ...) copy_of(&(struct type){__VA_ARGS__}, sizeof(struct type))
#define DESTROYER(name, type)                                                                      \
    int name(struct type *object)                                                                  \
    {                                                                                              \
        free(object);                                                                              \
        return 0;                                                                                  \
    }
DESTROYER(ibv_dealloc_pd, ibv_pd)
DESTROYER(ibv_destroy_comp_channel, ibv_comp_channel)
DESTROYER(ibv_destroy_cq, ibv_cq)
DESTROYER(ibv_destroy_qp, ibv_qp)

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    errno = EACCES;
    if (((struct fake *)device)->forbidden)
        return NULL;
    open_contexts++;
    return NEW(ibv_context, .device = device, .async_fd = -1);
}

int ibv_close_device(struct ibv_context *context)
{
    open_contexts--;
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    int reads = fake_of(context)->reads ? fake_of(context)->reads : 16;
    *attr = (struct ibv_device_attr){
        .phys_port_cnt = 1, .max_qp_rd_atom = reads, .max_qp_init_rd_atom = reads};
    return 0;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    const struct fake *f = fake_of(context);
    *(struct ibv_port_attr *)attr = (struct ibv_port_attr){
        .state = f->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .active_mtu = IBV_MTU_2048,
        .gid_tbl_len = 4,
        .lid = f->infiniband ? 0x0102 : 0,
        .link_layer = f->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
        .flags = f->needs_grh ? IBV_QPF_GRH_REQUIRED : 0};
    return port == 1 ? 0 : EINVAL;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *table, size_t room,
                             uint32_t flags __attribute__((unused)),
                             size_t size __attribute__((unused)))
{
    const struct fake *f = fake_of(context);
    size_t count = 0;
    for (uint32_t i = 0; i < 4 && count < room; i++) {
        if (!f->gids[i])
            continue;
        bool v1 = f->gids[i][0] == '!';
        table[count] = (struct ibv_gid_entry){.gid_index = i, .port_num = 1};
        table[count].gid_type = v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
        OK(inet_pton(AF_INET6, f->gids[i] + v1, &table[count++].gid) == 1);
    }
    return (ssize_t)count;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return NEW(ibv_pd, .context = context);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    return NEW(ibv_comp_channel, .context = context, .fd = -1);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *own,
                             struct ibv_comp_channel *channel, int vector __attribute__((unused)))
{
    return NEW(ibv_cq, .context = context, .channel = channel, .cq_context = own, .cqe = entries);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    const struct fake *f = fake_of(pd->context);
    errno = EINVAL;
    if (attr->cap.max_inline_data > f->inline_limit && f->refuses_inline)
        return NULL;
    attr->cap.max_inline_data = f->inline_limit;
    return NEW(ibv_qp, .qp_num = 0x030405);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask __attribute__((unused)))
{
    qp->state = attr->qp_state;
    moved[attr->qp_state] = *attr;
    return 0;
}

/* ---- Set-up ---- */

#define MACHINE(...) memcpy(machine, (struct fake[4]){__VA_ARGS__}, sizeof machine)
#define ROCE .device.name = "roce", .gids = {"fe80::1", "::ffff:10.0.0.1"}
#define INFINIBAND .device.name = "ib", .infiniband = true, .gids = {"fe80::2"}
#define EFA .device = {.name = "efa", .transport_type = IBV_TRANSPORT_UNSPECIFIED}
#define IWARP .device = {.name = "iwarp", .transport_type = IBV_TRANSPORT_IWARP}, .gids = {"200::"}
#define DOWN .device.name = "down", .down = true, .gids = {"::ffff:10.0.0.9"}

static struct vl_config config;
static struct vl_device device;
static struct vl_link own;
static struct vl_listener listener;
static uint16_t port;

/* As docs/core.md gives it. */
struct greeting {
    char magic[8];
    uint8_t lid[2], qpn[3], psn[3], gid[16], mtu[2], reads, length[2], data[256];
};
static const struct greeting good = {
    "vlcore1", {0, 9}, {1, 2, 3}, {4, 5, 6}, {[10] = 255, 255, 10, 0, 0, 2},
    {4, 0},    16,     {0, 2},    "hi"};

static int say(const void *bytes, size_t length)
{
    return call_and_say("127.0.0.1", port, bytes, length);
}

static void reopen(void)
{
    OK(vl_close(&own, &error) && vl_device_close(&device, &error));
    OK(vl_device_open(&device, &config, &error) && open_contexts == 1);
}

/* Serves a client that sends `greeting`, and replaces it with the answer. */
static bool serve(struct greeting *greeting)
{
    reopen();
    int fd = say(greeting, sizeof *greeting);
    OK(vl_accept(&listener, &own, SOON_MS, &error) && vl_create(&own, &device, &config, &error));
    bool ok = vl_start(&own, "ho!", 3, &error);
    OK(!ok || vl_tcp_receive(fd, greeting, sizeof *greeting, SOON_MS, &error));
    close(fd);
    return ok;
}
#define SERVE(sent) serve(memcpy(&(struct greeting){0}, &(sent), sizeof(sent)))

static int set_up(void **state __attribute__((unused)))
{
    MACHINE({ROCE});
    config = vl_defaults();
    own = (struct vl_link){.socket = -1};
    port = listen_anywhere(&listener, "127.0.0.1");
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    vl_listener_close(&listener);
    OK(vl_close(&own, &error) && vl_device_close(&device, &error) && open_contexts == 0);
    return 0;
}

/* ---- Where hardware differs ---- */

static void chosen_is(const char *name, int gid_index)
{
    reopen();
    assert_string_equal(device.name, name);
    assert_int_equal(device.gid_index, gid_index);
}

TEST(the_first_device_is_not_taken_on_trust)
{
    MACHINE({EFA}, {IWARP}, {DOWN}, {ROCE});
    chosen_is("roce", 1);
    MACHINE({ROCE}, {INFINIBAND}, {EFA});
    chosen_is("ib", -1);
    config.device = "roce", config.gid_index = 0;
    chosen_is("roce", 0);
    config = vl_defaults();
    MACHINE({IWARP}, {.device.name = "v1", .gids = {"!fe80::1"}});
    chosen_is("v1", 0);
    MACHINE({IWARP});
    chosen_is("iwarp", -1);
    FAILS(vl_create(&own, &device, &config, &error), EOPNOTSUPP, "rdma_cm");
}

TEST(the_address_of_the_connection_decides)
{
    MACHINE({INFINIBAND},
            {.device.name = "roce",
             .gids = {"!::ffff:127.0.0.1", "::ffff:10.0.0.1", NULL, "::ffff:127.0.0.1"}});
    int fd = say("", 0);
    OK(vl_device_open_near(&device, &config, fd, &error) && close(fd) == 0);
    OK(strcmp(device.name, "roce") == 0 && device.gid_index == 3);
    config.device = "roce";
    OK(SERVE(good) && device.gid_index == 1 && moved[IBV_QPS_RTR].ah_attr.grh.sgid_index == 3);
}

TEST(with_no_usable_device_the_error_lists_what_there_is)
{
    MACHINE({.down = false});
    FAILS(vl_device_open(&device, &config, &error), ENODEV, "no RDMA device");
    MACHINE({EFA}, {DOWN}, {ROCE, .forbidden = true});
    FAILS(vl_device_open(&device, &config, &error), ENXIO, "no usable RDMA port is active");
    OK(strstr(error.text, "efa: has no RC") && strstr(error.text, "down port 1: down") &&
       strstr(error.text, "roce: Permission denied"));
    MACHINE({.device.name = "bare"});
    FAILS(vl_device_open(&device, &config, &error), ENXIO, "no active port has a GID");
    config.gid_index = 2;
    FAILS(vl_device_open(&device, &config, &error), ENXIO, "no GID has the index");
    config.port = 2;
    FAILS(vl_device_open(&device, &config, &error), ENXIO, "no port has the number");
    config.device = "other";
    FAILS(vl_device_open(&device, &config, &error), ENXIO, "no RDMA device has the name");
}

TEST(infiniband_has_a_global_route_only_where_the_port_asks)
{
    const struct ibv_ah_attr *path = &moved[IBV_QPS_RTR].ah_attr;
    struct greeting lid_only = good, with_gid = good;
    memset(lid_only.gid, 0, 16);
    inet_pton(AF_INET6, "fe80::3", with_gid.gid);
    config.service_level = 5;
    MACHINE({INFINIBAND});
    OK(SERVE(lid_only) && !path->is_global && path->dlid == 9 && path->sl == 5);
    OK(SERVE(with_gid) && !path->is_global);
    machine[0].needs_grh = true;
    OK(SERVE(with_gid) && path->is_global && memcmp(&path->grh.dgid, with_gid.gid, 16) == 0);
    FAILS(SERVE(lid_only), EPROTO, "sent no GID");
    MACHINE({ROCE});
    FAILS(SERVE(lid_only), EPROTO, "sent no GID");
    FAILS(SERVE(with_gid), EPROTO, "IPv6");
}

TEST(the_inline_size_is_what_was_granted)
{
    const uint32_t cases[][3] = {{32, false, 32}, {0, false, 0}, {512, false, 200}, {32, true, 0}};
    config.max_inline_data = 200;
    for (int i = 0; i < 4; i++) {
        MACHINE({ROCE, .inline_limit = cases[i][0], .refuses_inline = cases[i][1]});
        OK(SERVE(good));
        assert_int_equal(own.max_inline_data, cases[i][2]);
    }
}

/* However a driver rounds to a power of two, the reader stays within what the other serves. */
TEST(odd_read_depths_are_safe)
{
    /* the wish, the device's limit, what the peer serves; then what we serve, and issue */
    const uint8_t cases[][5] = {{3, 16, 4, 4, 3},  {5, 16, 4, 8, 4},   {16, 12, 16, 8, 12},
                                {0, 16, 16, 0, 0}, {16, 16, 0, 16, 0}, {255, 255, 128, 128, 128}};
    for (int i = 0; i < 6; i++) {
        struct greeting greeting = good;
        config.max_rd_atomic = config.max_dest_rd_atomic = cases[i][0];
        machine[0].reads = cases[i][1];
        greeting.reads = cases[i][2];
        OK(serve(&greeting));
        assert_int_equal(greeting.reads, cases[i][3]);
        assert_int_equal(moved[IBV_QPS_RTR].max_dest_rd_atomic, cases[i][3]);
        assert_int_equal(moved[IBV_QPS_RTS].max_rd_atomic, cases[i][4]);
    }
}

TEST(enomem_from_a_post_has_three_meanings)
{
    for (int sign = -1; sign <= 1; sign += 2) {
        const char *text = vl_explain_post(sign * ENOMEM);
        OK(strstr(text, "full") && strstr(text, "buffers") && strstr(text, "inline"));
    }
    assert_non_null(strstr(vl_explain_post(-1), "full"));
}

/* ---- The handshake ---- */

TEST(the_greeting_is_as_documented)
{
    struct greeting answer = good;
    config.psn = 0x060708, config.gid_index = 0;
    MACHINE({INFINIBAND});
    OK(serve(&answer) && sizeof answer == 293);
    const struct greeting expected = {"vlcore1", {1, 2}, {3, 4, 5}, {6, 7, 8}, {254, 128, [15] = 2},
                                      {4, 0},    16,     {0, 3},    "ho!"};
    assert_memory_equal(&answer, &expected, sizeof answer);
    const struct ibv_qp_attr *rtr = &moved[IBV_QPS_RTR];
    OK(rtr->dest_qp_num == 0x010203 && rtr->rq_psn == 0x040506 && rtr->path_mtu == IBV_MTU_1024);
    OK(own.peer_data_length == 2 && memcmp(own.peer_data, "hi", 2) == 0);
}

/* Connects `own` as a client, and returns the socket of a server that says these bytes. */
static int be_answered(const void *bytes, size_t length)
{
    reopen();
    OK(vl_connect(&own, "127.0.0.1", port, SOON_MS, &error) && readable(listener.socket, SOON_MS));
    int fd = accept(listener.socket, NULL, NULL);
    OK(vl_create(&own, &device, &config, &error) && vl_tcp_send(fd, bytes, length, &error));
    return fd;
}

TEST(malformed_greetings_are_refused_by_both_sides)
{
    /* An offset and a byte: the magic, its version, MTUs of 0, 768, 1025, 8192, a length of 258 */
    const uint8_t damage[][2] = {{0, 'V'}, {6, '2'}, {32, 0}, {32, 3}, {33, 1}, {32, 32}, {35, 1}};
    for (size_t i = 0; i < sizeof damage / sizeof *damage; i++) {
        struct greeting bad = good;
        ((uint8_t *)&bad)[damage[i][0]] = damage[i][1];
        int caller = say(&bad, sizeof bad);
        OK(SERVE(good) && own.peer_mtu == 1024 && own.peer_data_length == 2);
        FAILS(vl_accept(&listener, &(struct vl_link){0}, 20, &error), ETIMEDOUT, "vl_accept");
        OK(was_hung_up_on(caller) && close(caller) == 0);
        int server = be_answered(&bad, sizeof bad);
        FAILS(vl_start(&own, NULL, 0, &error), EPROTO, "not a valid greeting");
        close(server);
    }
}

TEST(a_client_gives_up_on_half_an_answer)
{
    config.handshake_ms = 100;
    int server = be_answered(&good, 100);
    FAILS(vl_start(&own, &good, VL_PRIVATE_BYTES + 1, &error), EMSGSIZE, "at most 256");
    OK(!readable(server, 0));
    int64_t start = vl_now();
    FAILS(vl_start(&own, NULL, 0, &error), ETIMEDOUT, "no answer");
    assert_in_range(ms_since(start), 100, 2000);
    OK(close(server) == 0 && close(be_answered(&good, 100)) == 0);
    own.config.handshake_ms = VL_FOREVER;
    FAILS(vl_start(&own, NULL, 0, &error), ECONNRESET, "the peer has");
}

TEST(a_greeting_may_come_in_pieces)
{
    int fd = say(&good, 5);
    OK(readable(listener.fd, SOON_MS) && !vl_accept(&listener, &own, 0, &error)); /* admitted */
    int64_t start = vl_now();
    FAILS(vl_accept(&listener, &own, 100, &error), ETIMEDOUT, "vl_accept");
    assert_in_range(ms_since(start), 100, 2000);
    OK(!readable(listener.fd, 0)); /* half a request does not keep an event loop awake */
    OK(vl_tcp_send(fd, (const char *)&good + 5, sizeof good - 5, &error) &&
       readable(listener.fd, SOON_MS));
    OK(vl_accept(&listener, &own, 0, &error) && own.peer_address.qpn == 0x010203);
    FAILS(vl_await_ready(&own, 0, &error), ETIMEDOUT, "no word");
    OK(vl_tcp_send(fd, "R", 1, &error) && vl_await_ready(&own, SOON_MS, &error));
    OK(vl_tcp_send(fd, "R", 1, &error) && readable(own.socket, SOON_MS));
    vl_hear(&own);
    OK(own.peer_gone && !own.peer_finished && close(fd) == 0);
}

TEST(more_silent_callers_than_places_keep_nobody_out)
{
    int silent[VL_MAX_CALLERS + 8];
    for (int i = 0; i < VL_MAX_CALLERS + 8; i++) {
        silent[i] = say(&good, i % 2 ? 40 : 0);
        FAILS(vl_accept(&listener, &own, 0, &error), ETIMEDOUT, "vl_accept");
    }
    OK(SERVE(good) && was_hung_up_on(silent[0]) && !readable(silent[VL_MAX_CALLERS], 0));
    for (int i = 0; i < VL_MAX_CALLERS + 8; i++)
        close(silent[i]);
}

TEST(an_accepted_link_probes_for_a_dead_host)
{
    int on = 0, idle = 0;
    OK(SERVE(good));
    getsockopt(own.socket, SOL_SOCKET, SO_KEEPALIVE, &on, &(socklen_t){sizeof on});
    getsockopt(own.socket, IPPROTO_TCP, TCP_KEEPIDLE, &idle, &(socklen_t){sizeof idle});
    OK(on && idle == 30);
}

TEST(tcp_errors_name_the_port)
{
    struct vl_listener second;
    char words[16];
    snprintf(words, sizeof words, "port %u", port);
    FAILS(vl_listen(&second, "127.0.0.1", port, &error), EADDRINUSE, words);
    /* A socket that is bound and does not listen: nobody else can answer on its port. */
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int deaf = socket(AF_INET, SOCK_STREAM, 0);
    OK(bind(deaf, (struct sockaddr *)&address, sizeof address) == 0);
    OK(getsockname(deaf, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    snprintf(words, sizeof words, "port %u", ntohs(address.sin_port));
    FAILS(vl_connect(&own, "127.0.0.1", ntohs(address.sin_port), SOON_MS, &error), ECONNREFUSED,
          words);
    close(deaf);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_first_device_is_not_taken_on_trust),
        CASE(the_address_of_the_connection_decides),
        CASE(with_no_usable_device_the_error_lists_what_there_is),
        CASE(infiniband_has_a_global_route_only_where_the_port_asks),
        CASE(the_inline_size_is_what_was_granted),
        CASE(odd_read_depths_are_safe),
        CASE(enomem_from_a_post_has_three_meanings),
        CASE(the_greeting_is_as_documented),
        CASE(malformed_greetings_are_refused_by_both_sides),
        CASE(a_client_gives_up_on_half_an_answer),
        CASE(a_greeting_may_come_in_pieces),
        CASE(more_silent_callers_than_places_keep_nobody_out),
        CASE(an_accepted_link_probes_for_a_dead_host),
        CASE(tcp_errors_name_the_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
