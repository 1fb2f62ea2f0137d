/* "modex conform": its options, and the order in which rules are tried. */
#include "cli/commands.h"

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "cli/conform/report.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>

enum {
    EXIT_VIOLATION = 1,
    EXIT_UNCHECKED = 2,
    DEFAULT_TIMEOUT_MS = 60000,
    DEFAULT_PATIENCE_MS = 5000,
    LEAST_WAIT_MS = 1000, /* some checks keep the other ranks waiting on purpose */
};

struct options {
    bool json, help;
    bool is_selective;
    uint64_t selected[MDX_PROTOCOLS]; /* one bit for each rule */
};

static void print_help(void)
{
    puts(
        "usage: modex conform [OPTION...] -- LAUNCHER...\n\n"
        "Checks a launcher's PMI-1, PMI-2 and PMIx service. LAUNCHER is the command that would\n"
        "start a program, without the program; each check appends a probe to it and runs as a\n"
        "job of its own. Two ranks on each of two hosts show the most. This program's path must\n"
        "be valid on every host.\n\n"
        "  modex conform -- mpiexec -n 2\n"
        "  modex conform --only pmix -- srun --mpi=pmix -N 2 -n 4\n\n"
        "  --json        print JSON in place of TAP\n"
        "  --only WHAT   a protocol (pmi1, pmi2, pmix), a rule, or PROTOCOL/RULE; may be repeated\n"
        "  --timeout S   end a job after S seconds, its start included (60)\n"
        "  --patience S  wait S seconds for one reply (5)\n\n"
        "Rules:");
    for (size_t i = 0; i < mdx_rule_count; i++)
        printf("  %-17s%s\n", mdx_rules[i].name, mdx_rules[i].summary);
    puts("\nThe status is 0 if no rule is violated, 1 if one is, and 2 if the launcher cannot be\n"
         "checked. A protocol that is not offered is skipped; a warning is no violation.");
}

static modex_status_t select_rules(struct options *options, const char *what)
{
    bool matched = false;
    for (enum mdx_protocol protocol = 0; protocol < MDX_PROTOCOLS; protocol++)
        for (size_t i = 0; i < mdx_rule_count; i++) {
            struct mdx_span rest = mdx_text(what);
            bool whole_protocol = mdx_is(rest, mdx_protocol_names[protocol]);
            if (mdx_skip(&rest, mdx_protocol_names[protocol]) && !mdx_skip(&rest, "/"))
                rest = mdx_text(what);
            if (mdx_rule_applies(&mdx_rules[i], protocol) &&
                (whole_protocol || mdx_is(rest, mdx_rules[i].name))) {
                options->selected[protocol] |= (uint64_t)1 << i;
                matched = true;
            }
        }
    options->is_selective = true;
    return matched ? MODEX_OK : mdx_fail(MODEX_INVALID, "--only %s selects no rule", what);
}

static modex_status_t parse_wait(const char *flag, const char *text, uint32_t *ms)
{
    modex_status_t status = mdx_parse_seconds(flag, text, ms);
    if (status == MODEX_OK && (*ms < LEAST_WAIT_MS || *ms > INT_MAX))
        return mdx_fail(MODEX_INVALID, "%s must be 1 to %d seconds", flag, INT_MAX / 1000);
    return status;
}

static modex_status_t parse(int argc, char **argv, struct options *options, struct mdx_trial *trial)
{
    static const struct option flags[] = {
        {"help", no_argument, NULL, 'h'},           {"json", no_argument, NULL, 'j'},
        {"only", required_argument, NULL, 'o'},     {"timeout", required_argument, NULL, 't'},
        {"patience", required_argument, NULL, 'p'}, {NULL, 0, NULL, 0},
    };
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK) {
        const char *word = argv[optind];
        int flag = getopt_long(argc, argv, "+:h", flags, NULL);
        if (flag == -1)
            break;
        if (flag == 'h')
            options->help = true;
        else if (flag == 'j')
            options->json = true;
        else if (flag == 'o')
            status = select_rules(options, optarg);
        else if (flag == 't')
            status = parse_wait("--timeout", optarg, &trial->timeout_ms);
        else if (flag == 'p')
            status = parse_wait("--patience", optarg, &trial->patience_ms);
        else
            status = mdx_fail(MODEX_INVALID, "%s %s", word,
                              flag == ':' ? "needs a value" : "is no option of conform");
    }
    trial->launcher = argv + optind;
    if (status == MODEX_OK && !options->help && optind >= argc)
        return mdx_fail(MODEX_INVALID, "name a launcher, as in \"modex conform -- mpiexec -n 2\"");
    return status;
}

/* If we run inside a job, its service must not pass for the launcher's. */
static void forget_outer_job(void)
{
    static const char *const names[] = {"PMI_FD",   "PMI_PORT",       "PMI_ID",   "PMI_RANK",
                                        "PMI_SIZE", "PMIX_NAMESPACE", "PMIX_RANK"};
    for (size_t i = 0; i < MDX_COUNT(names); i++)
        unsetenv(names[i]);
}

static void try_protocol(struct mdx_trial *trial, enum mdx_protocol protocol, uint64_t selected,
                         struct mdx_report *report)
{
    trial->service = (struct mdx_service){.protocol = protocol};
    for (size_t i = 0; i < mdx_rule_count && selected != 0; i++) {
        const struct mdx_rule *rule = &mdx_rules[i];
        bool is_init = i == 0;
        if (!is_init && !(selected >> i & 1 && mdx_rule_applies(rule, protocol)))
            continue;
        struct mdx_result result = {.verdict = MDX_FAIL};
        rule->judge(trial, rule, &result);
        if (trial->status != MODEX_OK)
            return;
        mdx_report_add(report, protocol, rule, &result);
        if (is_init && result.verdict != MDX_PASS)
            return;
    }
}

static int run(const struct options *options, struct mdx_trial *trial)
{
    struct mdx_report report = mdx_report_begin(options->json, trial->launcher);
    forget_outer_job();
    mdx_trial_begin(trial);
    for (enum mdx_protocol protocol = 0; protocol < MDX_PROTOCOLS; protocol++)
        try_protocol(trial, protocol,
                     options->is_selective ? options->selected[protocol] : UINT64_MAX, &report);
    if (trial->status == MODEX_OK && report.counts[MDX_SKIP] == report.total)
        trial->status = mdx_fail(MODEX_NO_LAUNCHER, "every protocol is skipped, so nothing is "
                                                    "checked; srun, for one, needs --mpi");
    mdx_report_end(&report, trial->status == MODEX_OK ? NULL : mdx_error());
    if (fflush(stdout) != 0 || ferror(stdout))
        trial->status = mdx_fail(MODEX_SYSTEM, "cannot write the report");
    if (trial->status != MODEX_OK) {
        mdx_say("%s", mdx_error());
        return EXIT_UNCHECKED;
    }
    return report.counts[MDX_FAIL] > 0 ? EXIT_VIOLATION : EXIT_SUCCESS;
}

int mdx_conform_main(int argc, char **argv)
{
    struct options options = {0};
    struct mdx_trial trial = {.timeout_ms = DEFAULT_TIMEOUT_MS, .patience_ms = DEFAULT_PATIENCE_MS};
    if (parse(argc, argv, &options, &trial) != MODEX_OK) {
        mdx_say("%s; see \"modex conform --help\"", mdx_error());
        return MDX_EXIT_USAGE;
    }
    if (options.help) {
        print_help();
        return EXIT_SUCCESS;
    }
    return run(&options, &trial);
}
