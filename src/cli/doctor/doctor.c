/* modex doctor: what a job started in this way would find, and the cure for each problem. */
#include "cli/commands.h"

#include "base/identity.h"
#include "base/log.h"
#include "cli/doctor/findings.h"
#include "cli/usage.h"
#include "launcher/detection.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_TIMEOUT_MS = 30000, LET_RANK_0_SPEAK_MS = 1000 };

static const char help[] =
    "usage: [LAUNCHER...] modex doctor [OPTION...] [--] [PROGRAM [ARGUMENT...]]\n"
    "\n"
    "Shows the launcher, protocols, limits and hosts that a job would find, makes a\n"
    "checked exchange, probes the network, and opens every door on every host. With a\n"
    "command line, which may have \"modex exec\" and a container in it, it also examines\n"
    "the program on every rank, without running it. The status is 1 if there is a\n"
    "problem, and 0 if there are only warnings.\n"
    "\n"
    "  --timeout SECONDS  how long to wait for other ranks (default: 30)\n"
    "  --json             print JSON\n"
    "  -h, --help         show this help\n";

struct request {
    uint32_t timeout_ms;
    bool json, help;
    char **command;
};

/* Up to the first word that is no option. */
static modex_status_t read_options(int argc, char **argv, struct request *request)
{
    static const struct option known[] = {{"timeout", required_argument, NULL, 't'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    modex_status_t status = MODEX_OK;
    optind = 0;
    for (int option;
         status == MODEX_OK && (option = getopt_long(argc, argv, "+:h", known, NULL)) != -1;) {
        request->json |= option == 'j';
        request->help |= option == 'h';
        if (option == 't')
            status = mdx_parse_seconds("--timeout", optarg, &request->timeout_ms);
        else if (option != 'j' && option != 'h')
            status = mdx_bad_option(option, argv);
    }
    return status;
}

/* Where nothing but options of ours follows the program, they are ours, unless "--" precedes it. */
static modex_status_t parse(int argc, char **argv, struct request *request)
{
    modex_status_t status = read_options(argc, argv, request);
    int count = argc - optind;
    request->command = argv + optind;
    if (status != MODEX_OK || count < 2 || strcmp(request->command[-1], "--") == 0)
        return status;
    struct request extended = *request;
    if (read_options(count, request->command, &extended) == MODEX_OK && optind == count) {
        *request = extended;
        request->command[1] = NULL;
    }
    return MODEX_OK;
}

static int own_rank(const struct mdx_findings *findings)
{
    struct mdx_task task = mdx_find_task();
    return findings->job        ? modex_rank(findings->job)
           : task.rank_variable ? task.rank
                                : mdx_variable_number("PMIX_RANK");
}

/* A host may run into the limit in each of its trials, while the others wait for it. */
static modex_status_t examine_ranks(struct mdx_findings *findings)
{
    modex_t *job = findings->exchanged ? findings->job : NULL;
    snprintf(findings->line.local_size, sizeof findings->line.local_size, "%d",
             job ? modex_local_size(job) : 1);
    modex_status_t status =
        job ? modex_set_timeout(job, findings->timeout_ms / 1e3 * (MDX_TRIED_COUNT + 1)) : MODEX_OK;
    if (status == MODEX_OK)
        status = mdx_examine_program(findings);
    /* Without a round, other tasks fail soon, and their launcher would kill us in the trials. */
    int tasks = findings->job ? modex_size(findings->job) : mdx_find_task().size;
    if (status == MODEX_OK && (job ? modex_local_rank(job) == 0 : tasks <= 1))
        mdx_examine_host(findings);
    return status == MODEX_OK && job ? mdx_problems_fold(&findings->problems, job) : status;
}

/* Without a round, each host speaks for itself; launchers end a job at the first failure. */
static void speak_alone(const struct mdx_findings *findings, int rank)
{
    mdx_sleep_ms(LET_RANK_0_SPEAK_MS);
    if (findings->job && modex_local_rank(findings->job) != 0)
        return;
    const char *what = mdx_first_problem(&findings->problems)->what;
    char who[MDX_ERROR_MAX];
    int length = snprintf(who, sizeof who, "rank %d on %s: ", rank, mdx_this_host().text);
    mdx_say("%s%s", strncmp(what, who, (size_t)length) == 0 ? "" : who, what);
}

int mdx_doctor_main(int argc, char **argv)
{
    static struct mdx_findings findings;
    struct request request = {.timeout_ms = DEFAULT_TIMEOUT_MS};
    if (parse(argc, argv, &request) != MODEX_OK)
        return mdx_usage_error(argv[0], mdx_error());
    if (request.help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    findings.timeout_ms = request.timeout_ms;
    if (mdx_command_line_read(request.command, &findings.line) != MODEX_OK)
        mdx_problem_add(&findings.problems, findings.line.cure, "%s", mdx_error());
    mdx_examine_job(&findings);
    int rank = own_rank(&findings);
    modex_status_t status = findings.exchanged || rank <= 0 ? examine_ranks(&findings) : MODEX_OK;
    if (status != MODEX_OK)
        mdx_problem_add(&findings.problems, mdx_cure_for(status, mdx_error()), "%s", mdx_error());
    if (rank <= 0) {
        (request.json ? mdx_findings_print_json : mdx_findings_print)(&findings);
        fflush(stdout);
    } else if (mdx_first_problem(&findings.problems)) {
        speak_alone(&findings, rank);
    }
    bool left = modex_finalize(findings.job) == MODEX_OK;
    if (!left && !mdx_first_problem(&findings.problems))
        mdx_say("%s", mdx_error());
    return left && !mdx_first_problem(&findings.problems) ? EXIT_SUCCESS : EXIT_FAILURE;
}
