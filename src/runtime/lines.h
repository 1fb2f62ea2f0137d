/* Merges many ranks' output into one stream without mixing their lines. It has no descriptor and no
 * clock.
 *
 * A line goes out once it has ended, in '\n' or, as a progress bar does, in '\r'. One that must be
 * shown before that, a prompt or a very long one, holds the stream, and the others wait for its
 * end.
 */
#ifndef MDX_RUNTIME_LINES_H
#define MDX_RUNTIME_LINES_H

#include "base/buffer.h"

#include <sys/queue.h>

enum {
    MDX_LINE_KEPT_MAX = 1 << 20,
    MDX_PROMPT_MS = 100,     /* after which a prompt is shown */
    MDX_LINE_WAIT_MS = 10000 /* how long an open line may hold up the others */
};

struct mdx_writer {
    char label[48]; /* in front of each line; may be empty */
    bool prompts;   /* its open lines are shown */

    struct mdx_buffer kept;
    size_t ended;  /* the part of `kept` that is whole lines */
    int64_t since; /* of the open line in `kept` */
    int last;      /* the last byte that went out, or 0 at the start of a line */
    bool cut;      /* others have written into the open line, whose rest is now kept */
    bool closed, queued;
    TAILQ_ENTRY(mdx_writer) link;
};

struct mdx_lines {
    struct mdx_buffer out; /* for the caller to write and empty */
    struct mdx_writer *holder;
    bool held_for_prompt;
    int64_t held_until;
    TAILQ_HEAD(, mdx_writer) queue; /* those that keep bytes, the oldest first */
};

void mdx_lines_init(struct mdx_lines *lines);
/* No bytes means that the writer has closed. */
void mdx_lines_add(struct mdx_lines *lines, struct mdx_writer *writer, struct mdx_span bytes,
                   int64_t now);
/* Moves what is due to `out`. Returns when to call it again, or MDX_NEVER. */
int64_t mdx_lines_progress(struct mdx_lines *lines, int64_t now);
/* Moves all that is left to `out`, once every writer has closed. */
void mdx_lines_finish(struct mdx_lines *lines);

#endif
