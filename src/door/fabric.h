/* An MPI probes for every fabric that it was built for, which takes up to a second where there is
 * none. A job on one such host is told to leave out the components that would find nothing. */
#ifndef MDX_DOOR_FABRIC_H
#define MDX_DOOR_FABRIC_H

#include "base/buffer.h"
#include "door/linkage.h"

/* Appends variables, in the form of variables.h, for a job that has only this host. None where the
 * host has a fabric or the user has chosen, or on any doubt. `environment` has the ranks'
 * variables, each with its NUL; the last of a name holds. Files go into the job's `folder`; with
 * NULL, none are made and the value only describes them. */
void mdx_define_for_absent_fabric(struct mdx_buffer *variables, const struct mdx_linkage *linkage,
                                  struct mdx_span environment, const char *folder);

#endif
