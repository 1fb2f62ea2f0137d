/* Launchers pass on each other's variables. These tell whose are meant for this process. */
#ifndef MDX_LAUNCHER_NESTING_H
#define MDX_LAUNCHER_NESTING_H

#include "base/text.h"

/* Whether torchrun started this process, with no other launcher between the two. */
bool mdx_torchrun_is_innermost(void);
/* Whether this is part of a batch script that a task submitted. Slurm leaves the variables of that
 * task's step in place. */
bool mdx_slurm_step_is_inherited(void);
/* "JOB.STEP", or "none". Ranks get it as MODEX_SLURM_STEP. */
struct mdx_phrase mdx_slurm_step(void);
/* Whether a rank of modex run or modex exec has started this step or batch job. */
bool mdx_slurm_step_is_inside_modex(void);
/* The same, and neither the step nor a launcher within it offers PMI or PMIx: the variables that
 * say so are the outer rank's. */
bool mdx_slurm_step_hides_exchange(void);
/* Whether some launcher has offered PMI or PMIx, usable or not. */
bool mdx_launcher_offers_exchange(void);

#endif
