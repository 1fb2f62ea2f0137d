/* One program of a spawned job, as this host would run it. */
#ifndef MDX_RUNTIME_PROGRAM_H
#define MDX_RUNTIME_PROGRAM_H

#include "format/spawn.h"

/* All zero is none. */
struct mdx_found_program {
    char **words; /* the first is the file's whole path */
    char *folder; /* absolute */
    struct mdx_buffer text, variables, proc_info;
};

/* Fails if the folder or the program is not there. `folder` is where a relative one starts, or NULL
 * for ours; `variables` come before the program's own. Free it after a failure too. */
MDX_MUST_USE modex_status_t mdx_program_find(struct mdx_found_program *found,
                                             const struct mdx_spawn_program *program,
                                             const char *folder, struct mdx_span variables);
void mdx_found_program_free(struct mdx_found_program *found);

#endif
