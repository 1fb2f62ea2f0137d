#include "runtime/environment.h"

#include "base/buffer.h"
#include "base/settings.h"
#include "door/linkage.h"
#include "launcher/nesting.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

/* Has a hash of each NAME=VALUE that modex has set where the user could have. An inner job drops
 * those, but not a value that a script has given the name since. */
#define OWN_SETTINGS "MODEX_OWN_SETTINGS"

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
    "MODEX_OWN_SETTINGS=*",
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
    "OMPI_MCA_orte_*_uri=*",
    "OMPI_MCA_orte_*_session_dir=*",
    "OMPI_MCA_orte_*bound*",
    "OMPI_MCA_orte_app_num=*",
    "OMPI_MCA_orte_base_applied_binding=*",
    "OMPI_MCA_orte_ess_*",
    "OMPI_MCA_orte_launch=*",
    "OMPI_MCA_orte_node_regex=*",
    "OMPI_MCA_orte_num_*",
    "OMPI_MCA_orte_precondition_transports=*",
    "OMPI_MCA_ess[=_]*",
    "OMPI_MCA_num_procs=*",
    "PRTE_LAUNCHED=*",
    "MPI_LOCAL*",
    "HYDI_*",
    "I_MPI_HYDRA_UUID=*",
    "I_MPI_PIN_INFO=*",
    "I_MPI_PIN_MAPPING=*",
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

bool mdx_variable_matches(const char *const *patterns, const char *variable)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, variable, 0) == 0)
            return true;
    return false;
}

static struct mdx_phrase hash_of(const char *variable)
{
    struct mdx_phrase hash;
    snprintf(hash.text, sizeof hash.text, "%016" PRIx64 ",",
             (uint64_t)XXH3_64bits(variable, strlen(variable)));
    return hash;
}

/* A torchrun in between may have set one of --torch's variables to the same value. */
static bool is_outer_jobs_setting(const char *variable, bool new_job)
{
    const char *hashes = mdx_variable(OWN_SETTINGS);
    return hashes && strstr(hashes, hash_of(variable).text) &&
           (new_job || strstr(variable, "MPI") || !mdx_torchrun_is_innermost());
}

/* Sites point Intel MPI at Slurm's or Cray's libpmi, which talks to that launcher alone. Intel's
 * own launcher overrides that too. A libpmi2, a libpmix and our shim reach our doors. */
static bool is_launchers_library(const char *variable)
{
    return fnmatch("I_MPI_PMI_LIBRARY=*libpmi.so*", variable, 0) == 0 &&
           !mdx_library_has_string(strchr(variable, '=') + 1, "modex");
}

static bool is_hidden(const char *variable, bool new_job)
{
    return mdx_variable_matches(launcher_doors, variable) ||
           mdx_variable_matches(new_job ? outer_job : meant_for_exec, variable) ||
           is_outer_jobs_setting(variable, new_job) || is_launchers_library(variable);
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

static bool add(struct mdx_span variable, struct mdx_buffer *hashes)
{
    bool is_default = mdx_skip(&variable, "?");
    bool is_setting = is_default || mdx_skip(&variable, "!");
    struct mdx_span value = variable;
    struct mdx_span name = mdx_read_token(&value, '=');
    char *text = strndup((const char *)name.data, name.size);
    const char *before = text ? getenv(text) : NULL;
    bool changes = !before || (!is_default && !mdx_is(value, before));
    if (changes && is_setting)
        mdx_printf(hashes, "%s", hash_of((const char *)variable.data).text);
    bool added = text && (!changes || setenv(text, (const char *)value.data, true) == 0);
    free(text);
    return added;
}

bool mdx_environment_add(struct mdx_span variables)
{
    struct mdx_buffer hashes = {0};
    bool added = true;
    for (struct mdx_span variable; added && mdx_read_until(&variables, '\0', &variable);)
        added = add(variable, &hashes);
    added = added && !hashes.failed &&
            (hashes.size == 0 || setenv(OWN_SETTINGS, (const char *)hashes.data, true) == 0);
    mdx_buffer_free(&hashes);
    return added;
}

/* Behind another launcher, the copies would reach that one's ranks. */
static bool starts_apptainer(char *const *program)
{
    static const char *const runtimes[] = {"apptainer", "singularity", NULL};
    static const char *const launchers[] = {"srun",     "mpirun*", "mpiexec*", "prterun", "orterun",
                                            "torchrun", "flux",    "modex*",   NULL};
    while (*program && !mdx_variable_matches(runtimes, basename(*program)))
        if (mdx_variable_matches(launchers, basename(*program++)))
            return false;
    return *program;
}

/* Apptainer gives a value to a shell, so one that the shell would change is left out. */
static bool copy_for_apptainer(struct mdx_span name)
{
    static const char *const prefixes[] = {"APPTAINERENV_", "SINGULARITYENV_"};
    struct mdx_buffer copy = {0};
    bool copied = true;
    for (size_t i = 0; copied && i < MDX_COUNT(prefixes); i++) {
        mdx_buffer_clear(&copy);
        mdx_printf(&copy, "%s%.*s", prefixes[i], MDX_SPAN_ARGS(name));
        const char *value = copy.failed ? NULL : getenv((char *)copy.data + strlen(prefixes[i]));
        copied = !copy.failed && (!value || strpbrk(value, "$`\\\"") ||
                                  setenv((const char *)copy.data, value, false) == 0);
    }
    mdx_buffer_free(&copy);
    return copied;
}

bool mdx_environment_pass_into_container(char *const *program, struct mdx_span variables)
{
    if (!starts_apptainer(program))
        return true;
    bool copied = copy_for_apptainer(mdx_text("PMI_FD"));
    for (struct mdx_span variable; copied && mdx_read_until(&variables, '\0', &variable);) {
        if (!mdx_skip(&variable, "?"))
            mdx_skip(&variable, "!");
        copied = copy_for_apptainer(mdx_read_token(&variable, '='));
    }
    return copied;
}
