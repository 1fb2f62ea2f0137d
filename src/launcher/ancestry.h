/* What /proc shows of this process's ancestors. Variables are inherited, so only these can tell
 * who set one. */
#ifndef MDX_LAUNCHER_ANCESTRY_H
#define MDX_LAUNCHER_ANCESTRY_H

#include "base/buffer.h"

#include <sys/types.h>

/* All zero stands for this process. */
struct mdx_ancestor {
    pid_t pid;
    struct mdx_buffer environment; /* as it was when its program started */
};

/* A file of /proc/PID. Replaces `content`, and leaves a NUL behind it. */
bool mdx_process_read(pid_t pid, const char *name, struct mdx_buffer *content);
/* 0 if it cannot be read. */
pid_t mdx_process_parent(pid_t pid, struct mdx_buffer *scratch);

/* Moves up to the parent. False at one that cannot be read, such as another user's. */
bool mdx_ancestor_next(struct mdx_ancestor *ancestor);
void mdx_ancestor_free(struct mdx_ancestor *ancestor);

/* Whether each of these variables is as ours is, or unset in both. NULL ends the list. */
bool mdx_ancestor_shares(const struct mdx_ancestor *ancestor, const char *const *names);
/* Whether it has loaded the file that this code is in. */
bool mdx_ancestor_has_modex(const struct mdx_ancestor *ancestor);

#endif
