/* Finds the program in the command line that follows "modex doctor", behind its wrappers. */
#ifndef MDX_CLI_DOCTOR_COMMAND_LINE_H
#define MDX_CLI_DOCTOR_COMMAND_LINE_H

#include "base/buffer.h"
#include "door/doors.h"

/* A program, and the wrappers that doctor runs to get where that would run. */
struct mdx_stage {
    const char *program; /* NULL if there is no such stage */
    size_t wrapper_count;
    const char *wrapper_name; /* of the last container runtime, or else "env"; or NULL */
};

struct mdx_command_line {
    struct mdx_buffer wrappers; /* words */
    struct mdx_stage exec, last;
    struct mdx_door_choice doors; /* of that exec */
    char local_size[16];          /* a word of the wrappers, to be set before they run */
    bool joins_containers;        /* so its wrappers run on all ranks of a host, or on none */
    bool is_wrapped;              /* another program stands between modex and the last one */
    const char *cure;             /* after a failure */
};

/* `words` may be empty. Fails on a line that doctor cannot see through. */
MDX_MUST_USE modex_status_t mdx_command_line_read(char **words, struct mdx_command_line *line);

#endif
