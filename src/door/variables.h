/* The variables that the MPIs' own launchers give a rank, and that MPIs and scripts read.
 * Each is NAME=VALUE and a NUL. With '?' in front, a value that the user has set wins. */
#ifndef MDX_DOOR_VARIABLES_H
#define MDX_DOOR_VARIABLES_H

#include "door/description.h"

MDX_PRINTF(2, 3) void mdx_define(struct mdx_buffer *variables, const char *format, ...);
/* The rank's place in the job and on its host, under every launcher's names for it. */
void mdx_define_place(struct mdx_buffer *variables, const struct mdx_layout *layout, int rank);
/* What torch.distributed reads. */
void mdx_define_for_torch(struct mdx_buffer *variables, const struct mdx_layout *layout, int rank,
                          uint16_t master_port);
/* What Open MPI reads beside PMIx. `folder` is the job's. Without `on_demand`, cards can travel
 * in fences only. */
void mdx_define_for_open_mpi(struct mdx_buffer *variables, const struct mdx_layout *layout,
                             const struct mdx_description *description, int rank,
                             const char *folder, bool on_demand);

#endif
