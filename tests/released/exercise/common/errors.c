#define _GNU_SOURCE
#include "errors.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { TEXT_BYTES = 4096 };

static char first[256];
static bool details_wanted, status_shown;

void clear_status_line(void)
{
    if (status_shown)
        fputs("\r\033[K", stderr);
    status_shown = false;
}

static void print(char text[TEXT_BYTES], const char *end, const char *format, va_list values)
{
    vsnprintf(text, TEXT_BYTES, format, values);
    clear_status_line();
    fprintf(stderr, "%s: %s%s", program_invocation_short_name, text, end);
}

bool fail(const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list values;
    va_start(values, format);
    print(text, "\n", format, values);
    va_end(values);
    if (first[0] == '\0')
        snprintf(first, sizeof first, "%.*s", (int)strcspn(text, "\n"), text);
    return false;
}

const char *first_failure(void)
{
    return first;
}

void note(const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list values;
    va_start(values, format);
    print(text, "\n", format, values);
    va_end(values);
}

void show_details(bool wanted)
{
    details_wanted = wanted;
}

void detail(const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list values;
    va_start(values, format);
    if (details_wanted)
        print(text, "\n", format, values);
    va_end(values);
}

void status_line(const char *format, ...)
{
    if (!isatty(STDERR_FILENO))
        return;
    char text[TEXT_BYTES];
    va_list values;
    va_start(values, format);
    print(text, "", format, values);
    va_end(values);
    status_shown = true;
}
