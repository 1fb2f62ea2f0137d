/* The words for a fault. */
#ifndef MDX_CORE_BLAME_H
#define MDX_CORE_BLAME_H

#include "core/state.h"

/* Sets its job, rank and host. */
void mdx_fault_set_process(const struct mdx_core *core, struct mdx_fault *fault, int process);
/* Puts the words for its facts in front of its detail. */
void mdx_fault_word(struct mdx_fault *fault, const struct mdx_core *core);
/* For a rank that has no hub to do that. */
struct mdx_fault mdx_word_abort(const char *who, struct mdx_fault abort);

#endif
