/* A step of srun that offers neither PMI nor PMIx: --mpi=none, or cray_shasta. */
#include "bootstrap/rendezvous.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"
#include "launcher/detection.h"
#include "launcher/nesting.h"

#include <fcntl.h>
#include <unistd.h>

/* A shell under --pty gives each command a process group. A step that it starts inherits the
 * variable, but has no terminal. */
static bool is_interactive(void)
{
    if (!mdx_variable("SLURM_PTY_PORT") || getpgrp() == getsid(0))
        return false;
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    bool found = terminal >= 0;
    mdx_close(&terminal);
    return found;
}

static bool detect(bool demanded)
{
    struct mdx_task task = mdx_find_task();
    int size = mdx_variable_number("SLURM_STEP_NUM_TASKS");
    if (size < 1 || !mdx_variable("SLURM_JOB_ID") || !mdx_variable("SLURM_STEP_ID"))
        mdx_set_error("SLURM_JOB_ID, SLURM_STEP_ID or SLURM_STEP_NUM_TASKS is not set");
    else if (mdx_slurm_step_is_inherited())
        mdx_set_error("this is a batch script, and the step is the one that submitted it");
    else if (!demanded && size == 1)
        mdx_set_error("the step has one task");
    else if (!demanded && (task.size != size || task.rank != mdx_variable_number("SLURM_PROCID") ||
                           mdx_launcher_offers_exchange()))
        mdx_set_error("the step offers PMI or PMIx, or another launcher runs inside it");
    else if (!demanded && is_interactive())
        mdx_set_error("under srun --pty only task 0 runs what is typed");
    else
        return true;
    return false;
}

static modex_status_t open_step(struct mdx_bootstrap *bootstrap,
                                const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    /* Clusters may share homes, and a requeued job keeps its number. */
    static const char *const step[] = {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID",
                                       "SLURM_RESTART_COUNT", NULL};
    (void)request, (void)wait;
    bool one_host = mdx_variable_number("SLURM_STEP_NUM_NODES") == 1;
    return mdx_rendezvous_open(bootstrap,
                               &(struct mdx_rendezvous_spec){
                                   .launcher = "Slurm",
                                   .rank_variable = "SLURM_PROCID",
                                   .rank = mdx_variable_number("SLURM_PROCID"),
                                   .size = mdx_variable_number("SLURM_STEP_NUM_TASKS"),
                                   .several_hosts = mdx_variable_number("SLURM_STEP_NUM_NODES") > 1,
                                   .job_variables = step,
                                   .name_is_unique = true,
                                   .ops = one_host ? &mdx_rendezvous_host : &mdx_rendezvous_folder,
                               });
}

const struct mdx_bootstrap_ops mdx_bootstrap_slurm = {"slurm", detect, open_step,
                                                      MDX_RENDEZVOUS_OPS};
