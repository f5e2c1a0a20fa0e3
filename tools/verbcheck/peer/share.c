#define _GNU_SOURCE
#include "share.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../base/note.h"
#include "../base/settings.h"

#define SUFFIX ".facts1" /* the number changes with the layout of struct fact */

enum { MAX_FACTS = 1 << 18 };

struct sheet own_sheet = {.alive = true};

static int folder = -1, file = -1;
static bool started;
static size_t first_free = 1;

static uint64_t checksum_of(const struct fact *fact)
{
    return hash_bytes(1, &fact->kind, sizeof *fact - sizeof fact->checksum);
}

static uint64_t region_key(uint32_t device, uint32_t rkey)
{
    return (uint64_t)device << 32 | rkey;
}

static void index_region(struct sheet *sheet, struct fact *fact)
{
    if (fact->kind == FACT_REGION)
        map_put(&sheet->regions, region_key(fact->device, fact->region.rkey), fact);
}

static void adopt(struct sheet *sheet, struct fact *facts, size_t count)
{
    free(sheet->facts);
    map_clear(&sheet->regions);
    sheet->facts = facts;
    sheet->count = count;
    for (size_t i = 0; i < count; i++)
        index_region(sheet, &facts[i]);
}

const struct fact *sheet_region(const struct sheet *sheet, uint32_t device, uint32_t rkey)
{
    return map_get(&sheet->regions, region_key(device, rkey));
}

static void make_room(size_t slot)
{
    if (slot < own_sheet.count)
        return;

    size_t count = 2 * slot + 8;
    struct fact *facts = allocate(count * sizeof *facts);
    if (own_sheet.facts)
        memcpy(facts, own_sheet.facts, own_sheet.count * sizeof *facts);
    adopt(&own_sheet, facts, count);
}

/* A file that cannot be kept true is withdrawn. */
static void write_slots(size_t first, size_t count)
{
    size_t size = count * sizeof(struct fact);

    if (file >= 0 && pwrite(file, &own_sheet.facts[first], size,
                            (off_t)(first * sizeof(struct fact))) != (ssize_t)size) {
        note_once("other processes cannot see this one: writing its facts failed: %s",
                  strerror(errno));
        unlinkat(folder, own_sheet.name, 0);
        close(file);
        file = -1;
    }
}

static void store(size_t slot, const struct fact *fact)
{
    make_room(slot);

    struct fact *stored = &own_sheet.facts[slot];
    if (stored->kind == FACT_REGION)
        map_remove(&own_sheet.regions, region_key(stored->device, stored->region.rkey));
    *stored = *fact;
    stored->checksum = checksum_of(stored);
    index_region(&own_sheet, stored);
    write_slots(slot, 1);
}

void share_put(size_t *slot, const struct fact *fact)
{
    if (!*slot) {
        while (first_free < own_sheet.count && own_sheet.facts[first_free].kind != FACT_NONE)
            first_free++;
        *slot = first_free;
    }
    store(*slot, fact);
}

void share_drop(size_t *slot)
{
    if (!*slot)
        return;
    store(*slot, &(struct fact){0});
    if (*slot < first_free)
        first_free = *slot;
    *slot = 0;
}

void share_beat(void)
{
    if (file < 0)
        return;

    struct fact process = own_sheet.facts[0];
    process.process.beat++;
    store(0, &process);
}

static uint64_t boot_identity(void)
{
    char id[64] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, id, sizeof id);

    if (fd >= 0)
        close(fd);
    return hash_bytes(0, id, size > 0 ? size : 0);
}

/* The default folder has a predictable name, so it counts only if it is ours and private. */
static int open_folder(const char *path, bool must_be_private)
{
    struct stat status;

    mkdir(path, 0700);

    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (must_be_private ? O_NOFOLLOW : 0));
    if (fd >= 0 && must_be_private &&
        (fstat(fd, &status) != 0 || status.st_uid != geteuid() || (status.st_mode & 077))) {
        close(fd);
        errno = EPERM;
        return -1;
    }
    return fd;
}

