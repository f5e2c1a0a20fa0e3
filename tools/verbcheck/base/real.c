/* Finds the functions that the hooks stand in for. dlsym is one of them, so the search for it
 * reads the loader's tables directly. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "real.h"
#include "util.h"

static void *dynamic_entry(const struct link_map *object, long tag)
{
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) /* relocated on most architectures, but not on all */
            return to_pointer(entry->d_un.d_ptr +
                              (entry->d_un.d_ptr < object->l_addr ? object->l_addr : 0));
    return NULL;
}

/* Not strcmp: a sanitizer replaces that, and calls dlsym before its own is ready. */
static bool same_name(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

/* A GNU hash table has four words of header, a Bloom filter, the buckets and then the chains. */
static void *defined_in(const struct link_map *object, const char *name)
{
    const uint32_t *table = dynamic_entry(object, DT_GNU_HASH);
    const ElfW(Sym) *symbols = dynamic_entry(object, DT_SYMTAB);
    const char *names = dynamic_entry(object, DT_STRTAB);
    uint32_t hash = 5381;

    if (!table || !symbols || !names || !table[0])
        return NULL;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;

    const uint32_t *buckets = table + 4 + table[2] * (sizeof(ElfW(Addr)) / sizeof *table);
    const uint32_t *chains = buckets + table[0];
    for (uint32_t i = buckets[hash % table[0]]; i; i = chains[i - table[1]] & 1 ? 0 : i + 1)
        if (symbols[i].st_shndx != SHN_UNDEF && same_name(names + symbols[i].st_name, name))
            return to_pointer(object->l_addr + symbols[i].st_value);
    return NULL;
}

static const struct link_map *this_library(void)
{
    const struct link_map *object = _r_debug.r_map;

    while (object->l_ld != _DYNAMIC)
        object = object->l_next;
    return object;
}

void *find_hook(const char *name)
{
    return defined_in(this_library(), name);
}

static void *required(void *address, const char *name)
{
    if (!address) {
        fprintf(stderr, "verbcheck: cannot find %s; is rdma-core 32 or later installed?\n", name);
        abort();
    }
    return address;
}

void *find_in_loader(const char *name)
{
    void *address = NULL;

    for (const struct link_map *object = this_library()->l_next; object && !address;
         object = object->l_next)
        address = defined_in(object, name);
    return required(address, name);
}

/* RTLD_NEXT would miss a library that a plug-in brought in with RTLD_LOCAL. */
static void *library_of(const char *name)
{
    const char *file = strncmp(name, "rdma_", 5) == 0 ? "librdmacm.so.1" : "libibverbs.so.1";

    return required(dlopen(file, RTLD_LAZY), file);
}

void *find_verb_if_any(const char *name)
{
    void *address = LOADER(dlsym)(library_of(name), name);

    return address ? address : LOADER(dlsym)(RTLD_NEXT, name);
}

void *find_verb(const char *name)
{
    return required(find_verb_if_any(name), name);
}

void *find_next(const char *name)
{
    return required(LOADER(dlsym)(RTLD_NEXT, name), name);
}
