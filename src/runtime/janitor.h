/* A process that outlives us, however we end, to remove the job's folder and its last processes. */
#ifndef MDX_RUNTIME_JANITOR_H
#define MDX_RUNTIME_JANITOR_H

#include "base/attributes.h"

#include <limits.h>
#include <modex.h>

struct mdx_janitor {
    char folder[PATH_MAX]; /* empty if none could be made */
    int socket;
    bool hired;
};

void mdx_remove_folder(const char *folder);

/* `mark` is NAME=VALUE, which the job's processes carry in their environment. */
MDX_MUST_USE modex_status_t mdx_janitor_hire(struct mdx_janitor *janitor, const char *mark);
/* Waits for it to finish. After a job that ended well, what ranks left running may stay. */
void mdx_janitor_dismiss(struct mdx_janitor *janitor, bool ended_well);

#endif
