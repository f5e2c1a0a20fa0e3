/* Copies of send requests, which outlive the call that posted them. Inline data is copied too,
 * since the program may reuse it at once. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "model.h"

void wr_set_data(struct ibv_send_wr *copy, const struct ibv_sge *sges, size_t count)
{
    bool inlined = (copy->send_flags & IBV_SEND_INLINE) && !is_fetch(copy->opcode);
    size_t bytes = 0;

    for (size_t i = 0; inlined && i < count; i++)
        bytes += sges[i].length;
    free(copy->sg_list);
    copy->sg_list = allocate((count + 1) * sizeof *sges + bytes);
    copy->num_sge = inlined ? bytes > 0 : (int)count;

    char *data = (char *)(copy->sg_list + count + 1);
    copy->sg_list[0] = (struct ibv_sge){.addr = (uintptr_t)data, .length = bytes};
    for (size_t i = 0; i < count; i++) {
        if (!inlined) {
            copy->sg_list[i] = sges[i];
        } else if (sges[i].length) {
            memcpy(data, to_pointer(sges[i].addr), sges[i].length);
            data += sges[i].length;
        }
    }
}

struct ibv_send_wr *wr_list_add(struct wr_list *list, const struct ibv_send_wr *wr)
{
    struct ibv_send_wr *copy = allocate(sizeof *copy);

    *copy = *wr;
    copy->next = NULL;
    copy->sg_list = NULL;
    wr_set_data(copy, wr->sg_list, wr->num_sge);
    *(list->tail ? &list->tail->next : &list->head) = copy;
    list->tail = copy;
    return copy;
}

void wr_list_clear(struct wr_list *list)
{
    for (struct ibv_send_wr *wr = list->head, *next; wr; wr = next) {
        next = wr->next;
        free(wr->sg_list);
        free(wr);
    }
    *list = (struct wr_list){0};
}
