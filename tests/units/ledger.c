#include "../../common/ledger.h"

#include <errno.h>
#include <stdlib.h>

#include "units.h"

static uint64_t post(struct ledger *ledger, bool signaled)
{
    struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE,
                             .send_flags = signaled ? IBV_SEND_SIGNALED : 0};
    return ledger_add_send(ledger, &wr);
}

static bool complete(struct ledger *ledger, uint64_t wr_id, enum ibv_wc_status status)
{
    /* The opcode is wrong on purpose: the ledger must not look at it. */
    return ledger_retire(ledger,
                         &(struct ibv_wc){.wr_id = wr_id, .status = status, .opcode = IBV_WC_SEND});
}

static void refuses_unknown_missing_and_duplicate_completions(void **state)
{
    (void)state;
    struct ledger l = {0};
    uint64_t first = post(&l, true), second = post(&l, true);
    uint64_t receives[] = {ledger_add_recv(&l), 0};
    receives[1] = ledger_add_recv(&l);
    assert_false(complete(&l, 0, IBV_WC_SUCCESS));
    assert_false(complete(&l, wr_id_of(WR_WRITE, 3), IBV_WC_SUCCESS));
    assert_false(complete(&l, second, IBV_WC_SUCCESS));
    assert_false(complete(&l, receives[1], IBV_WC_SUCCESS));
    assert_true(complete(&l, receives[0], IBV_WC_WR_FLUSH_ERR));
    assert_true(complete(&l, first, IBV_WC_SUCCESS));
    assert_false(complete(&l, first, IBV_WC_SUCCESS));
    assert_true(l.recv.failed == 1 && l.send.succeeded == 1 && ledger_expects_send(&l));
    free(l.signaled);
}

static void a_refused_post_is_owed_nothing(void **state)
{
    (void)state;
    struct ledger l = {0};
    uint64_t refused = post(&l, false);
    post(&l, true);
    assert_false(post_refused(&l, refused, ENOMEM));
    assert_false(ledger_expects_send(&l));
    free(l.signaled);
}

static void remembers_a_signaled_send_behind_any_number_of_others(void **state)
{
    (void)state;
    struct ledger l = {0};
    uint64_t first = post(&l, true), last = 0;
    for (int i = 0; i < 10000; i++)
        last = post(&l, false);
    assert_true(ledger_expects_send(&l));
    assert_false(complete(&l, last, IBV_WC_WR_FLUSH_ERR));
    assert_true(complete(&l, first, IBV_WC_SUCCESS));
    assert_false(ledger_expects_send(&l));
    free(l.signaled);
}

static void balances_across_the_wrap_of_32_bits(void **state)
{
    (void)state;
    uint64_t start = UINT32_MAX - random_below(10000), unsignaled = 0;
    struct ledger l = {.send = {.posted = start, .retired = start}};
    for (int round = 0; round < 5000; round++) {
        for (uint64_t count = random_below(8); count > 0; count--, unsignaled++)
            post(&l, false);
        assert_false(ledger_expects_send(&l));
        assert_true(complete(&l, post(&l, true), IBV_WC_SUCCESS));
    }
    assert_true(l.send.posted > UINT32_MAX && l.send.retired == l.send.posted);
    assert_true(l.send.covered == unsignaled && l.send.succeeded == 5000);
    free(l.signaled);
}

int test_ledger(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_unknown_missing_and_duplicate_completions),
        cmocka_unit_test(a_refused_post_is_owed_nothing),
        cmocka_unit_test(remembers_a_signaled_send_behind_any_number_of_others),
        cmocka_unit_test(balances_across_the_wrap_of_32_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
