#include "cli/job_options.h"

#include "base/inet.h"
#include "cli/usage.h"

#include <stdio.h>
#include <stdlib.h>

enum { CLASSIC_VALUE_MAX = 1024 };

static const char shared_help[] =
    "  --timeout SECONDS     end the job when ranks have waited that long for others,\n"
    "                        and name those (default: MODEX_TIMEOUT, else no limit)\n"
    "  --grace SECONDS       the wait from a request to end until modex kills a rank\n"
    "  --survive             a lost rank does not end the job\n"
    "  --torch               also set torchrun's variables: RANK, WORLD_SIZE,\n"
    "                        LOCAL_RANK, MASTER_ADDR, MASTER_PORT and the rest\n"
    "  --doors LIST          serve only these of native,pmi1,pmi2,pmix (default: all)\n"
    "  --pmi-value-max SIZE  PMI-1's value limit (default: 1024; 16K for MPICH 5)\n"
    "  --universe-size N     how many processes MPI_UNIVERSE_SIZE says there is room for\n"
    "  --no-spawn            refuse every request to start more processes\n"
    "  -h, --help            show this help\n"
    "\n"
    "Each rank gets MODEX_RANK, MODEX_SIZE, MODEX_LOCAL_RANK and MODEX_LOCAL_SIZE.\n"
    "A failed rank ends the job with its status, or 128 + its signal, and one line\n"
    "that names it.\n";

static modex_status_t take_doors(void *options, const struct mdx_given *given)
{
    struct mdx_door_choice *doors = &((struct mdx_job_options *)options)->doors;
    struct mdx_span rest = mdx_text(given->value);
    doors->native = doors->pmi1 = doors->pmi2 = doors->pmix = false;
    doors->demanded = true;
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

static modex_status_t take_value_max(void *options, const struct mdx_given *given)
{
    uint64_t bytes;
    modex_status_t status =
        mdx_parse_bytes("--pmi-value-max", given->value, MODEX_CARD_MAX, &bytes);
    if (status != MODEX_OK)
        return status;
    /* MPICH's writer and reader round an odd limit differently. */
    if (bytes < CLASSIC_VALUE_MAX || bytes % 2 != 0)
        return mdx_fail(MODEX_INVALID, "--pmi-value-max must be even and at least %d",
                        CLASSIC_VALUE_MAX);
    ((struct mdx_job_options *)options)->doors.pmi_value_max = (int)bytes;
    return MODEX_OK;
}

static modex_status_t take_timeout(void *target, const struct mdx_given *given)
{
    struct mdx_job_options *options = target;
    /* The ranks' own calls follow it too, and not a variable that it overrides. */
    if (setenv("MODEX_TIMEOUT", given->value, true) != 0)
        return mdx_no_memory();
    return mdx_parse_seconds("--timeout", given->value, &options->settings.timeout_ms);
}

static modex_status_t take_grace(void *target, const struct mdx_given *given)
{
    struct mdx_job_options *options = target;
    options->has_grace = true;
    return mdx_parse_seconds("--grace", given->value, &options->grace_ms);
}

/* The port stays reserved until this process ends. */
static modex_status_t take_torch(void *options, const struct mdx_given *given)
{
    (void)given;
    int kept;
    return mdx_reserve_port(&kept, &((struct mdx_job_options *)options)->doors.master_port);
}

static modex_status_t take_universe(void *options, const struct mdx_given *given)
{
    if (mdx_parse_int(mdx_text(given->value), 1, MDX_RANKS_MAX,
                      &((struct mdx_job_options *)options)->doors.universe))
        return MODEX_OK;
    return mdx_fail(MODEX_INVALID, "--universe-size takes a number from 1 to %d, not \"%s\"",
                    MDX_RANKS_MAX, mdx_escape(mdx_text(given->value)).text);
}

static modex_status_t take_help(void *options, const struct mdx_given *given)
{
    (void)given;
    ((struct mdx_job_options *)options)->wants_help = true;
    return MODEX_OK;
}

static modex_status_t take_no_spawn(void *options, const struct mdx_given *given)
{
    (void)given;
    ((struct mdx_job_options *)options)->doors.no_spawn = true;
    return MODEX_OK;
}

static modex_status_t take_survive(void *options, const struct mdx_given *given)
{
    (void)given;
    ((struct mdx_job_options *)options)->settings.survive = true;
    return MODEX_OK;
}

const struct mdx_option mdx_job_option_table[] = {
    {"timeout", MDX_ONE_VALUE, take_timeout},
    {"doors", MDX_ONE_VALUE, take_doors},
    {"pmi-value-max", MDX_ONE_VALUE, take_value_max},
    {"help h", MDX_NO_VALUE, take_help},
    {"grace", MDX_ONE_VALUE, take_grace},
    {"torch", MDX_NO_VALUE, take_torch},
    {"universe-size usize", MDX_ONE_VALUE, take_universe},
    {"no-spawn", MDX_NO_VALUE, take_no_spawn},
    {"survive", MDX_NO_VALUE, take_survive},
    {0},
};

static modex_status_t take_per_host(void *options, const struct mdx_given *given)
{
    return mdx_parse_count(given->flag, given->value, MDX_RANKS_MAX,
                           &((struct mdx_job_options *)options)->per_host);
}

static modex_status_t take_bind_to(void *options, const struct mdx_given *given)
{
    ((struct mdx_job_options *)options)->bind_to = given->value;
    return MODEX_OK;
}

static const struct mdx_option exec_table[] = {
    {"per-host ppn", MDX_ONE_VALUE, take_per_host},
    {"bind-to", MDX_ONE_VALUE, take_bind_to},
    {0},
};

modex_status_t mdx_job_options_begin(struct mdx_job_options *options)
{
    *options = (struct mdx_job_options){.doors = {true, true, true, true, .pmi_value_max = 0}};
    return mdx_settings_read(&options->settings);
}

void mdx_job_options_help(const char *help)
{
    printf("%s%s", help, shared_help);
}

modex_status_t mdx_job_options_parse(char **words, struct mdx_job_options *options)
{
    modex_status_t status = mdx_job_options_begin(options);
    while (status == MODEX_OK && !options->wants_help && mdx_is_option(*words)) {
        struct mdx_given given;
        status = mdx_option_read(mdx_job_option_table, &words, &given);
        if (status == MODEX_NOT_FOUND)
            status = mdx_option_read(exec_table, &words, &given);
        if (status == MODEX_OK)
            status = given.option->take(options, &given);
    }
    options->program = words + (*words && strcmp(*words, "--") == 0);
    if (status == MODEX_OK && !options->wants_help && !options->program[0])
        return mdx_fail(MODEX_INVALID, "give a program to run");
    if (status == MODEX_OK && options->bind_to && !options->per_host)
        return mdx_fail(MODEX_INVALID,
                        "--bind-to needs --per-host, since the launcher binds its own tasks");
    return status;
}

bool mdx_job_options_read(char **argv, const char *help, struct mdx_job_options *options,
                          int *exit_status)
{
    if (mdx_job_options_parse(argv + 1, options) != MODEX_OK) {
        *exit_status = mdx_usage_error(argv[0], mdx_error());
        return false;
    }
    if (options->wants_help) {
        mdx_job_options_help(help);
        *exit_status = EXIT_SUCCESS;
    }
    return !options->wants_help;
}
