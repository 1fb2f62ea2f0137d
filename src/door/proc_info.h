/* What only the process that starts a rank knows of it: its binding, command line and folder. */
#ifndef MDX_DOOR_PROC_INFO_H
#define MDX_DOOR_PROC_INFO_H

#include "door/cpus.h"

/* Of the bytes that mdx_proc_info_write makes. */
enum { MDX_PROC_INFO_MAX = 64 * 1024 };

/* A string is empty where the fact is unknown, as is a command line that does not fit. */
struct mdx_proc_info {
    bool bound;
    const char *cpus; /* as a list */
    const char *folder;
    const char *command_line; /* the words, joined by spaces */
    const char *arguments;    /* its part after the program */
    struct mdx_span program;  /* and before them */
};

/* `bound` says that `cpus` were chosen for the rank, which shows anyway unless they are all that
 * the host has. `folder` is NULL for ours. */
void mdx_proc_info_write(struct mdx_buffer *out, const struct mdx_cpus *cpus, bool bound,
                         const char *folder, char *const *program);
/* Borrows from `bytes`. From none, or damaged ones, nothing is known. */
struct mdx_proc_info mdx_proc_info_read(struct mdx_span bytes);

#endif
