#include "cli/conform/trial.h"

#include "base/error.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PROBE_WORDS_MAX = 10 };

struct tally {
    struct mdx_trial *trial;
    int started, verdicts;
    bool *has_reported; /* by rank */
    int repeated_rank;  /* one that two processes claim, or -1 */
    struct mdx_message worst, last_step;
};

/* Of equal failures the first is the cause, and the others may be its effects. */
static bool outranks(const struct mdx_message *message, const struct mdx_message *worst)
{
    enum mdx_message_kind gravity = message->kind == MDX_BROKEN ? MDX_FAIL : message->kind;
    enum mdx_message_kind to_beat = worst->kind == MDX_BROKEN ? MDX_FAIL : worst->kind;
    return gravity > to_beat || (gravity == to_beat && message->number < worst->number);
}

static void take_verdict(struct tally *tally, const struct mdx_message *message)
{
    if (tally->verdicts++ == 0 || outranks(message, &tally->worst))
        tally->worst = *message;
    if (message->rank < 0 || message->rank >= tally->trial->processes)
        return;
    if (tally->has_reported[message->rank])
        tally->repeated_rank = message->rank;
    tally->has_reported[message->rank] = true;
}

static void take_line(struct mdx_span line, void *context)
{
    struct tally *tally = context;
    struct mdx_service *service = &tally->trial->service;
    struct mdx_message message;
    if (!mdx_message_parse(line, &message))
        return;
    if (message.kind == MDX_STARTED)
        tally->started++;
    else if (message.kind == MDX_AGREED)
        service->has_agreed = true;
    else if (message.kind == MDX_STEP)
        tally->last_step = message;
    else if (message.kind == MDX_KEY_ROOM)
        service->key_room = message.number;
    else if (message.kind == MDX_VALUE_ROOM)
        service->value_room = message.number;
    else if (message.kind == MDX_PUT_OVERHEAD)
        service->put_overhead = message.number;
    else if (message.kind <= MDX_BROKEN)
        take_verdict(tally, &message);
}

/* `orders` is the probe's words, separated by spaces, or NULL. */
static modex_status_t launch(struct tally *tally, char *orders, struct mdx_job_end *end)
{
    static char probe_command[] = "conform-probe";
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return mdx_fail_system("find this program's file");
    char **launcher = tally->trial->launcher;
    size_t count = 0;
    while (launcher[count])
        count++;
    char **command = calloc(count + PROBE_WORDS_MAX + 1, sizeof *command);
    if (!command)
        return mdx_no_memory();
    memcpy(command, launcher, count * sizeof *command);
    command[count++] = program;
    command[count++] = probe_command;
    while (orders)
        command[count++] = strsep(&orders, " ");
    modex_status_t status = mdx_job_run(command, tally->trial->timeout_ms, take_line, tally, end);
    free(command);
    return status;
}

static struct mdx_phrase describe_end(const struct mdx_trial *trial, const struct mdx_job_end *end)
{
    struct mdx_phrase phrase;
    if (end->timed_out)
        snprintf(phrase.text, sizeof phrase.text, "is still running after %g s",
                 trial->timeout_ms / 1000.0);
    else
        snprintf(phrase.text, sizeof phrase.text, "ends with status %d", end->status);
    return phrase;
}

static modex_status_t fail_to_start(const struct tally *tally, const struct mdx_job_end *end)
{
    return mdx_fail(MODEX_NO_LAUNCHER, "the launcher %s and %s%s%s",
                    tally->started ? "fails a job that does nothing"
                                   : "starts no probe, or does not pass on its output,",
                    describe_end(tally->trial, end).text, end->complaint.text[0] ? ": " : "",
                    end->complaint.text);
}

static int count_processes(struct mdx_trial *trial)
{
    struct tally tally = {.trial = trial};
    struct mdx_job_end end;
    trial->status = launch(&tally, NULL, &end);
    if (trial->status == MODEX_OK && (tally.started == 0 || end.timed_out || end.status != 0))
        trial->status = fail_to_start(&tally, &end);
    return tally.started;
}

void mdx_trial_begin(struct mdx_trial *trial)
{
    trial->processes = count_processes(trial);
}

static void sum_up(const struct tally *tally, struct mdx_trial_outcome *outcome)
{
    const struct mdx_message *step = &tally->last_step;
    struct mdx_phrase *finding = &outcome->finding;
    bool complete = tally->verdicts >= tally->trial->processes;
    outcome->has_verdict = tally->verdicts > 0;
    outcome->has_step = step->kind == MDX_STEP;
    outcome->length = step->number;
    if (tally->repeated_rank >= 0) {
        snprintf(finding->text, sizeof finding->text, "two processes are both rank %d",
                 tally->repeated_rank);
    } else if (complete || (outcome->has_verdict && tally->worst.kind != MDX_PASS)) {
        /* A rank that stops early may take the others with it. */
        outcome->verdict = tally->worst.kind;
        outcome->length = tally->worst.number;
        *finding = tally->worst.text;
    } else {
        snprintf(finding->text, sizeof finding->text, "the job %.100s%s%.400s",
                 describe_end(tally->trial, &outcome->end).text, outcome->has_step ? ", on " : "",
                 step->text.text);
    }
}

struct mdx_trial_outcome mdx_trial_run(struct mdx_trial *trial, const struct mdx_rule *rule,
                                       const struct mdx_ladder *ladder)
{
    struct mdx_trial_outcome outcome = {.verdict = MDX_BROKEN};
    if (trial->status != MODEX_OK)
        return outcome;
    struct mdx_ladder rungs = ladder ? *ladder : (struct mdx_ladder){1, 1, 1, 1};
    struct mdx_phrase orders;
    snprintf(orders.text, sizeof orders.text, "%s %s %d %u %d %d %d %d",
             mdx_protocol_names[trial->service.protocol], rule->name, trial->processes,
             trial->patience_ms, rungs.first, rungs.step, rungs.last, rungs.key_length);
    struct tally tally = {.trial = trial, .repeated_rank = -1};
    tally.has_reported = calloc((size_t)trial->processes, sizeof *tally.has_reported);
    trial->status =
        tally.has_reported ? launch(&tally, orders.text, &outcome.end) : mdx_no_memory();
    /* A launcher that the probe killed may have dropped its output, or it may start no more jobs.
     */
    if (trial->status == MODEX_OK && tally.started == 0)
        count_processes(trial);
    if (trial->status == MODEX_OK)
        sum_up(&tally, &outcome);
    free(tally.has_reported);
    return outcome;
}
