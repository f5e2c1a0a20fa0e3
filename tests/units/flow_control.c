#include "../../common/credits.h"
#include "../../common/window.h"
#include "units.h"

/* The model counts without bound, and takes remainders only when it compares. */
static void window_follows_a_model(void **state)
{
    (void)state;
    for (int round = 0; round < 400; round++) {
        /* Every other window is so large that oldest + used does not fit 32 bits. */
        uint32_t size = round % 2 ? UINT32_MAX - random_below(3) : 1 + random_below(20);
        uint64_t released = size - 1 - random_below(size < 50 ? size : 50), taken = released;
        struct window w = {.size = size, .oldest = (uint32_t)released};
        for (int step = 0; step < 500; step++) {
            assert_int_equal(window_room(&w), size - (taken - released));
            if (random_below(5) < 3 && window_room(&w) > 0)
                assert_int_equal(window_take(&w), taken++ % size);
            else if (taken > released)
                assert_int_equal(window_release(&w), released++ % size);
        }
    }
}

/* Both sides of write_notify, and the messages between them, moving in a random order. */
static void transfer(uint32_t ring, uint64_t total)
{
    uint64_t asked = 0, sent = 0, read = 0;
    uint32_t held = 0, grants[64];
    struct window promised = {.size = ring}, travelling = {.size = ring};
    while (read < total) {
        uint32_t grant = credits_to_grant(window_room(&promised), ring, total - asked);
        assert_true(grant > 0 || travelling.used > 0 || held > 0 || read < sent); /* no deadlock */
        uint64_t move = random_below(4);
        if (move == 0 && grant > 0) {
            assert_true(window_room(&travelling) > 0); /* the request finds a receive */
            assert_true(grant <= window_room(&promised) && grant <= total - asked);
            grants[window_take(&travelling)] = grant;
            for (; grant > 0; grant--, asked++)
                window_take(&promised);
        } else if (move == 1 && travelling.used > 0) {
            grant = grants[window_release(&travelling)];
            assert_true(credits_are_possible(grant, held, ring, total - sent));
            held += grant;
        } else if (move == 2 && held > 0) {
            held--;
            assert_true(++sent - read <= ring); /* it lands on no unread page */
        } else if (move == 3 && read < sent) {
            assert_int_equal(window_release(&promised), read++ % ring);
        }
    }
    assert_true(asked == total && sent == total && held == 0);
}

static void credits_neither_overrun_nor_deadlock(void **state)
{
    (void)state;
    for (int round = 0; round < 3000; round++)
        transfer(1 + (uint32_t)random_below(round % 2 ? 4 : 64), 1 + random_below(300));
}

static uint32_t near_an_edge(void)
{
    return (uint32_t)(random_below(2) ? random_below(20) : UINT32_MAX - random_below(20));
}

static void no_grant_passes_by_wrapping(void **state)
{
    (void)state;
    for (int round = 0; round < 100000; round++) {
        uint32_t ring = near_an_edge(), granted = near_an_edge();
        uint32_t held = (uint32_t)random_below((uint64_t)ring + 1);
        uint64_t unsent = held + (random_below(2) << 32) + near_an_edge();
        uint64_t sum = (uint64_t)held + granted;
        assert_int_equal(credits_are_possible(granted, held, ring, unsent),
                         granted > 0 && sum <= ring && sum <= unsent);
    }
    assert_int_equal(credits_to_grant(16, 16, (UINT64_C(1) << 32) + 3), 16);
}

int test_flow_control(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(window_follows_a_model),
                                       cmocka_unit_test(credits_neither_overrun_nor_deadlock),
                                       cmocka_unit_test(no_grant_passes_by_wrapping)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
