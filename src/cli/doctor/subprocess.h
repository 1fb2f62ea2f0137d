/* A command that doctor runs for its output. Its three streams are one socket. */
#ifndef MDX_CLI_DOCTOR_SUBPROCESS_H
#define MDX_CLI_DOCTOR_SUBPROCESS_H

#include "base/buffer.h"

#include <sys/types.h>

struct mdx_subprocess {
    pid_t process; /* 0 if none runs */
    pid_t writer;  /* of the last output: in a container, that is a descendant */
    int socket;
    struct mdx_buffer output;
};

/* Appends to an argument vector. The words are not copied. */
void mdx_words_add(struct mdx_buffer *words, const char *const *more, size_t count);

/* Runs `words`, and reads until their output ends or holds `nuls` NULs. End it after a failure too.
 */
MDX_MUST_USE modex_status_t mdx_subprocess_run(struct mdx_subprocess *subprocess,
                                               struct mdx_buffer *words, size_t nuls,
                                               uint32_t timeout_ms);
/* Closes its input and reaps it. Returns whether it succeeded. The output is the caller's to free.
 */
bool mdx_subprocess_end(struct mdx_subprocess *subprocess);

/* The last line that begins with `prefix`, without that; else the last line. */
struct mdx_span mdx_last_line(struct mdx_span output, const char *prefix);

#endif
