/* The first message in each direction of the TCP connection, and how two of them
 * become one set of run parameters. Nothing here touches a socket or a device.
 * hello_encode() shows the layout. */
#pragma once

#include <stddef.h>

#include "core/vl.h"
#include "options.h"

enum { HELLO_VERSION = 1, HELLO_BYTES = 64, LESSON_NAME_BYTES = 16 };
enum { STOCK_BYTES = 52 }; /* LLLL:QQQQQQ:PPPPPP:, 32 digits of GID, and a zero byte */
enum transport { INFINIBAND = VL_INFINIBAND, ROCE = VL_ROCE, IWARP = VL_IWARP };

struct hello {
    char lesson[LESSON_NAME_BYTES];
    struct parameters wanted;
    uint16_t port_mtu;           /* bytes */
    uint8_t max_qp_init_rd_atom; /* READs that the device can have outstanding on a QP */
    uint8_t max_qp_rd_atom;      /* READs from a peer that it can serve at once on a QP */
    uint8_t transport;
    bool cm;
};

enum hello_verdict {
    HELLO_INCOMPLETE, /* right so far */
    HELLO_VALID,
    HELLO_OTHER_VERSION,
    HELLO_STOCK_PEER, /* how ibv_rc_pingpong opens */
    HELLO_JUNK,
};

void hello_encode(const struct hello *hello, uint8_t bytes[HELLO_BYTES]);

/* Judges the bytes that have come so far. In a valid hello, every field is in range. */
enum hello_verdict hello_decode(const uint8_t *bytes, size_t length, struct hello *hello);

/* Both sides reach the same result, or both fail and name the difference. */
bool hello_agree(const struct hello *mine, const struct hello *theirs, struct parameters *run);
