#define _GNU_SOURCE
#include "names.h"

#include <stdio.h>

#include "../model/model.h"

static const char *pick(const char *const *names, size_t count, int index)
{
    return index >= 0 && (size_t)index < count && names[index] ? names[index] : "OTHER";
}

const char *opcode_name(int opcode)
{
    static const char *const names[] = {
        [IBV_WR_RDMA_WRITE] = "WRITE",
        [IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE_WITH_IMM",
        [IBV_WR_SEND] = "SEND",
        [IBV_WR_SEND_WITH_IMM] = "SEND_WITH_IMM",
        [IBV_WR_RDMA_READ] = "READ",
        [IBV_WR_ATOMIC_CMP_AND_SWP] = "CMP_AND_SWP",
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = "FETCH_AND_ADD",
        [IBV_WR_LOCAL_INV] = "LOCAL_INV",
        [IBV_WR_BIND_MW] = "BIND_MW",
        [IBV_WR_SEND_WITH_INV] = "SEND_WITH_INV",
    };

    return opcode == OP_RECV ? "RECV" : pick(names, LENGTH(names), opcode);
}

const char *state_name(int state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return pick(names, LENGTH(names), state);
}

const char *status_name(int status)
{
#define STATUS(name) [IBV_WC_##name] = #name
    static const char *const names[] = {
        STATUS(SUCCESS),           STATUS(LOC_LEN_ERR),
        STATUS(LOC_QP_OP_ERR),     STATUS(LOC_EEC_OP_ERR),
        STATUS(LOC_PROT_ERR),      STATUS(WR_FLUSH_ERR),
        STATUS(MW_BIND_ERR),       STATUS(BAD_RESP_ERR),
        STATUS(LOC_ACCESS_ERR),    STATUS(REM_INV_REQ_ERR),
        STATUS(REM_ACCESS_ERR),    STATUS(REM_OP_ERR),
        STATUS(RETRY_EXC_ERR),     STATUS(RNR_RETRY_EXC_ERR),
        STATUS(LOC_RDD_VIOL_ERR),  STATUS(REM_INV_RD_REQ_ERR),
        STATUS(REM_ABORT_ERR),     STATUS(INV_EECN_ERR),
        STATUS(INV_EEC_STATE_ERR), STATUS(FATAL_ERR),
        STATUS(RESP_TIMEOUT_ERR),  STATUS(GENERAL_ERR),
    };

    return pick(names, LENGTH(names), status);
}

const char *qp_type_name(int type)
{
    static const char *const names[] = {
        [IBV_QPT_RC] = "RC", [IBV_QPT_UC] = "UC", [IBV_QPT_UD] = "UD"};

    return pick(names, LENGTH(names), type);
}

struct short_text gid_name(const uint8_t gid[16])
{
    struct short_text text = {""};

    inet_ntop(AF_INET6, gid, text.chars, sizeof text.chars);
    return text;
}

struct short_text wr_id_name(uint64_t wr_id)
{
    struct short_text text;
    bool pointer = wr_id > UINT32_MAX || is_mapped(to_pointer(wr_id), 1);

    snprintf(text.chars, sizeof text.chars, pointer ? "0x%" PRIx64 : "%" PRIu64, wr_id);
    return text;
}

int mtu_bytes(int mtu)
{
    return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? 128 << mtu : 0;
}
