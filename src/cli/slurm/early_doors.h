/* Doors for a task that starts before the hosts have met, since it may never need them to: a PMI
 * socket and a PMIx port that nothing serves yet. The first knock makes the wrapper join the job,
 * and from then on their bytes are relayed to the real doors. */
#ifndef MDX_CLI_SLURM_EARLY_DOORS_H
#define MDX_CLI_SLURM_EARLY_DOORS_H

#include "base/buffer.h"

#include <limits.h>
#include <sys/types.h>

struct mdx_early_doors {
    pid_t task;
    int pmi, pmix_listener;
    int pmix_client;      /* the one that has knocked, or -1 */
    char pmix_server[64]; /* HOST:PORT of the real door; empty if that is shut */
};

/* Gives the task's end of the PMI socket, and its variables in the form of door/variables.h. */
MDX_MUST_USE modex_status_t mdx_early_doors_open(struct mdx_early_doors *doors, pid_t task,
                                                 const char *secret, int *tasks_pmi,
                                                 struct mdx_buffer *variables);
/* False if `end` has become readable first. */
bool mdx_early_doors_await_knock(struct mdx_early_doors *doors, int end);
/* The libpmix that the knocking process has loaded; empty if none is found. */
void mdx_early_doors_find_libpmix(const struct mdx_early_doors *doors, char path[PATH_MAX]);
/* With the socket and the variables that the hub has for the rank. Borrows `pmi`. The doors must
 * last as long as the process. */
MDX_MUST_USE modex_status_t mdx_early_doors_relay(struct mdx_early_doors *doors, int pmi,
                                                  struct mdx_span variables);

#endif
