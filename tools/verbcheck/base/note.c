/* Notes about the checker itself. */
#define _GNU_SOURCE
#include <unistd.h>

#include "note.h"

static struct map notes_given;

void note_once(const char *format, ...)
{
    va_list args;

    if (map_get(&notes_given, (uintptr_t)format))
        return;
    map_put(&notes_given, (uintptr_t)format, &notes_given);

    struct text text = {0};
    text_add(&text, "verbcheck: note: ");
    va_start(args, format);
    text_vadd(&text, format, args);
    va_end(args);
    text_add(&text, "\n");
    write_all(STDERR_FILENO, text.chars, text.length);
}
