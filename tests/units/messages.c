#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../common/hello.h"
#include "../../common/latency.h"
#include "../../common/payload.h"
#include "units.h"

/* Spelled out, so that a change of layout or byte order cannot pass unseen. */
static void the_hello_keeps_its_layout(void **state)
{
    (void)state;
    static const uint8_t wire[HELLO_BYTES + 1] = "verbslab\0\1"
                                                 "read_loop\0\0\0\0\0\0\0"
                                                 "\0\0\0\1\2\3\4\5"
                                                 "\0\0\0\0\0\0\0\6"
                                                 "\0\1\0\0\0\0\1\2\0\0\0\7\0\0\4\0"
                                                 "\x10\0\x80\4\1\0";
    struct hello hello = {.lesson = "read_loop",
                          .wanted = {0x102030405, 6, 65536, 258, 7, 1024},
                          .port_mtu = 4096,
                          .max_qp_init_rd_atom = 128,
                          .max_qp_rd_atom = 4,
                          .transport = ROCE};
    uint8_t bytes[HELLO_BYTES];
    hello_encode(&hello, bytes);
    assert_memory_equal(bytes, wire, HELLO_BYTES);
    for (size_t length = 0; length < HELLO_BYTES; length++)
        assert_int_equal(hello_decode(wire, length, &hello), HELLO_INCOMPLETE);
    assert_int_equal(hello_decode(wire, HELLO_BYTES, &hello), HELLO_VALID);
    bytes[9] = 2;
    assert_int_equal(hello_decode(bytes, 10, &hello), HELLO_OTHER_VERSION);
}

static void the_payload_check_sees_every_byte(void **state)
{
    (void)state;
    for (size_t size = 1; size < 40; size++) {
        uint8_t *bytes = malloc(size);
        uint64_t sequence = 1 + random_below(1000000);
        payload_fill(bytes, size, sequence);
        assert_true(payload_check(bytes, size, sequence));
        assert_false(payload_check(bytes, size, sequence + 1));
        for (size_t offset = 0; offset < size; offset++) {
            uint8_t bit = (uint8_t)(1 << random_below(8));
            bytes[offset] ^= bit;
            assert_false(payload_check(bytes, size, sequence));
            bytes[offset] ^= bit;
        }
        free(bytes);
    }
}

/* Message 5 is expected. The buffer holds message `first`, and from byte 16 on, `rest`. */
static void expect_advice(uint64_t first, uint64_t rest, const char *advice)
{
    uint8_t bytes[32];
    char said[512] = "";
    payload_fill(bytes, sizeof bytes, rest);
    payload_fill(bytes, 16, first);
    FILE *real = stderr;
    stderr = fmemopen(said, sizeof said, "w");
    bool passed = payload_check(bytes, sizeof bytes, 5);
    fclose(stderr);
    stderr = real;
    assert_false(passed);
    assert_non_null(strstr(said, advice));
}

static void a_torn_message_is_told_from_an_early_or_a_late_one(void **state)
{
    (void)state;
    expect_advice(4, 4, "read before the data arrived");
    expect_advice(6, 6, "overwritten before it was read");
    expect_advice(5, 4, "read while it was being written");
    expect_advice(5, 6, "read while it was being written");
}

static void only_bytes_that_passed_count_as_compared(void **state)
{
    (void)state;
    uint8_t bytes[24];
    uint64_t before = payload_bytes_compared();
    payload_fill(bytes, sizeof bytes, 7);
    assert_false(payload_check(bytes, sizeof bytes, 8));
    assert_true(payload_check(bytes, sizeof bytes, 7));
    assert_int_equal(payload_bytes_compared() - before, sizeof bytes);
}

static void percentiles_are_within_one_percent(void **state)
{
    (void)state;
    static struct latency latency;
    for (uint64_t microseconds = 1; microseconds <= 10000; microseconds++)
        latency_add(&latency, microseconds * 1000);
    assert_in_range(latency_percentile(&latency, 50), 4950, 5050);
    assert_in_range(latency_percentile(&latency, 99), 9801, 9999);
    assert_int_equal(latency_percentile(&latency, 100), 10000);
}

int test_messages(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hello_keeps_its_layout),
        cmocka_unit_test(the_payload_check_sees_every_byte),
        cmocka_unit_test(a_torn_message_is_told_from_an_early_or_a_late_one),
        cmocka_unit_test(only_bytes_that_passed_count_as_compared),
        cmocka_unit_test(percentiles_are_within_one_percent)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
