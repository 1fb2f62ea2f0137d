#include "cli/commands.h"

#include "base/attributes.h"
#include "base/log.h"
#include "cli/slurm/plugin.h"
#include "door/pmix.h"
#include "door/topology.h"

#include <modex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *summary; /* NULL for those that the help leaves out */
} commands[] = {
    {"run", mdx_run_main, "start a job here or in a Slurm allocation: modex run -n 4 ./a.out"},
    {"exec", mdx_exec_main, "run any MPI under any launcher: srun modex exec ./a.out"},
    {"status", mdx_status_main, "show your jobs on this host, and who they wait for"},
    {"doctor", mdx_doctor_main, "show what a job would find here: srun modex doctor ./a.out"},
    {"conform", mdx_conform_main, "check a launcher's PMI-1, PMI-2 and PMIx service"},
    {"bench", mdx_bench_main, "time the exchange under a launcher, or simulate a large job"},
    {"conform-probe", mdx_conform_probe_main, NULL},
    {MDX_TOPOLOGY_COMMAND, mdx_topology_main, NULL},
#if MDX_HAVE_PMIX
    {MDX_PMIX_HELPER_COMMAND, mdx_pmix_helper_main, NULL},
    {MDX_SLURM_TASK_COMMAND, mdx_slurm_task_main, NULL},
#endif
    {"--version", mdx_version_main, NULL},
};

int mdx_version_main(int argc, char **argv)
{
    (void)argc, (void)argv;
    printf("modex %d.%d.%d\n", MODEX_VERSION_MAJOR, MODEX_VERSION_MINOR, MODEX_VERSION_PATCH);
    return EXIT_SUCCESS;
}

static void print_help(FILE *out)
{
    fputs("usage: modex COMMAND [OPTION...]\n\n", out);
    for (size_t i = 0; i < MDX_COUNT(commands); i++)
        if (commands[i].summary)
            fprintf(out, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\nSee \"modex COMMAND --help\", or \"modex --version\".\n", out);
}

int main(int argc, char **argv)
{
    static const char *const names_of_run[] = {"modex-run", "mpiexec", "mpirun"};
    for (size_t i = 0; argc > 0 && i < MDX_COUNT(names_of_run); i++)
        if (strcmp(basename(argv[0]), names_of_run[i]) == 0)
            return mdx_run_main(argc, argv);
    if (argc < 2) {
        print_help(stderr);
        return MDX_EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < MDX_COUNT(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].main(argc - 1, argv + 1);
    mdx_say("there is no command \"%s\"; see \"modex --help\"", argv[1]);
    return MDX_EXIT_USAGE;
}
