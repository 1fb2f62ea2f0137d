/* The status of a job that goes on without its lost ranks. It follows the MPI's own launcher:
 * mpirun --with-ft overlooks a rank that a signal has killed, and Hydra does not. Both count an
 * exit status. A program of libmodex is treated as one of Open MPI. */
#ifndef MDX_RUNTIME_SURVIVAL_H
#define MDX_RUNTIME_SURVIVAL_H

#include "core/state.h"

/* Whether the rank's end is left out of the job's status. For when all ranks have ended. */
bool mdx_loss_is_overlooked(const struct mdx_core *core, const struct mdx_rank *rank);
/* Of the first of the job's ranks on this host whose failure counts, or 0. */
int mdx_survival_status(const struct mdx_core *core, const struct mdx_job *job);

#endif
