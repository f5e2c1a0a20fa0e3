#define _GNU_SOURCE
#include "hello.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "core/vl_parts.h"
#include "errors.h"

static const char magic[8] = {'v', 'e', 'r', 'b', 's', 'l', 'a', 'b'};
static const char *const transport_names[] = {"InfiniBand", "RoCE", "iWARP"};

void hello_encode(const struct hello *hello, uint8_t bytes[HELLO_BYTES])
{
    memcpy(bytes, magic, sizeof magic);
    uint8_t *at = bytes + sizeof magic;
    vl_put(&at, HELLO_VERSION, 2);
    memcpy(at, hello->lesson, LESSON_NAME_BYTES);
    at += LESSON_NAME_BYTES;
    vl_put(&at, hello->wanted.iters, 8);
    vl_put(&at, hello->wanted.abort_after, 8);
    vl_put(&at, hello->wanted.size, 4);
    vl_put(&at, hello->wanted.rx_depth, 4);
    vl_put(&at, hello->wanted.depth, 4);
    vl_put(&at, hello->wanted.mtu, 4);
    vl_put(&at, hello->port_mtu, 2);
    vl_put(&at, hello->max_qp_init_rd_atom, 1);
    vl_put(&at, hello->max_qp_rd_atom, 1);
    vl_put(&at, hello->transport, 1);
    vl_put(&at, hello->cm, 1);
}

static bool is_mtu(uint32_t bytes)
{
    return bytes >= 256 && bytes <= 4096 && powerof2(bytes);
}

/* The name may be printed, so it must end, and hold no control character. */
static bool is_name(const char name[LESSON_NAME_BYTES])
{
    for (int i = 0; i < LESSON_NAME_BYTES; i++)
        if (name[i] < ' ' || name[i] > '~')
            return i > 0 && name[i] == '\0';
    return false;
}

static bool decode_fields(const uint8_t *at, struct hello *hello)
{
    struct parameters *wanted = &hello->wanted;
    memcpy(hello->lesson, at, LESSON_NAME_BYTES);
    at += LESSON_NAME_BYTES;
    wanted->iters = vl_get(&at, 8);
    wanted->abort_after = vl_get(&at, 8);
    wanted->size = (uint32_t)vl_get(&at, 4);
    wanted->rx_depth = (uint32_t)vl_get(&at, 4);
    wanted->depth = (uint32_t)vl_get(&at, 4);
    wanted->mtu = (uint32_t)vl_get(&at, 4);
    hello->port_mtu = (uint16_t)vl_get(&at, 2);
    hello->max_qp_init_rd_atom = (uint8_t)vl_get(&at, 1);
    hello->max_qp_rd_atom = (uint8_t)vl_get(&at, 1);
    hello->transport = (uint8_t)vl_get(&at, 1);
    uint64_t cm = vl_get(&at, 1);
    hello->cm = cm == 1;
    return is_name(hello->lesson) && wanted->iters <= MAX_ITERS &&
           wanted->abort_after <= MAX_ITERS && wanted->size <= MAX_SIZE &&
           wanted->rx_depth <= MAX_RX_DEPTH && wanted->depth <= MAX_DEPTH &&
           (wanted->mtu == 0 || is_mtu(wanted->mtu)) && is_mtu(hello->port_mtu) &&
           hello->transport <= IWARP && cm <= 1;
}

static enum hello_verdict stock_or_junk(const uint8_t *bytes, size_t length)
{
    static const char shape[] = "xxxx:xxxxxx:xxxxxx:";
    for (size_t i = 0; shape[i]; i++) {
        if (i == length)
            return HELLO_INCOMPLETE;
        if (shape[i] == ':' ? bytes[i] != ':' : !isxdigit(bytes[i]))
            return HELLO_JUNK;
    }
    return length < STOCK_BYTES ? HELLO_INCOMPLETE : HELLO_STOCK_PEER;
}

enum hello_verdict hello_decode(const uint8_t *bytes, size_t length, struct hello *hello)
{
    if (memcmp(bytes, magic, MIN(length, sizeof magic)) != 0)
        return stock_or_junk(bytes, length);
    if (length < sizeof magic + 2)
        return HELLO_INCOMPLETE;
    const uint8_t *at = bytes + sizeof magic;
    if (vl_get(&at, 2) != HELLO_VERSION)
        return HELLO_OTHER_VERSION;
    if (length < HELLO_BYTES)
        return HELLO_INCOMPLETE;
    return decode_fields(at, hello) ? HELLO_VALID : HELLO_JUNK;
}

/* For what changes the meaning of a run: neither side may overrule the other. */
static bool compatible(const char *flag, uint64_t mine, uint64_t theirs)
{
    if (mine && theirs && mine != theirs)
        return fail("the two sides differ: %s is %" PRIu64 " here and %" PRIu64 " at the peer\n"
                    "  Give both the same value, or give it on one side only.",
                    flag, mine, theirs);
    return true;
}

/* The value that one side gave, or the smaller if both gave one. */
static uint64_t settle(const char *flag, uint64_t mine, uint64_t theirs)
{
    uint64_t value = mine && theirs ? MIN(mine, theirs) : MAX(mine, theirs);
    if (mine && theirs && mine != theirs)
        note("%s is %" PRIu64 " here and %" PRIu64 " at the peer: both use %" PRIu64, flag, mine,
             theirs, value);
    else if (mine != theirs)
        note("both sides use %s %" PRIu64 ", as given %s", flag, value,
             mine ? "here" : "at the peer");
    return value;
}

bool hello_agree(const struct hello *mine, const struct hello *theirs, struct parameters *run)
{
    const struct parameters *a = &mine->wanted, *b = &theirs->wanted;
    if (strcmp(mine->lesson, theirs->lesson) != 0)
        return fail("this is %s, but the peer runs %s\n  Start the same lesson on both sides.",
                    mine->lesson, theirs->lesson);
    if (mine->transport != theirs->transport)
        return fail("this device speaks %s, but the peer's speaks %s\n"
                    "  Choose devices of one kind with -d.",
                    transport_names[mine->transport], transport_names[theirs->transport]);
    if (!compatible("-s", a->size, b->size) || !compatible("-n", a->iters, b->iters) ||
        !compatible("--abort-after", a->abort_after, b->abort_after))
        return false;
    uint64_t iters = MAX(a->iters, b->iters), abort_after = MAX(a->abort_after, b->abort_after);
    if (iters && abort_after >= iters)
        return fail("the two sides differ: --abort-after %" PRIu64 " is not less than -n %" PRIu64
                    "\n  Raise -n, or leave it out.",
                    abort_after, iters);

    run->size = (uint32_t)settle("-s", a->size, b->size);
    run->iters = settle("-n", a->iters, b->iters);
    run->abort_after = settle("--abort-after", a->abort_after, b->abort_after);
    run->rx_depth = (uint32_t)settle("-r", a->rx_depth, b->rx_depth);
    run->depth = (uint32_t)settle("--depth", a->depth, b->depth);
    run->mtu = (uint32_t)settle("-m", a->mtu, b->mtu);

    /* A packet has to fit both ports, and both QPs must cut messages alike. */
    uint32_t largest = MIN(mine->port_mtu, theirs->port_mtu);
    if (run->mtu > largest)
        note("-m %u is more than one of the ports carries: both use %u", run->mtu, largest);
    if (run->mtu == 0 || run->mtu > largest)
        run->mtu = largest;
    return true;
}
