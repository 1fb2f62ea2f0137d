#include "launcher/nesting.h"

#include "base/settings.h"
#include "launcher/ancestry.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* What gives a process its place under torchrun, and under the others. */
static const char *const of_torchrun[] = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE", NULL};
static const char *const of_others[] = {"MODEX_HUB",
                                        "MODEX_MARK",
                                        "PMI_FD",
                                        "PMI_PORT",
                                        "PMI_RANK",
                                        "PMIX_NAMESPACE",
                                        "OMPI_COMM_WORLD_RANK",
                                        "SLURM_STEP_ID",
                                        "PALS_APID",
                                        "FLUX_JOB_ID",
                                        NULL};

static bool any_is_set(const char *const *names)
{
    while (*names && !mdx_variable(*names))
        names++;
    return *names;
}

/* Where no ancestor tells. modex exec keeps a worker's rank and size, and one worker alone is more
 * likely to have started a launcher than to be one of a launcher's many. */
static bool guess_torchrun(void)
{
    int size = mdx_variable_number("WORLD_SIZE");
    bool under_exec = mdx_variable("MODEX_MARK") && size == mdx_variable_number("MODEX_SIZE") &&
                      mdx_variable_number("RANK") == mdx_variable_number("MODEX_RANK");
    return size > 1 && !under_exec;
}

/* The nearest ancestor that lacks one launcher's variables is that launcher. */
bool mdx_torchrun_is_innermost(void)
{
    if (!mdx_variable("TORCHELASTIC_RUN_ID"))
        return false;
    if (!any_is_set(of_others))
        return true;
    struct mdx_ancestor ancestor = {0};
    bool is_worker = true;
    bool is_task = true;
    while (is_worker && is_task && mdx_ancestor_next(&ancestor)) {
        is_worker = mdx_ancestor_shares(&ancestor, of_torchrun);
        is_task = mdx_ancestor_shares(&ancestor, of_others);
    }
    mdx_ancestor_free(&ancestor);
    return is_worker == is_task ? guess_torchrun() : is_task;
}

/* Each slurmstepd listens at SPOOL/NODE_JOB.STEP, and /proc/net shows that in spite of hidepid. */
static bool has_step_daemon(const struct mdx_buffer *sockets, const char *step)
{
    char ending[64];
    int length =
        snprintf(ending, sizeof ending, "_%d.%.20s\n", mdx_variable_number("SLURM_JOB_ID"), step);
    if (strstr((const char *)sockets->data, ending))
        return true;
    ending[length - 1] = '.'; /* a heterogeneous step adds its component */
    return strstr((const char *)sockets->data, ending);
}

/* No variable tells, but the task's parent calls itself "slurmstepd: [JOB.batch]". Where hidepid
 * hides that process, it shows by the job having a batch script on this host, and no such step. */
bool mdx_slurm_step_is_inherited(void)
{
    static const char batch_step[] = "4294967291";
    const char *step = mdx_variable("SLURM_STEP_ID");
    pid_t task = mdx_variable_number("SLURM_TASK_PID");
    if (task < 1 || mdx_variable_number("SLURM_PROCID") != 0 ||
        mdx_variable_number("SLURM_STEP_NUM_TASKS") < 1)
        return false;
    struct mdx_buffer text = {0};
    bool is = mdx_process_read(mdx_process_parent(task, &text), "cmdline", &text)
                  ? fnmatch("*slurmstepd*.batch[] ]*", (const char *)text.data, 0) == 0
                  : step && mdx_process_read(getpid(), "net/unix", &text) &&
                        has_step_daemon(&text, batch_step) && !has_step_daemon(&text, step);
    mdx_buffer_free(&text);
    return is;
}

struct mdx_phrase mdx_slurm_step(void)
{
    struct mdx_phrase step = {"none"};
    if (mdx_variable("SLURM_JOB_ID") && mdx_variable("SLURM_STEP_ID"))
        snprintf(step.text, sizeof step.text, "%s.%s", mdx_variable("SLURM_JOB_ID"),
                 mdx_variable("SLURM_STEP_ID"));
    return step;
}

bool mdx_slurm_step_is_inside_modex(void)
{
    const char *outer = mdx_variable("MODEX_SLURM_STEP");
    return outer && mdx_variable("SLURM_STEP_ID") && strcmp(outer, mdx_slurm_step().text) != 0;
}

/* srun passes on the variables of its caller, but no descriptor. */
bool mdx_slurm_step_hides_exchange(void)
{
    struct stat file;
    const char *space = mdx_variable("PMIX_NAMESPACE");
    return mdx_slurm_step_is_inside_modex() && !mdx_variable("PMI_PORT") &&
           (fstat(mdx_variable_number("PMI_FD"), &file) != 0 || !S_ISSOCK(file.st_mode)) &&
           (!space || strncmp(space, "modex-", strlen("modex-")) == 0);
}

bool mdx_launcher_offers_exchange(void)
{
    static const char *const offers[] = {"PMI_FD", "PMI_PORT", "PMIX_RANK", NULL};
    return any_is_set(offers);
}
