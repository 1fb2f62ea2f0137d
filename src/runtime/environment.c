#include "runtime/environment.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

static const char *const launcher_doors[] = {
    "PMI_*", "PMIX_*", "MODEX_HUB=*", "MODEX_TOKEN=*", NULL,
};

static const char *const outer_job[] = {
    "OMPI_COMM_WORLD_*",
    "OMPI_UNIVERSE_SIZE=*",
    "OMPI_WORLD_*",
    "OMPI_APP_CTX_*",
    "OMPI_NUM_APP_CTX=*",
    "OMPI_FIRST_RANKS=*",
    "OMPI_FILE_LOCATION=*",
    "OMPI_MCA_orte_*",
    "OMPI_MCA_ess[=_]*",
    "OMPI_MCA_num_procs=*",
    "PRTE_LAUNCHED=*",
    "MPI_LOCAL*",
    "HYDI_*",
    "I_MPI_HYDRA_UUID=*",
    "SLURM_PROCID=*",
    "SLURM_LOCALID=*",
    "SLURM_NODEID=*",
    "SLURM_GTIDS=*",
    "SLURM_STEP*",
    "SLURM_TASK_PID=*",
    "SLURM_SRUN_COMM_*",
    "SLURM_PMI*",
    "FLUX_TASK_*",
    "FLUX_JOB_SIZE=*",
    "JSM_NAMESPACE_*",
    NULL,
};

static const char *const meant_for_exec[] = {"MODEX_BACKEND=*", NULL};

static bool matches(const char *const *patterns, const char *variable)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, variable, 0) == 0)
            return true;
    return false;
}

static bool is_hidden(const char *variable, bool new_job)
{
    bool users_own = strncmp(variable, "PMIX_MCA_", strlen("PMIX_MCA_")) == 0;
    return !users_own && (matches(launcher_doors, variable) ||
                          matches(new_job ? outer_job : meant_for_exec, variable));
}

char **mdx_environment_inherit(bool new_job)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **list = calloc(count + 1, sizeof *list);
    for (size_t from = 0, to = 0; list && from < count; from++)
        if (!is_hidden(environ[from], new_job))
            list[to++] = environ[from];
    return list;
}

bool mdx_environment_install(char **base, struct mdx_span variables)
{
    bool installed = true;
    environ = base;
    for (struct mdx_span variable; installed && mdx_read_until(&variables, '\0', &variable);) {
        bool users_wins = mdx_skip(&variable, "?");
        struct mdx_span name = mdx_read_token(&variable, '=');
        char *text = strndup((const char *)name.data, name.size);
        installed = text && setenv(text, (const char *)variable.data, !users_wins) == 0;
        free(text);
    }
    return installed;
}
