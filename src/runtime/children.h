/* The ranks that are children of this process, on an event loop: it passes signals on to them,
 * reaps them, and ends them with SIGTERM and then SIGKILL. */
#ifndef MDX_RUNTIME_CHILDREN_H
#define MDX_RUNTIME_CHILDREN_H

#include "base/timer.h"
#include "runtime/child.h"

/* All zero before its start. */
struct mdx_child {
    LIST_ENTRY(mdx_child) link;
    pid_t id;            /* 0 while it does not run */
    const char *program; /* NULL until it has started */
    int exec_error;
};

struct mdx_grace {
    uint32_t ms; /* from SIGTERM to SIGKILL */
    /* Also after a request to end from outside. Otherwise its sender does the killing. */
    bool limits_requests;
};

struct mdx_children_ops {
    /* `failure` says why the program could not run, and is empty if it ran. */
    void (*ended)(void *context, struct mdx_child *, struct mdx_ending_of_rank,
                  const char *failure);
    /* A request to end has come from outside. Called before any end that it causes. */
    void (*asked_to_end)(void *context);
    /* May be NULL. We are about to send SIGTERM ourselves. */
    void (*terminating)(void *context);
    /* May be NULL. Takes a signal from outside to where the ranks are, in place of a kill. */
    void (*carry_signal)(void *context, int signal, bool from_terminal);
};

/* Stands in for fork and waitpid where the one rank is another's child, as a task of Slurm is.
 * Whoever learns of its end sends this process a SIGCHLD. */
struct mdx_adoption {
    void *context;
    modex_status_t (*start)(void *context, const struct mdx_child_plan *, pid_t *rank);
    bool (*has_ended)(void *context, int *wait_status);
};

struct mdx_children {
    /* Set by the caller: */
    const struct mdx_parent *parent;
    struct mdx_grace grace;
    const struct mdx_children_ops *ops;
    void *context;
    const struct mdx_adoption *adoption; /* NULL as a rule */

    bool is_open;
    LIST_HEAD(, mdx_child) running;
    int request; /* the last signal from outside that has asked them to end, or 0 */
    sigset_t received;
    int died_of; /* the last signal that has ended one, other than ours; or 0 */
    int signals, exec_failures[2];
    struct event *on_signal;
    struct mdx_timer timer;
    int next_signal; /* that the timer sends, or 0 */
};

/* From now on the process takes its signals through `loop`. Close them after a failure too. */
MDX_MUST_USE modex_status_t mdx_children_open(struct mdx_children *children,
                                              struct event_base *loop);
/* Also for ones that were never opened. */
void mdx_children_close(struct mdx_children *children);
/* `child` and the program's name must last until it has ended. */
MDX_MUST_USE modex_status_t mdx_children_start(struct mdx_children *children,
                                               const struct mdx_child_plan *plan,
                                               struct mdx_child *child);
/* Ends them for a fault of the job, or because ranks elsewhere have been asked to end. */
void mdx_children_stop(struct mdx_children *children, bool on_request);

#endif
