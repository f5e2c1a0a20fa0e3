#define _GNU_SOURCE
#include "report.h"

#include <string.h>
#include <unistd.h>

#include "source.h"
#include "trace.h"

static const char *const severity_names[] = {"warning", "error"};

static struct origin last_error;

DECLARE_TABLE(struct rule *, rules);

/* For the launcher. NULL beyond the last rule. */
EXPORT const struct rule *verbcheck_rule(int index)
{
    TABLE_EACH (rule, rules)
        if (index-- == 0)
            return *rule;
    return NULL;
}

void report_disable(const char *names)
{
    TABLE_EACH (rule, rules)
        (*rule)->disabled = list_has(names, (*rule)->name);
}

/* One write, so that the findings of two processes do not interleave. */
static void print(const struct text *text)
{
    write_all(STDERR_FILENO, text->chars, text->length);
}

/* Above an unoptimised wrapper from verbs.h, it is the caller that tells two places apart. Only
 * such a place keeps its callers. */
static bool is_new_place(struct tally *tally, struct origin origin)
{
    if (tally->shown == PLACES_PER_RULE)
        return false;
    for (int i = 0; i < tally->shown; i++) {
        const struct origin *shown = &tally->shown_at[i];

        if (shown->pc == origin.pc &&
            (!shown->callers || !origin.callers || shown->callers->pc[1] == origin.callers->pc[1]))
            return false;
    }
    if (!source_is_wrapper(origin.pc))
        origin.callers = NULL;
    tally->shown_at[tally->shown++] = origin;
    return true;
}

PRINTF(5, 0)
static void report(enum severity severity, struct rule *rule, const struct origin *earlier,
                   const char *fix, const char *format, va_list args)
{
    struct tally *tally = &rule->tallies[severity];
    struct origin call = this_call();

    if (rule->disabled)
        return;
    tally->count++;
    if (severity == ERROR) {
        if (!last_error.verb)
            tell_launcher(VERDICT_ERROR);
        last_error = call.verb ? call : (struct origin){.verb = ""};
    }
    if (!is_new_place(tally, call.verb || !earlier ? call : *earlier))
        return;

    struct text message = {0}, text = {0};
    struct places now = {0}, before = {0};

    text_vadd(&message, format, args);
    text_add(&text, "verbcheck: %s: %s: %s\n", severity_names[severity], rule->name, message.chars);
    source_add_call(&text, "call:", &call, &now);
    source_add_call(&text, "earlier:", earlier, &before);
    text_add(&text, "  fix:     %s\n  lesson:  %s/README.md\n", fix, rule->lesson);
    print(&text);
    trace_finding(severity_names[severity], rule->name, message.chars,
                  now.count ? now.place[0] : NULL, before.count ? before.place[0] : NULL);
}

void report_error(struct rule *rule, const struct origin *earlier, const char *fix,
                  const char *format, ...)
{
    va_list args;

    va_start(args, format);
    report(ERROR, rule, earlier, fix, format, args);
    va_end(args);
}

void report_warning(struct rule *rule, const struct origin *earlier, const char *fix,
                    const char *format, ...)
{
    va_list args;

    va_start(args, format);
    report(WARNING, rule, earlier, fix, format, args);
    va_end(args);
}

uint64_t report_total(enum severity severity)
{
    uint64_t sum = 0;

    TABLE_EACH (rule, rules)
        sum += (*rule)->tallies[severity].count;
    return sum;
}

void report_reset(void)
{
    last_error.verb = NULL;
    TABLE_EACH (rule, rules)
        memset((*rule)->tallies, 0, sizeof((*rule)->tallies));
}

bool report_covers_this_call(void)
{
    struct origin call = this_call();

    return last_error.verb && last_error.pc == call.pc && last_error.callers == call.callers;
}

void report_add_tallies(struct text *text)
{
    TABLE_EACH (rule, rules) {
        const struct tally *tallies = (*rule)->tallies;
        uint64_t count = tallies[ERROR].count + tallies[WARNING].count;

        if (count)
            text_add(text, "  %s: %" PRIu64 " (%d shown)\n", (*rule)->name, count,
                     tallies[ERROR].shown + tallies[WARNING].shown);
    }
}
