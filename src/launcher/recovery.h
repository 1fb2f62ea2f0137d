/* Whether the launcher has been told to let a job outlive its ranks. */
#ifndef MDX_LAUNCHER_RECOVERY_H
#define MDX_LAUNCHER_RECOVERY_H

#include <stdbool.h>

/* By mpirun's --with-ft, which every task sees, or by Hydra's -disable-auto-cleanup, which only
 * the tasks of mpiexec's own host see. */
bool mdx_launcher_spares_survivors(void);

#endif
