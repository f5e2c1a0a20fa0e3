/* Names for verbs constants, as findings and traces spell them. */
#ifndef VERBCHECK_NAMES_H
#define VERBCHECK_NAMES_H

#include <arpa/inet.h>
#include <stdint.h>

struct short_text {
    char chars[INET6_ADDRSTRLEN];
};

const char *opcode_name(int opcode);
const char *state_name(int state);
const char *status_name(int status);
const char *qp_type_name(int type);
struct short_text gid_name(const uint8_t gid[16]);
struct short_text wr_id_name(uint64_t wr_id); /* in hex if it looks like a pointer */
int mtu_bytes(int mtu);

/* A request in a message: "READ wr_id 7". */
#define REQUEST_FORMAT "%s wr_id %s"
#define REQUEST_ARGS(request) opcode_name((request)->opcode), wr_id_name((request)->wr_id).chars

/* One of its buffers: "64 bytes at 0x1000". */
#define SPAN_FORMAT "%u bytes at 0x%" PRIx64
#define SPAN_ARGS(span) (span)->sge.length, (span)->sge.addr

#endif