void share_start(void)
{
    char fallback[64];
    struct fact process = {.kind = FACT_PROCESS};

    if (started)
        return;
    started = true;
    process.process.boot = boot_identity();
    process.process.host = hash_bytes(0, host_name(), strlen(host_name()));
    process.process.pid = getpid();
    store(0, &process);

    snprintf(fallback, sizeof fallback, "/tmp/verbcheck-%u", (unsigned)geteuid());
    snprintf(own_sheet.name, sizeof own_sheet.name, "%016" PRIx64 "-%d" SUFFIX,
             process.process.boot ^ process.process.host, (int)getpid());
    const char *path = settings.share ? settings.share : fallback;
    folder = open_folder(path, !settings.share);
    if (folder >= 0)
        file = openat(folder, own_sheet.name,
                      O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (file < 0)
        note_once("cannot share facts with other processes in %s: %s; set " ENV_SHARE
                  " to a folder that both ends can write",
                  path, strerror(errno));
    write_slots(0, own_sheet.count);
}

void share_stop(bool remove_file)
{
    if (file >= 0 && remove_file)
        unlinkat(folder, own_sheet.name, 0);
    if (file >= 0)
        close(file);
    if (folder >= 0)
        close(folder);
    file = folder = -1;
    started = remove_file;
}

static bool is_on_this_host(const struct fact *process)
{
    const struct fact *self = &own_sheet.facts[0];

    return process->process.host == self->process.host &&
           process->process.boot == self->process.boot;
}

/* Only a process on this host can be known to be dead. */
static bool is_dead(const struct fact *process)
{
    pid_t pid = (pid_t)process->process.pid;

    return is_on_this_host(process) && (pid <= 0 || (kill(pid, 0) != 0 && errno == ESRCH));
}

static struct fact *read_facts(const char *name, size_t *count)
{
    int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct fact *facts = NULL;
    struct stat status;

    *count = 0;
    if (fd < 0)
        return NULL;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size / sizeof *facts <= MAX_FACTS) {
        facts = allocate(status.st_size);

        ssize_t size = read(fd, facts, status.st_size);
        *count = size > 0 ? size / sizeof *facts : 0;
    }
    close(fd);
    for (size_t i = 0; i < *count; i++)
        if (facts[i].checksum != checksum_of(&facts[i]))
            facts[i].kind = FACT_NONE;
    return facts;
}

bool share_reload(struct sheet *sheet)
{
    size_t count;

    if (sheet == &own_sheet)
        return true;

    struct fact *facts = read_facts(sheet->name, &count);
    bool valid = count > 0 && facts[0].kind == FACT_PROCESS;
    if (valid && is_dead(&facts[0])) {
        unlinkat(folder, sheet->name, 0);
        valid = false;
    }
    if (!valid) {
        free(facts);
        return false;
    }
    if (is_on_this_host(&facts[0]) ||
        (sheet->count && sheet->facts[0].process.beat != facts[0].process.beat))
        sheet->alive = true;
    adopt(sheet, facts, count);
    return true;
}

static void drop_unused_sheets(void)
{
    for (struct sheet **link = &own_sheet.next; *link;) {
        struct sheet *sheet = *link;

        if (sheet->users) {
            link = &sheet->next;
            continue;
        }
        *link = sheet->next;
        adopt(sheet, NULL, 0);
        free(sheet);
    }
}

static struct sheet *sheet_named(const char *name)
{
    struct sheet *sheet = &own_sheet;

    while (sheet && strcmp(sheet->name, name) != 0)
        sheet = sheet->next;
    if (!sheet) {
        sheet = allocate(sizeof *sheet);
        snprintf(sheet->name, sizeof sheet->name, "%s", name);
        sheet->next = own_sheet.next;
        own_sheet.next = sheet;
    }
    return sheet;
}

void share_scan(void)
{
    int fd = folder < 0 ? -1 : openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    drop_unused_sheets();
    if (!listing) {
        if (fd >= 0)
            close(fd);
        return;
    }
    for (struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        const char *suffix = strrchr(entry->d_name, '.');

        if (suffix && strcmp(suffix, SUFFIX) == 0)
            share_reload(sheet_named(entry->d_name));
    }
    closedir(listing);
}
