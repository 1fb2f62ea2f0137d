/* Starting ranks, signalling them and learning how they end. */
#ifndef MDX_RUNTIME_CHILD_H
#define MDX_RUNTIME_CHILD_H

#include "door/cpus.h"
#include "hub/hub.h"

#include <signal.h>
#include <sys/resource.h>

/* From SIGTERM to SIGKILL, when a job is ended for a fault. */
enum { MDX_KILL_DELAY_MS = 300, MDX_CANNOT_RUN = 126, MDX_NO_PROGRAM = 127 };

/* What we were started with, which is what ranks get. */
struct mdx_parent {
    char **environment;
    sigset_t signal_mask;
    struct rlimit descriptor_limit;
    /* A terminal and Slurm signal and stop our whole process group, so the ranks stay in it. */
    bool shares_group, is_slurm_task;
    int signals; /* a signalfd, or -1 */
};

/* First of all. `new_job` as in environment.h. */
MDX_MUST_USE modex_status_t mdx_parent_begin(struct mdx_parent *parent, bool new_job);
/* From now on, signals and the children's ends come through `signals`. */
MDX_MUST_USE modex_status_t mdx_parent_catch_signals(struct mdx_parent *parent);
/* 0 if there is none. `*forward` is false if the ranks have had it too. */
int mdx_parent_next_signal(const struct mdx_parent *parent, bool *forward);
bool mdx_asks_to_end(int signal);
void mdx_parent_end(struct mdx_parent *parent);
/* Ends this process the way a rank did, or returns the status for that. */
int mdx_end_like(struct mdx_ending_of_rank ending);

struct mdx_child_plan {
    char *const *program;
    struct mdx_span variables;
    int streams[3]; /* -1 keeps ours */
    int pmi;        /* becomes PMI_FD, unless -1 */
    bool await_exec;
    struct mdx_span users_variables; /* of the command line; `variables` come after them */
    const char *folder;              /* NULL keeps ours */
    const struct mdx_cpus *cpus;     /* NULL keeps ours */
    bool tries_folder;               /* for a program that is not in PATH, as Open MPI does */
};

/* With `await_exec`, a program that cannot run gives MODEX_NOT_FOUND or MODEX_DENIED. */
MDX_MUST_USE modex_status_t mdx_child_start(const struct mdx_parent *parent,
                                            const struct mdx_child_plan *plan, pid_t *child);
/* Replaces this process, or fails in the same way. */
MDX_MUST_USE modex_status_t mdx_become(char *const *program);
/* The shell's status for a failure of mdx_child_start. */
int mdx_child_start_status(modex_status_t status);
void mdx_child_signal(const struct mdx_parent *parent, pid_t child, int signal);
struct mdx_ending_of_rank mdx_child_ending(int wait_status);

#endif
