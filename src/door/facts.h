/* What only the process that starts a rank knows of it: its binding, command line and folder. */
#ifndef MDX_DOOR_FACTS_H
#define MDX_DOOR_FACTS_H

#include "door/cpus.h"

/* Of the bytes that mdx_facts_write makes. */
enum { MDX_FACTS_MAX = 64 * 1024 };

/* A string is empty where the fact is unknown, as is a command line that does not fit. */
struct mdx_facts {
    bool bound;
    const char *cpus; /* as a list */
    const char *folder;
    const char *command_line; /* the words, joined by spaces */
    const char *arguments;    /* its part after the program */
    struct mdx_span program;  /* and before them */
};

/* `bound` says that `cpus` were chosen for the rank, which shows anyway unless they are all that
 * the host has. `folder` is NULL for ours. */
void mdx_facts_write(struct mdx_buffer *out, const struct mdx_cpus *cpus, bool bound,
                     const char *folder, char *const *program);
/* Borrows from `bytes`. From none, or damaged ones, nothing is known. */
struct mdx_facts mdx_facts_read(struct mdx_span bytes);

#endif
