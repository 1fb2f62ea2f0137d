/* The variables that the MPIs' own launchers give a rank, and that MPIs and scripts read.
 * Each is NAME=VALUE and a NUL. One that is a setting, and so could be the user's, has a sign in
 * front: with '?' a value that the user has set wins, and with '!' ours does. Either way, ours is
 * kept from an inner job. */
#ifndef MDX_DOOR_VARIABLES_H
#define MDX_DOOR_VARIABLES_H

#include "door/description.h"

/* Up to its end or '='. */
static inline bool mdx_is_variable_name(const char *text)
{
    return !strchr("=?!", *text);
}

MDX_PRINTF(2, 3) void mdx_define(struct mdx_buffer *variables, const char *format, ...);
/* The rank's place in the job and on its host, under every launcher's names for it. */
void mdx_define_place(struct mdx_buffer *variables, const struct mdx_layout *layout, int rank);
/* What torchrun gives its workers. */
void mdx_define_for_torch(struct mdx_buffer *variables, const struct mdx_layout *layout, int rank,
                          uint16_t master_port);
/* What Open MPI reads beside PMIx. `folder` is the job's. Without `on_demand`, cards can travel
 * in fences only. `params` are those that the site and the user have set. */
void mdx_define_for_open_mpi(struct mdx_buffer *variables, const struct mdx_layout *layout,
                             const struct mdx_description *description, int rank,
                             const char *folder, bool on_demand, struct mdx_span params);

#endif
