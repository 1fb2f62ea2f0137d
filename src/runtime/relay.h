/* Passes the ranks' output on to ours, by the rules of lines.h. It has a thread of its own, since a
 * slow reader must not hold up the exchange. */
#ifndef MDX_RUNTIME_RELAY_H
#define MDX_RUNTIME_RELAY_H

#include "runtime/output_files.h"

#include <modex.h>
#include <sys/types.h>

struct mdx_relay;
struct mdx_relayed; /* one process; it is freed with the relay */

struct mdx_relay_style {
    enum { MDX_LABEL_NONE, MDX_LABEL_RANK, MDX_LABEL_TAG } label;
    /* Standard output is otherwise a pseudo-terminal, to which C libraries write each line at once,
     * so that a crash loses none. */
    bool no_pty;
    bool merges; /* errors into output */
    struct mdx_output_files files;
};

/* Writes all, and waits for a slow reader. Returns 0 or an errno. */
int mdx_write_out(int fd, struct mdx_span bytes);
/* Whether our standard output and error are. */
bool mdx_output_is_one_file(void);

MDX_MUST_USE modex_status_t mdx_relay_start(struct mdx_relay **relay, struct mdx_relay_style style);
/* Sets `streams[1]` and `streams[2]` for a process, for the caller to close. Without labels, a
 * terminal of ours is left to the process, as -1. Jobs count from 1. */
MDX_MUST_USE modex_status_t mdx_relay_connect(struct mdx_relay *relay, int job, int rank,
                                              int streams[3], struct mdx_relayed **relayed);
/* Who gets SIGPIPE once our reader has gone: 0 after the process has ended. */
void mdx_relay_set_process(struct mdx_relayed *relayed, pid_t process);
/* The caller has done with it, and it is freed once its output has ended. */
void mdx_relay_let_go(struct mdx_relayed *relayed);
/* Passes on what is left, and frees the relay. Fails if output was lost. */
MDX_MUST_USE modex_status_t mdx_relay_finish(struct mdx_relay *relay);

#endif
