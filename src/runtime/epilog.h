/* The epilog: a process that outlives us, however we end, to remove the job's folder and its last
 * processes. */
#ifndef MDX_RUNTIME_EPILOG_H
#define MDX_RUNTIME_EPILOG_H

#include "base/attributes.h"

#include <limits.h>
#include <modex.h>

struct mdx_epilog {
    char folder[PATH_MAX]; /* empty if none could be made */
    int socket;
    bool exists;
};

void mdx_remove_folder(const char *folder);

/* `mark` is NAME=VALUE, which the job's processes carry in their environment. */
MDX_MUST_USE modex_status_t mdx_epilog_create(struct mdx_epilog *epilog, const char *mark);
/* Does not wait, and only the first call counts. After a job that ended well, what ranks left
 * running may stay. */
void mdx_epilog_run(struct mdx_epilog *epilog, bool ended_well);
void mdx_epilog_await(struct mdx_epilog *epilog);

#endif
