/* What a program's libraries tell of the doors that it can use. Nothing of it is run. */
#ifndef MDX_DOOR_LINKAGE_H
#define MDX_DOOR_LINKAGE_H

#include "base/span.h"

#include <limits.h>
#include <modex.h>

/* The file that execvp would run. */
MDX_MUST_USE modex_status_t mdx_program_locate(const char *program, char path[PATH_MAX]);
/* True only if it links MPICH or an offspring that speaks PMI, and no libpmix. `folder` is the one
 * in which it starts. */
bool mdx_program_speaks_only_pmi(struct mdx_span program, const char *folder);

#endif
