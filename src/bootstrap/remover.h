/* A shell that removes a file if this process dies. A library may install no signal handler, and
 * none would run after SIGKILL. */
#ifndef MDX_BOOTSTRAP_REMOVER_H
#define MDX_BOOTSTRAP_REMOVER_H

#include <stdbool.h>

/* All zero is none. */
struct mdx_remover {
    bool running;
    int fd;
};

/* Gives none where there is no shell. */
struct mdx_remover mdx_remover_start(const char *path);
/* Ends it, and leaves the file. */
void mdx_remover_dismiss(struct mdx_remover *remover);

#endif
