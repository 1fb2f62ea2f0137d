/* What would make the job fail, and warnings of what would slow or limit it. Each rank keeps its
 * own, and they are then folded together. */
#ifndef MDX_CLI_DOCTOR_PROBLEMS_H
#define MDX_CLI_DOCTOR_PROBLEMS_H

#include "base/buffer.h"
#include "base/error.h"

enum { MDX_PROBLEMS_MAX = 32, MDX_CURE_MAX = 256 };

struct mdx_problem {
    char what[MDX_ERROR_MAX]; /* names no host, so that equal ones fold */
    char cure[MDX_CURE_MAX];
    bool is_warning;
    struct mdx_buffer hosts; /* the ints of those that have it; empty before folding */
};

struct mdx_problems {
    struct mdx_problem list[MDX_PROBLEMS_MAX];
    size_t count;
    size_t folded; /* the first ones, which rank 0 has from an earlier round */
    size_t left_out;
};

MDX_PRINTF(3, 4)
void mdx_problem_add(struct mdx_problems *problems, const char *cure, const char *format, ...);
MDX_PRINTF(3, 4)
void mdx_warning_add(struct mdx_problems *problems, const char *cure, const char *format, ...);
/* The first that is no warning, or NULL. */
const struct mdx_problem *mdx_first_problem(const struct mdx_problems *problems);
/* A round. Afterwards rank 0 has everyone's, and the others have none. */
MDX_MUST_USE modex_status_t mdx_problems_fold(struct mdx_problems *problems, modex_t *job);

#endif
