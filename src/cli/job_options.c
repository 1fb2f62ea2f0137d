#include "cli/job_options.h"

#include "cli/usage.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

enum { CLASSIC_VALUE_MAX = 1024 };

static const char shared_help[] =
    "  --timeout SECONDS     end the job when a round has waited that long, naming the\n"
    "                        missing ranks (default: MODEX_TIMEOUT, else no limit)\n"
    "  --doors LIST          serve only these of native,pmi1,pmi2,pmix (default: all)\n"
    "  --pmi-value-max SIZE  the value limit that PMI-1 advertises (default: 1024)\n"
    "  -h, --help            show this help\n"
    "\n"
    "Each rank gets MODEX_RANK, MODEX_SIZE, MODEX_LOCAL_RANK and MODEX_LOCAL_SIZE.\n"
    "A failed rank ends the job with its status, or 128 + its signal, and one line\n"
    "that names it.\n";

static modex_status_t parse_doors(const char *list, struct mdx_door_choice *doors)
{
    struct mdx_span rest = mdx_text(list);
    *doors = (struct mdx_door_choice){.demanded = true, .pmi_value_max = doors->pmi_value_max};
    do {
        struct mdx_span name = mdx_read_token(&rest, ',');
        bool *door = mdx_is(name, "native") ? &doors->native
                     : mdx_is(name, "pmi1") ? &doors->pmi1
                     : mdx_is(name, "pmi2") ? &doors->pmi2
                     : mdx_is(name, "pmix") ? &doors->pmix
                                            : NULL;
        if (!door)
            return mdx_fail(MODEX_INVALID, "--doors takes native, pmi1, pmi2 and pmix, not \"%s\"",
                            mdx_escape(name).text);
        *door = true;
    } while (rest.size > 0);
    return MODEX_OK;
}

static modex_status_t parse_value_max(const char *text, int *value_max)
{
    uint64_t bytes;
    modex_status_t status = mdx_parse_bytes("--pmi-value-max", text, MODEX_CARD_MAX, &bytes);
    if (status != MODEX_OK)
        return status;
    /* MPICH's writer and reader round an odd limit differently. */
    if (bytes < CLASSIC_VALUE_MAX || bytes % 2 != 0)
        return mdx_fail(MODEX_INVALID, "--pmi-value-max must be even and at least %d",
                        CLASSIC_VALUE_MAX);
    *value_max = (int)bytes;
    return MODEX_OK;
}

static modex_status_t parse_option(int option, char **argv, struct mdx_job_options *options)
{
    switch (option) {
    case 'n':
        return mdx_parse_count("-n", optarg, MDX_RANKS_MAX, &options->size);
    case 't':
        /* The ranks' own calls follow it too, and not a variable that it overrides. */
        if (setenv("MODEX_TIMEOUT", optarg, true) != 0)
            return mdx_no_memory();
        return mdx_parse_seconds("--timeout", optarg, &options->settings.timeout_ms);
    case 'd':
        return parse_doors(optarg, &options->doors);
    case 'v':
        return parse_value_max(optarg, &options->doors.pmi_value_max);
    default:
        return mdx_bad_option(option, argv);
    }
}

bool mdx_job_options_read(int argc, char **argv, bool takes_size, const char *help,
                          struct mdx_job_options *options, int *exit_status)
{
    static const struct option known[] = {
        {"np", required_argument, NULL, 'n'},    {"timeout", required_argument, NULL, 't'},
        {"doors", required_argument, NULL, 'd'}, {"pmi-value-max", required_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},        {0}};
    *options =
        (struct mdx_job_options){.doors = {true, true, true, true, false, CLASSIC_VALUE_MAX}};
    modex_status_t status = mdx_settings_read(&options->settings);
    for (int option;
         status == MODEX_OK && (option = getopt_long_only(argc, argv, takes_size ? "+:hn:" : "+:h",
                                                          known + !takes_size, NULL)) != -1;) {
        if (option == 'h') {
            printf("%s%s", help, shared_help);
            *exit_status = EXIT_SUCCESS;
            return false;
        }
        status = parse_option(option, argv, options);
    }
    options->program = argv + optind;
    if (status == MODEX_OK && takes_size && options->size == 0)
        status = mdx_fail(MODEX_INVALID, "give the number of ranks with -n");
    if (status == MODEX_OK && !options->program[0])
        status = mdx_fail(MODEX_INVALID, "give a program to run");
    if (status != MODEX_OK)
        *exit_status = mdx_usage_error(argv[0]);
    return status == MODEX_OK;
}
