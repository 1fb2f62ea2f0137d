#include "runtime/environment.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

/* What would lead a program to the launcher. PMI_HOSTNAME and PMIX_PREFIX, for two, do not. */
static const char *const launcher_doors[] = {
    "PMI_FD=*",
    "PMI_PORT=*",
    "PMI_ID=*",
    "PMI_RANK=*",
    "PMI_SIZE=*",
    "PMI_JOBID=*",
    "PMI_SPAWNED=*",
    "PMI_TOTALVIEW=*",
    "PMI_VERSION=*",
    "PMI_SUBVERSION=*",
    "PMIX_NAMESPACE=*",
    "PMIX_RANK=*",
    "PMIX_ID=*",
    "PMIX_SERVER_*",
    "PMIX_SYSTEM_TMPDIR=*",
    "PMIX_SECURITY_MODE=*",
    "PMIX_PTL_MODULE=*",
    "PMIX_BFROP_BUFFER_TYPE=*",
    "PMIX_GDS_MODULE=*",
    "PMIX_DSTORE_*",
    "PMIX_HOSTNAME=*",
    "PMIX_VERSION=*",
    "PMIX_KEEPALIVE_PIPE=*",
    "PMIX_LAUNCHER_*",
    "MODEX_HUB=*",
    "MODEX_TOKEN=*",
    "MODEX_UNIVERSE_SIZE=*",
    "MODEX_PREPUT_*",
    "OMPI_PARENT_PORT=*",
    NULL,
};

static const char *const outer_job[] = {
    "PMI_*",
    "OMPI_COMM_WORLD_*",
    "OMPI_COMMAND=*",
    "OMPI_ARGV=*",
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
    "PALS_*",
    "ALPS_APP_PE=*",
    "MV2_COMM_WORLD_*",
    "TORCHELASTIC_*",
    "MODEX_RENDEZVOUS=*",
    NULL,
};

static const char *const meant_for_exec[] = {"MODEX_BACKEND=*", "MODEX_RENDEZVOUS=*",
                                             "MODEX_SECRET=*", "OMPI_ARGV=*", NULL};

static bool matches(const char *const *patterns, const char *variable)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, variable, 0) == 0)
            return true;
    return false;
}

static bool is_hidden(const char *variable, bool new_job)
{
    return matches(launcher_doors, variable) ||
           matches(new_job ? outer_job : meant_for_exec, variable);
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

bool mdx_environment_add(struct mdx_span variables)
{
    bool installed = true;
    for (struct mdx_span variable; installed && mdx_read_until(&variables, '\0', &variable);) {
        bool users_wins = mdx_skip(&variable, "?");
        struct mdx_span name = mdx_read_token(&variable, '=');
        char *text = strndup((const char *)name.data, name.size);
        installed = text && setenv(text, (const char *)variable.data, !users_wins) == 0;
        free(text);
    }
    return installed;
}
