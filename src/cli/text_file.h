/* The files that a command line of mpiexec names, as any editor has saved them. */
#ifndef MDX_CLI_TEXT_FILE_H
#define MDX_CLI_TEXT_FILE_H

#include "base/buffer.h"

/* Free the text after a failure too. */
MDX_MUST_USE modex_status_t mdx_text_file_load(const char *path, struct mdx_buffer *text);
/* Without its end, which is LF, CR or both. */
struct mdx_span mdx_read_text_line(struct mdx_span *text);

#endif
