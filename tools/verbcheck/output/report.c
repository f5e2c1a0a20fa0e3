#define _GNU_SOURCE
#include "report.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "../base/settings.h"
#include "source.h"
#include "trace.h"

enum { PLACES_PER_RULE = 5 };

enum severity { WARNING, ERROR };

static const char *const severity_names[] = {"warning", "error"};

static struct tally {
    uint64_t count;
    int shown;
    struct origin shown_at[PLACES_PER_RULE];
} tallies[2][RULE_COUNT];

static struct map notes_given;

/* One write, so that the findings of two processes do not interleave. */
static void print(const struct text *text)
{
    write_all(STDERR_FILENO, text->chars, text->length);
}

/* The outer address tells places apart only above a wrapper. Elsewhere it may be garbage. */
static bool is_new_place(struct tally *tally, const struct origin *origin)
{
    if (tally->shown == PLACES_PER_RULE)
        return false;
    for (int i = 0; i < tally->shown; i++) {
        const struct origin *shown = &tally->shown_at[i];

        if (shown->pc == origin->pc && (!shown->outer || shown->outer == origin->outer))
            return false;
    }
    tally->shown_at[tally->shown++] = (struct origin){
        .pc = origin->pc, .outer = source_is_wrapper(origin->pc) ? origin->outer : NULL};
    return true;
}

static void add_call(struct text *text, const char *label, const char *verb,
                     const struct places *places)
{
    text_add(text, "  %-8s %s at %s\n", label, verb, places->place[0]);
    for (int i = 1; i < places->count; i++)
        text_add(text, "             from %s\n", places->place[i]);
}

PRINTF(4, 0)
static void report(enum severity severity, enum rule rule, const struct origin *earlier,
                   const char *format, va_list args)
{
    struct tally *tally = &tallies[severity][rule];

    if (!rule_enabled(rule))
        return;
    tally->count++;
    if (!is_new_place(tally, current_call.verb || !earlier ? &current_call : earlier))
        return;

    struct text message = {0}, text = {0};
    struct places now = {0}, before = {0};

    text_vadd(&message, format, args);
    text_add(&text, "verbcheck: %s: %s: %s\n", severity_names[severity], rules[rule].name,
             message.chars);
    if (current_call.verb) {
        source_of_current_call(&now);
        add_call(&text, "call:", current_call.verb, &now);
    }
    if (earlier && earlier->verb) {
        source_of(earlier, &before);
        add_call(&text, "earlier:", earlier->verb, &before);
    }
    text_add(&text, "  fix:     %s\n  lesson:  %s/README.md\n", rules[rule].fix,
             rules[rule].lesson);
    print(&text);
    trace_finding(severity_names[severity], rules[rule].name, message.chars,
                  now.count ? now.place[0] : NULL, before.count ? before.place[0] : NULL);
}

void report_error(enum rule rule, const struct origin *earlier, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    report(ERROR, rule, earlier, format, args);
    va_end(args);
}

void report_warning(enum rule rule, const struct origin *earlier, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    report(WARNING, rule, earlier, format, args);
    va_end(args);
}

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
    print(&text);
}

bool rule_enabled(enum rule rule)
{
    return !(settings.disabled & 1U << rule);
}

static uint64_t total(enum severity severity)
{
    uint64_t sum = 0;

    for (int rule = 0; rule < RULE_COUNT; rule++)
        sum += tallies[severity][rule].count;
    return sum;
}

uint64_t report_error_count(void)
{
    return total(ERROR);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

void report_summary(unsigned unseen_peers)
{
    uint64_t errors = total(ERROR), warnings = total(WARNING);
    struct text text = {0};

    text_add(&text, "verbcheck: summary: %" PRIu64 " error%s, %" PRIu64 " warning%s in %s", errors,
             plural(errors), warnings, plural(warnings), program_invocation_short_name);
    if (settings.strict)
        text_add(&text, " (--strict --seed %" PRIu64 ")", settings.seed);
    text_add(&text, "\n");
    for (int rule = 0; rule < RULE_COUNT; rule++) {
        uint64_t count = tallies[ERROR][rule].count + tallies[WARNING][rule].count;

        if (count)
            text_add(&text, "  %s: %" PRIu64 " (%d shown)\n", rules[rule].name, count,
                     tallies[ERROR][rule].shown + tallies[WARNING][rule].shown);
    }
    if (unseen_peers)
        text_add(&text,
                 "  no view of the peer of %u QP%s: the checks that need both ends were skipped\n",
                 unseen_peers, plural(unseen_peers));
    print(&text);
    trace_end(errors, warnings);
}

void report_reset(void)
{
    memset(tallies, 0, sizeof tallies);
}
