/* Reads DWARF with libdw, which is loaded at the first finding and may be absent. Only the binary
 * itself is opened: libdwfl, the part of elfutils that asks debuginfod servers, is not used. */
#define _GNU_SOURCE
#include "source.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../base/util.h"

/* The little of libdw's ABI that is needed, so that building takes no libdw headers. Its
 * Dwarf_Die and Dwarf_Attribute are at most four words, and opaque here. */
struct handle {
    void *words[4];
};

enum {
    TAG_INLINED_SUBROUTINE = 0x1d,
    TAG_SUBPROGRAM = 0x2e,
    TAG_NAMESPACE = 0x39,
    AT_CALL_FILE = 0x58,
    AT_CALL_LINE = 0x59,
    MAX_SCOPES = 32,
    MAX_FRAMES = 32
};

static struct {
    void *(*begin)(int fd, int command);
    int (*end)(void *dwarf);
    int (*nextcu)(void *dwarf, uint64_t offset, uint64_t *next, size_t *header_size, void *, void *,
                  void *);
    void *(*offdie)(void *dwarf, uint64_t offset, struct handle *die);
    int (*haspc)(struct handle *die, uint64_t pc);
    int (*child)(struct handle *die, struct handle *child);
    int (*siblingof)(struct handle *die, struct handle *sibling);
    int (*tag)(struct handle *die);
    const char *(*diename)(struct handle *die);
    void *(*attr)(struct handle *die, unsigned name, struct handle *attribute);
    int (*formudata)(void *attribute, uint64_t *value);
    void *(*getsrc_die)(struct handle *unit, uint64_t pc);
    int (*lineno)(void *line, int *number);
    const char *(*linesrc)(void *line, void *, void *);
    int (*getsrcfiles)(struct handle *unit, void **files, size_t *count);
    const char *(*filesrc)(void *files, size_t index, void *, void *);
} dw;

static bool load_libdw(void)
{
    static bool tried, loaded;

    if (tried)
        return loaded;
    tried = true;

    void *library = dlopen("libdw.so.1", RTLD_LAZY);
#define LOAD(name) (dw.name = (__typeof__(dw.name))dlsym(library, "dwarf_" #name))
    loaded = library && LOAD(begin) && LOAD(end) && LOAD(nextcu) && LOAD(offdie) && LOAD(haspc) &&
             LOAD(child) && LOAD(siblingof) && LOAD(tag) && LOAD(diename) && LOAD(attr) &&
             LOAD(formudata) && LOAD(getsrc_die) && LOAD(lineno) && LOAD(linesrc) &&
             LOAD(getsrcfiles) && LOAD(filesrc);
    return loaded;
}

/* Walks the units, because clang emits no address index. */
static bool find_unit(void *dwarf, uint64_t pc, struct handle *unit)
{
    uint64_t offset = 0, next;
    size_t header_size;

    for (; dw.nextcu(dwarf, offset, &next, &header_size, NULL, NULL, NULL) == 0; offset = next)
        if (dw.offdie(dwarf, offset + header_size, unit) && dw.haspc(unit, pc) == 1)
            return true;
    return false;
}

/* Collects the functions around pc, outermost first, and returns how many there now are. */
static int find_functions(struct handle *parent, uint64_t pc, struct handle *functions, int count)
{
    struct handle die;

    for (int end = dw.child(parent, &die); !end && count < MAX_SCOPES;
         end = dw.siblingof(&die, &die)) {
        int tag = dw.tag(&die);

        if (tag == TAG_NAMESPACE) {
            count = find_functions(&die, pc, functions, count);
        } else if (dw.haspc(&die, pc) == 1) {
            if (tag == TAG_SUBPROGRAM || tag == TAG_INLINED_SUBROUTINE)
                functions[count++] = die;
            return find_functions(&die, pc, functions, count);
        }
    }
    return count;
}

static uint64_t number_of(struct handle *die, unsigned name)
{
    struct handle attribute;
    uint64_t value = 0;

    dw.formudata(dw.attr(die, name, &attribute), &value);
    return value;
}

PRINTF(2, 3) static void add_place(struct places *places, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (places->count < MAX_PLACES)
        vsnprintf(places->place[places->count++], sizeof places->place[0], format, args);
    va_end(args);
}

static bool is_wrapper_header(const char *file)
{
    return strstr(file, "infiniband/verbs.h") || strstr(file, "rdma/rdma_verbs.h") ||
           strstr(file, "/bits/poll2.h");
}

static bool add_lines(void *dwarf, uint64_t pc, struct places *places)
{
    struct handle unit, functions[MAX_SCOPES];
    void *row, *files;
    size_t file_count;
    int line;

    if (!find_unit(dwarf, pc, &unit) || dw.getsrcfiles(&unit, &files, &file_count) != 0)
        return false;
    row = dw.getsrc_die(&unit, pc);
    if (!row || dw.lineno(row, &line) != 0)
        return false;

    const char *file = dw.linesrc(row, NULL, NULL);
    int count = find_functions(&unit, pc, functions, 0);
    for (int i = count - 1; i >= 0 && file; i--) {
        const char *name = dw.diename(&functions[i]);

        if (!is_wrapper_header(file))
            add_place(places, "%s:%d (%s)", file, line, name ? name : "?");
        file = dw.filesrc(files, number_of(&functions[i], AT_CALL_FILE), NULL, NULL);
        line = (int)number_of(&functions[i], AT_CALL_LINE);
    }
    return count > 0;
}

static void add_address(void *return_address, struct places *places)
{
    char *pc = (char *)return_address - 1; /* within the call instruction */
    struct link_map *object;
    Dl_info info;

    if (!dladdr1(pc, &info, (void **)&object, RTLD_DL_LINKMAP)) {
        add_place(places, "%p", (void *)pc);
        return;
    }

    uintptr_t offset = (uintptr_t)pc - object->l_addr;
    int fd = open(*object->l_name ? object->l_name : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    void *dwarf = fd >= 0 && load_libdw() ? dw.begin(fd, 0) : NULL;

    if (!dwarf || !add_lines(dwarf, offset, places))
        add_place(places, "%s+0x%zx", *object->l_name ? object->l_name : program_invocation_name,
                  (size_t)offset);
    if (dwarf)
        dw.end(dwarf);
    if (fd >= 0)
        close(fd);
}

bool source_is_wrapper(void *return_address)
{
    struct places places = {0};

    add_address(return_address, &places);
    return places.count == 0;
}

void source_of(const struct origin *origin, struct places *places)
{
    places->count = 0;
    add_address(origin->pc, places);
    if (places->count == 0 && origin->outer)
        add_address(origin->outer, places);
    if (places->count == 0)
        add_place(places, "a wrapper in verbs.h");
}

static bool is_in_libc(void *pc)
{
    Dl_info info;

    return dladdr(pc, &info) && info.dli_fname && strstr(info.dli_fname, "/libc.so");
}

void source_of_current_call(struct places *places)
{
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES), i = 0;

    places->count = 0;
    while (i < count && frames[i] != current_call.pc)
        i++;
    for (; i < count && places->count < MAX_PLACES && !is_in_libc(frames[i]); i++)
        add_address(frames[i], places);
    if (places->count == 0)
        source_of(&current_call, places);
}
