/* modex run: starts a job on this host, or on the hosts of a Slurm allocation. */
#include "cli/commands.h"

#include "base/log.h"
#include "cli/app_file.h"
#include "cli/host_job.h"
#include "cli/run_placing.h"
#include "cli/run_step.h"
#include "cli/usage.h"

#include <stdlib.h>
#include <unistd.h>

static modex_status_t plan_job(char **argv, struct mdx_run_options *options)
{
    modex_status_t status = mdx_run_options_read(argv, options);
    if (status != MODEX_OK || mdx_run_only_asks(options))
        return status;
    status = mdx_run_choose_hosts(options);
    return status == MODEX_OK && !mdx_run_leaves_host(options) ? mdx_run_choose_cpus(options)
                                                               : status;
}

static modex_status_t run_job(const struct mdx_run_options *options, char *const *argv,
                              struct mdx_ending_of_rank *ending)
{
    struct mdx_host_end end;
    if (options->has_no_input) /* and /dev/null then takes its place */
        close(STDIN_FILENO);
    if (mdx_run_leaves_host(options))
        return mdx_run_step(options, argv, ending);
    modex_status_t status = mdx_host_job_run(options, NULL, NULL, &end);
    *ending = end.ending;
    return status;
}

int mdx_run_main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], MDX_STEP_TASK_OPTION) == 0)
        return mdx_run_step_task();
    struct mdx_run_options options = {0};
    struct mdx_ending_of_rank ending = {0};
    struct mdx_command_line line = {0};
    struct mdx_buffer words = {0}; /* a copy, which the options cut up */
    modex_status_t status = mdx_app_file_expand(argv, &line);
    mdx_write(&words, mdx_buffer_span(&line.words));
    if (status == MODEX_OK)
        status = words.failed ? mdx_no_memory() : plan_job((void *)words.data, &options);
    if (status != MODEX_OK && status != MODEX_NO_MEMORY) {
        ending.code = mdx_usage_error("run", mdx_error());
    } else if (options.job.wants_help) {
        mdx_run_options_help();
    } else if (options.wants_version) {
        mdx_version_main(argc, argv);
    } else if (status != MODEX_OK ||
               run_job(&options, (void *)line.words.data, &ending) != MODEX_OK) {
        mdx_say("%s", mdx_error());
        ending.code = ending.code ? ending.code : EXIT_FAILURE;
    }
    mdx_run_options_free(&options);
    mdx_buffer_free(&words);
    mdx_command_line_free(&line);
    return mdx_end_like(ending);
}
