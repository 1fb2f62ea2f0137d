/* A shell that removes a file if this process dies. A library may install no signal handler, and
 * none would run after SIGKILL. */
#ifndef MDX_BOOTSTRAP_CLEANUP_H
#define MDX_BOOTSTRAP_CLEANUP_H

#include <stdbool.h>

/* All zero is none. */
struct mdx_cleanup {
    bool running;
    int fd;
};

/* It removes the file only while its first line is `tag`. Gives none where there is no shell. */
struct mdx_cleanup mdx_cleanup_start(const char *path, const char *tag);
/* Ends it, and leaves the file. */
void mdx_cleanup_cancel(struct mdx_cleanup *cleanup);

#endif
