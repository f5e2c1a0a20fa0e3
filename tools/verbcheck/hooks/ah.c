/* Address handles. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>

#include "hooks.h"

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *ah = REAL(ibv_create_ah)(pd, attr);
    int error = errno;

    ENTER("ibv_create_ah");
    check_address(pd->context, attr);
    if (!ah)
        explain_address_failure(pd->context, attr, error);
    if (ah) {
        struct handle_record *record = allocate(sizeof *record);

        *record = (struct handle_record){.context = pd->context, .pd = pd, .origin = this_call()};
        map_put(&address_handles, (uintptr_t)ah, record);
    }
    leave();
    return ah;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
    ENTER("ibv_destroy_ah");
    strict_release_all();
    free(record_of(&address_handles, ah));
    map_remove(&address_handles, (uintptr_t)ah);
    leave();
    return REAL(ibv_destroy_ah)(ah);
}
