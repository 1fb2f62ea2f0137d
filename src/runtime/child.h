/* Starting one process, with the surroundings that we were started with. */
#ifndef MDX_RUNTIME_CHILD_H
#define MDX_RUNTIME_CHILD_H

#include "door/cpus.h"
#include "hub/hub.h"

#include <signal.h>
#include <sys/resource.h>

enum { MDX_CANNOT_RUN = 126, MDX_NO_PROGRAM = 127 };

/* What we were started with, which is what ranks get. */
struct mdx_parent {
    char **environment;
    sigset_t signal_mask;
    struct rlimit descriptor_limit;
    /* A terminal and Slurm signal and stop our whole process group, so the ranks stay in it. */
    bool shares_group;
    pid_t slurmstepd; /* where we are a task of Slurm itself; else 0 */
};

/* First of all. `new_job` as in environment.h. */
MDX_MUST_USE modex_status_t mdx_parent_begin(struct mdx_parent *parent, bool new_job);
bool mdx_asks_to_end(int signal);
/* Once the ranks have ended: the reader of our output may be slow, and Ctrl-C must still work. */
void mdx_parent_restore_signals(const struct mdx_parent *parent);
void mdx_parent_end(struct mdx_parent *parent);
/* Ends this process the way a rank did, or returns the status for that. */
int mdx_end_like(struct mdx_ending_of_rank ending);

struct mdx_child_plan {
    char *const *program;
    struct mdx_span variables;
    int streams[3];                  /* -1 keeps ours */
    int pmi;                         /* becomes PMI_FD, unless -1 */
    struct mdx_span users_variables; /* of the command line; `variables` come after them */
    const char *folder;              /* NULL keeps ours */
    const struct mdx_cpus *cpus;     /* NULL keeps ours */
    bool tries_folder;               /* for a program that is not in PATH, as Open MPI does */
};

struct mdx_exec_failure {
    pid_t child;
    int code; /* an errno */
};

/* Does not wait for the exec, which may take long on a shared file system. A child that cannot run
 * its program writes a struct mdx_exec_failure to the pipe `report`, and exits. */
MDX_MUST_USE modex_status_t mdx_child_fork(const struct mdx_parent *parent,
                                           const struct mdx_child_plan *plan, int report,
                                           pid_t *child);
/* MODEX_NOT_FOUND or MODEX_DENIED, for an errno of exec. */
modex_status_t mdx_cannot_run(int code, const char *program);
/* Replaces this process, or fails in that way. */
MDX_MUST_USE modex_status_t mdx_become(char *const *program);
/* The shell's status for a failure to start a program. */
int mdx_child_start_status(modex_status_t status);

#endif
