/* Unit and property tests of common/. Each file runs its own group. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka's fail() would clash with the one in common/errors.h. */
#include <cmocka.h>
#undef fail

/* From 0 to bound - 1. The seed is the program's argument. */
uint64_t random_below(uint64_t bound);

int test_flow_control(void);
int test_ledger(void);
int test_messages(void);
