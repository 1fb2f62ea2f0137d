/* Open MPI's --app and Hydra's -configfile: a file with one program and its options on each line.
 */
#ifndef MDX_CLI_APP_FILE_H
#define MDX_CLI_APP_FILE_H

#include "base/buffer.h"

struct mdx_command_line {
    struct mdx_buffer words; /* of char *, ending in NULL */
    struct mdx_buffer text;  /* of those that come from the file */
};

/* Copies `argv`, and adds the lines of any file that it names, with colons between them. Free the
 * line after a failure too. */
MDX_MUST_USE modex_status_t mdx_app_file_expand(char **argv, struct mdx_command_line *line);
void mdx_command_line_free(struct mdx_command_line *line);

#endif
