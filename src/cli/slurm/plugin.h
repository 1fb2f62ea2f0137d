/* What Slurm's plug-in and a task's wrapper agree on. Both come from one installation.
 *
 * The task starts "modex slurm-task ASKED TASK PMI_FD START END PROGRAM..." as its sibling. ASKED
 * is 1 with --modex, TASK is the task's pid, and START and END are sockets. On START, the wrapper
 * sends an enum mdx_slurm_verdict. A task that is served then waits for one more byte, which may
 * bring a descriptor to install as PMI_FD, and for changes to its environment: NAME=VALUE to set or
 * NAME to unset, each ended by a NUL, and then an empty one. On END, slurmstepd sends the task's
 * wait status as an int. */
#ifndef MDX_CLI_SLURM_PLUGIN_H
#define MDX_CLI_SLURM_PLUGIN_H

#define MDX_SLURM_TASK_COMMAND "slurm-task"
/* From srun to the wrappers of a step that is to be served; the tasks never see it. */
#define MDX_SLURM_SECRET "SLURM_MODEX_SECRET"
/* The names of the variables that the plug-in has changed. A task that it leaves alone gets "". */
#define MDX_SLURM_CHANGED "MODEX_SLURM_CHANGED"

enum { MDX_SLURM_SECRET_LENGTH = 32 };
enum mdx_slurm_verdict { MDX_SLURM_LEAVE_ALONE = 'a', MDX_SLURM_SERVE = 's' };

#endif
