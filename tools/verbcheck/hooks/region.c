/* Memory regions and protection domains. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "hooks.h"

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* A GPU's memory can be registered, and faults when the CPU reads it. */
static bool cpu_can_read(void *address)
{
    char byte;
    struct iovec to = {&byte, 1}, from = {address, 1};

    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

static void region_add(struct ibv_mr *mr, void *host, uint64_t iova, uint64_t length,
                       unsigned access)
{
    struct device *device = record_of(&devices, mr->context);

    if (!device)
        return;

    struct region *region = allocate(sizeof *region);
    *region = (struct region){.device = device,
                              .pd = mr->pd,
                              .lkey = mr->lkey,
                              .access = access,
                              .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
                              .length = length,
                              .origin = this_call()};
    if (host && !(access & IBV_ACCESS_ON_DEMAND) && cpu_can_read(host))
        region->host = host;
    else if (length)
        note_once("the contents of on-demand and device memory are not checked");
    map_put(&regions, (uintptr_t)mr, region);
    map_put(&device->regions_by_lkey, mr->lkey, region);
    if (access & REMOTE_ACCESS)
        share_put(&region->fact, &(struct fact){.kind = FACT_REGION,
                                                .device = device->id,
                                                .pd = mr->pd->handle,
                                                .access = access,
                                                .region = {region->iova, length, mr->rkey}});
}

void region_forget(struct region *region)
{
    key_departed(region);
    if (region->users)
        ledger_each_queue(spans_detach, region);
    share_drop(&region->fact);
    map_remove(&region->device->regions_by_lkey, region->lkey);
    free(region);
}

static struct ibv_mr *register_memory(struct ibv_pd *pd, void *address, size_t length,
                                      uint64_t iova, unsigned access)
{
    struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access);
    int error = errno;

    keep_errno();
    if (mr)
        region_add(mr, address, iova, length, access);
    else
        explain_region_failure(pd->context, address, length, access, error);
    leave();
    return mr;
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    ENTER("ibv_reg_mr");
    return register_memory(pd, addr, length, (uintptr_t)addr, access);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                      int access)
{
    ENTER("ibv_reg_mr_iova");
    return register_memory(pd, addr, length, iova, access);
}

/* The ibv_reg_mr macro comes here unless its access flags are a constant. */
EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                       unsigned int access)
{
    ENTER(iova == (uintptr_t)addr ? "ibv_reg_mr" : "ibv_reg_mr_iova");
    return register_memory(pd, addr, length, iova, access);
}

EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                        int access)
{
    ENTER("ibv_rereg_mr");
    strict_release_all();

    struct region *region = record_of(&regions, mr);
    int result = REAL(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
    keep_errno();
    if (region && result == 0) {
        struct region old = *region;

        map_remove(&regions, (uintptr_t)mr);
        region_forget(region);
        if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
            access = (int)old.access;
        if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
            region_add(mr, addr, (uintptr_t)addr, length, access);
        else
            region_add(mr, old.host, old.iova, old.length, access);
    }
    leave();
    return result;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
    ENTER("ibv_dereg_mr");
    struct region *region = record_of(&regions, mr);
    uintptr_t key = (uintptr_t)mr;

    if (region && region->users) {
        strict_release_all();
        check_region_unused(region);
    }

    int result = REAL(ibv_dereg_mr)(mr);
    keep_errno();
    if (region && result == 0) {
        map_remove(&regions, key);
        region_forget(region);
    }
    leave();
    return result;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
    ENTER("ibv_dealloc_pd");
    check_pd_unused(pd);
    leave();
    return REAL(ibv_dealloc_pd)(pd);
}
