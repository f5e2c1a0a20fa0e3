#include <stdlib.h>

#include "units.h"

static uint64_t state;

uint64_t random_below(uint64_t bound)
{
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (state ^ state >> 32) % bound;
}

int main(int argc, char **argv)
{
    state = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
    return test_flow_control() + test_ledger() + test_messages() != 0;
}
