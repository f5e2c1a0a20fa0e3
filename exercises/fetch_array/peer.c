/* The server of fetch_array. It prints the line that the client should print. */
#include "../peer.h"

enum { ADVERT_BYTES = 20 };

static struct vl_link client;
static uint32_t count;
static uint64_t checksum;

static uint32_t elements(void)
{
    return option('n', 1000, 1 << 24);
}

/* Returns when the client has finished or gone. */
static void offer(uint64_t claimed_count, size_t advert_length)
{
    /* The region ends where the array does, so that a READ past the end fails. */
    count = elements();
    struct ibv_mr *mr = new_region(4 + (size_t)4 * count, IBV_ACCESS_REMOTE_READ);
    uint8_t *array = (uint8_t *)mr->addr + 4, *at = array;
    for (uint32_t i = 0; i < count; i++) {
        vl_put(&at, draw(i), 4);
        checksum = checksum * 31 + draw(i);
    }
    uint8_t advert[2 * ADVERT_BYTES] = {0};
    at = advert;
    vl_put(&at, (uintptr_t)array, 8);
    vl_put(&at, claimed_count, 8);
    vl_put(&at, mr->rkey, 4);

    struct vl_listener listener;
    listen_on_port(&listener);
    expect(vl_accept(&listener, &client, timeout_ms, &error), "your vl_connect and vl_start");
    config.access = IBV_ACCESS_REMOTE_READ;
    must(vl_create(&client, &device, &config, &error));
    expect(vl_start(&client, advert, advert_length, &error), "your program to take the advert");
    expect(await_end(&client, timeout_ms), "your program to finish");
}

static void honest(void)
{
    offer(elements(), ADVERT_BYTES);
    if (refused_a_request(&client))
        fail("expected READs within the array's %zu bytes, with its rkey, but had to refuse one",
             (size_t)4 * count);
    expect(vl_shutdown(&client, &error), "your vl_shutdown after the last READ");
    printf("%u elements, checksum %" PRIu64 "\n", count, checksum);
}

/* Only a client that does not try to hold the whole array gets as far as the lie. */
static void huge(void)
{
    offer((uint64_t)1 << 38, ADVERT_BYTES);
    if (!refused_a_request(&client))
        fail("expected your program to READ an array of 2^38 elements until a READ failed, but it "
             "stopped before that");
    vl_shutdown(&client, &error);
}

static void expect_refusal(const char *what)
{
    if (refused_a_request(&client))
        fail("expected no READ after an advert %s, but one came", what);
    vl_shutdown(&client, &error);
}

static void too_long(void)
{
    offer(elements(), ADVERT_BYTES + 4);
    expect_refusal("of 24 bytes");
}

/* Times 4, in 64 bits, this count comes to the true length. */
static void wrapping(void)
{
    offer(((uint64_t)1 << 62) + elements(), ADVERT_BYTES);
    expect_refusal("whose array would end beyond the last address");
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"honest", honest, false, "offers an array, and prints what you should print"},
        {"huge", huge, false, "claims a terabyte, and has only the start of it"},
        {"long", too_long, false, "sends an advert of the wrong length"},
        {"wrapping", wrapping, false, "claims more than 64-bit addresses can reach"},
        {0}};
    return play(argc, argv, scenarios, "p:n:", "  -n COUNT  the elements that it has [1000]\n");
}
