/* A shell that removes a file if this process dies. A library may install no signal handler, and
 * none would run after SIGKILL. */
#ifndef MDX_BOOTSTRAP_REMOVER_H
#define MDX_BOOTSTRAP_REMOVER_H

#include <sys/types.h>

/* All zero is none. */
struct mdx_remover {
    pid_t pid;
    int fd;
};

/* Gives none where there is no shell. */
struct mdx_remover mdx_remover_start(const char *path);
/* Ends it, and leaves the file. */
void mdx_remover_dismiss(struct mdx_remover *remover);

#endif
