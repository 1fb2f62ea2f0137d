/* The variables that ranks get: the user's, without those that lead to an outer launcher. */
#ifndef MDX_RUNTIME_ENVIRONMENT_H
#define MDX_RUNTIME_ENVIRONMENT_H

#include "base/span.h"

/* A list for execve that borrows from `environ`; the caller frees it. NULL without memory.
 * `new_job` also hides the outer launcher's rank and size, which hold under `modex exec`. */
char **mdx_environment_inherit(bool new_job);

/* In a child that is about to exec. `variables` are in the form of door/variables.h. */
MDX_MUST_USE bool mdx_environment_add(struct mdx_span variables);
/* Last. Where `program` names Apptainer, copies those and PMI_FD to the names that get past its
 * --cleanenv, without which each rank would run as a job of its own. */
MDX_MUST_USE bool mdx_environment_pass_into_container(char *const *program,
                                                      struct mdx_span variables);
/* Whether NAME=VALUE matches any of the shell patterns, which end in NULL. */
bool mdx_variable_matches(const char *const *patterns, const char *variable);

#endif
