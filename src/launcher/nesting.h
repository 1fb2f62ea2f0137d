/* Launchers pass on each other's variables. These tell whose are meant for this process. */
#ifndef MDX_LAUNCHER_NESTING_H
#define MDX_LAUNCHER_NESTING_H

#include <stdbool.h>

/* Whether torchrun started this process, with no other launcher between the two. */
bool mdx_torchrun_is_innermost(void);
/* Whether this is part of a batch script that a task submitted. Slurm leaves the variables of that
 * task's step in place. */
bool mdx_slurm_step_is_inherited(void);
/* Whether some launcher has offered PMI or PMIx, usable or not. */
bool mdx_launcher_offers_exchange(void);

#endif
