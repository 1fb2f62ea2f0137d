#include "cli/conform/probe.h"

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

enum { FINALIZE_MS = 1000 };

/* What the watchdog says. It changes only while the timer is stopped. */
static struct mdx_message_line last_words;

/* One write, so that the ranks' lines do not mix. */
static void write_line(const struct mdx_message_line *line)
{
    if (write(STDOUT_FILENO, line->text, line->size) < 0)
        _exit(EXIT_FAILURE);
}

static void give_up(int signal_number)
{
    (void)signal_number;
    write_line(&last_words);
    _exit(EXIT_FAILURE);
}

/* A signal, since PMIx's blocking calls have no deadline that holds. */
static void install_watchdog(void)
{
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = give_up}, NULL);
    sigprocmask(SIG_UNBLOCK, &alarm_only, NULL);
}

static void set_timer(int ms)
{
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {ms / 1000, (long)(ms % 1000) * 1000}},
              NULL);
}

/* Nothing that happens after the verdict changes it. */
static struct mdx_message_line verdict_line(const struct mdx_probe *probe,
                                            enum mdx_message_kind verdict, const char *finding)
{
    if (probe->has_concluded)
        return (struct mdx_message_line){.size = 0};
    char text[2 * sizeof probe->subject + sizeof " ()"];
    if (verdict == MDX_BROKEN && probe->subject.text[0])
        snprintf(text, sizeof text, "%s (%s)", finding, probe->subject.text);
    else
        snprintf(text, sizeof text, "%s", finding);
    return mdx_message_format(verdict, probe->rank, probe->length, text);
}

void mdx_probe_await(struct mdx_probe *probe, const char *what)
{
    struct mdx_phrase finding;
    snprintf(finding.text, sizeof finding.text, "waited %g s in vain for %s",
             probe->patience_ms / 1000.0, what);
    set_timer(0);
    last_words = verdict_line(probe, MDX_BROKEN, finding.text);
    set_timer(probe->patience_ms);
}

void mdx_probe_tell(const struct mdx_probe *probe, enum mdx_message_kind kind, int number,
                    const char *text)
{
    struct mdx_message_line line = mdx_message_format(kind, probe->rank, number, text);
    write_line(&line);
}

void mdx_probe_step(struct mdx_probe *probe, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(probe->subject.text, sizeof probe->subject.text, format, arguments);
    va_end(arguments);
    if (probe->rank == 0)
        mdx_probe_tell(probe, MDX_STEP, probe->length, probe->subject.text);
}

/* PMI-2 may put off a fence's wait until a get misses. */
void mdx_probe_sync(struct mdx_probe *probe)
{
    probe->client->fence(probe, true);
    if (probe->protocol == MDX_PROTOCOL_PMI2)
        probe->client->get(probe, 0, "-NONEXIST-KEY", false);
}

/* Under PRRTE a get hangs once the key's owner has finalized, so all finish reading first. */
void mdx_probe_close(struct mdx_probe *probe)
{
    if (!probe->is_open)
        return;
    probe->is_open = false;
    mdx_probe_sync(probe);
    probe->client->close(probe);
}

void mdx_probe_conclude(struct mdx_probe *probe, enum mdx_message_kind verdict, const char *format,
                        ...)
{
    struct mdx_phrase finding;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.text, sizeof finding.text, format, arguments);
    va_end(arguments);
    struct mdx_message_line line = verdict_line(probe, verdict, finding.text);
    write_line(&line);
    probe->has_concluded = true;
    if (verdict == MDX_BROKEN)
        _exit(EXIT_FAILURE);
    /* The other ranks may not have failed, and then never come to the closing fence. */
    if (verdict == MDX_FAIL)
        probe->patience_ms = FINALIZE_MS;
    mdx_probe_close(probe);
    _exit(EXIT_SUCCESS);
}

void mdx_probe_require(struct mdx_probe *probe, modex_status_t status, const char *cause)
{
    if (status != MODEX_OK)
        mdx_probe_conclude(probe, MDX_BROKEN, "%s", cause);
}

/* The words that trial.c writes. */
static const struct mdx_rule *read_orders(int count, char **words, struct mdx_probe *probe)
{
    int *const numbers[] = {&probe->processes,   &probe->patience_ms, &probe->ladder.first,
                            &probe->ladder.step, &probe->ladder.last, &probe->ladder.key_length};
    if ((size_t)count != 2 + MDX_COUNT(numbers) ||
        !mdx_protocol_find(mdx_text(words[0]), &probe->protocol))
        return NULL;
    for (size_t i = 0; i < MDX_COUNT(numbers); i++)
        if (!mdx_parse_int(mdx_text(words[2 + i]), 1, INT_MAX, numbers[i]))
            return NULL;
    const struct mdx_rule *rule = mdx_rule_find(mdx_text(words[1]));
    return rule && mdx_rule_applies(rule, probe->protocol) ? rule : NULL;
}

static void join(struct mdx_probe *probe)
{
    probe->client = probe->protocol == MDX_PROTOCOL_PMIX ? &mdx_probe_pmix : &mdx_probe_pmi;
    probe->client->open(probe);
    if (probe->size != probe->processes || probe->rank < 0 || probe->rank >= probe->size)
        mdx_probe_conclude(probe, MDX_BROKEN,
                           "one of %d processes is told that it is rank %d of %d", probe->processes,
                           probe->rank, probe->size);
    probe->is_open = true;
}

/* Without orders it only shows that it was started, which lets the checker count processes. */
int mdx_conform_probe_main(int argc, char **argv)
{
    struct mdx_probe probe = {.rank = -1};
    const struct mdx_rule *rule = read_orders(argc - 1, argv + 1, &probe);
    if (argc > 1 && !rule) {
        mdx_say("%s is for \"modex conform\" to start, from the same release", argv[0]);
        return MDX_EXIT_USAGE;
    }
    mdx_probe_tell(&probe, MDX_STARTED, 0, "");
    if (rule) {
        install_watchdog();
        join(&probe);
        rule->check(&probe);
    }
    return EXIT_SUCCESS;
}
