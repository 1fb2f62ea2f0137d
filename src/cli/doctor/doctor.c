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

enum { DEFAULT_TIMEOUT_MS = 30000, LET_RANK_0_SPEAK_MS = 1000 };

static const char help[] =
    "usage: [LAUNCHER...] modex doctor [OPTION...] [--] [PROGRAM]\n"
    "\n"
    "Shows the launcher, protocols, limits and hosts that a job would find here, and\n"
    "makes a checked exchange. With PROGRAM, it also says which MPI that links and\n"
    "whether it needs \"modex exec\". The status is 1 if there is a problem.\n"
    "\n"
    "  --timeout SECONDS  how long to wait for other ranks (default: 30)\n"
    "  --json             print JSON\n"
    "  -h, --help         show this help\n";

struct request {
    uint32_t timeout_ms;
    bool json, help;
    const char *program;
};

static modex_status_t parse(int argc, char **argv, struct request *request)
{
    static const struct option known[] = {{"timeout", required_argument, NULL, 't'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    modex_status_t status = MODEX_OK;
    for (int option;
         status == MODEX_OK && (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        request->json |= option == 'j';
        request->help |= option == 'h';
        if (option == 't')
            status = mdx_parse_seconds("--timeout", optarg, &request->timeout_ms);
        else if (option != 'j' && option != 'h')
            status = mdx_bad_option(option, argv);
    }
    request->program = argv[optind];
    if (status == MODEX_OK && argc - optind > 1)
        return mdx_fail(MODEX_INVALID, "give one program, without its arguments");
    return status;
}

static int own_rank(const struct mdx_findings *findings)
{
    struct mdx_task task = mdx_find_task();
    return findings->job        ? modex_rank(findings->job)
           : task.rank_variable ? task.rank
                                : mdx_variable_number("PMIX_RANK");
}

int mdx_doctor_main(int argc, char **argv)
{
    static struct mdx_findings findings;
    struct request request = {.timeout_ms = DEFAULT_TIMEOUT_MS};
    if (parse(argc, argv, &request) != MODEX_OK)
        return mdx_usage_error(argv[0]);
    if (request.help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    mdx_examine_job(&findings, request.timeout_ms);
    int rank = own_rank(&findings);
    if (rank <= 0 && request.program)
        mdx_examine_program(&findings, request.program);
    if (rank <= 0) {
        (request.json ? mdx_findings_print_json : mdx_findings_print)(&findings);
        fflush(stdout);
    } else if (findings.problem_count > 0) {
        /* Its host may have a problem of its own, and launchers end a job at the first failure. */
        mdx_sleep_ms(LET_RANK_0_SPEAK_MS);
        mdx_say("rank %d on %s: %s", rank, mdx_this_host().text, findings.problems[0].what);
    }
    bool left = modex_finalize(findings.job) == MODEX_OK;
    if (!left && findings.problem_count == 0)
        mdx_say("%s", mdx_error());
    return left && findings.problem_count == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
