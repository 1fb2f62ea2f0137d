/* The host server of `modex exec`: a process that one of the host's wrappers forks, and that runs
 * the hub. It starts and ends the first job's ranks through their wrappers, and lets each wrapper
 * go as soon as it can, so that the launcher sees a task end when its rank does. */
#ifndef MDX_RUNTIME_WRAPPERS_H
#define MDX_RUNTIME_WRAPPERS_H

#include "runtime/server.h"

/* The `ending` of an MDX_END: one of the first five, and any of the flags. */
enum mdx_task_end {
    MDX_TASK_AS_RANK,
    MDX_TASK_WITH_CODE,   /* the job's, since no task's own status shows the fault */
    MDX_TASK_AS_VICTIM,   /* another task's does, and the launcher must see that one first */
    MDX_TASK_ABORTS,      /* through the launcher, since other hosts may not know of the fault */
    MDX_TASK_AWAITS_KILL, /* another wrapper does that */
    MDX_TASK_HOW = 0xff,

    MDX_TASK_NO_GOODBYE = 0x100,   /* so the launcher treats it as a rank that has not finalized */
    MDX_TASK_AFTER_FAULT = 0x200,  /* of which every host knows */
    MDX_TASK_AFTER_SERVER = 0x400, /* which is about to end */
};

struct mdx_wrappers_config {
    const struct mdx_parent *parent;
    struct mdx_door_choice doors;
    struct mdx_grace grace; /* one that limits requests is the user's */
    int universe;
    const char *refusal; /* as in struct mdx_supervisor */
};

/* Takes `listener`. Until its hub has opened, the server ends with the calling thread. */
MDX_MUST_USE modex_status_t mdx_wrappers_fork_server(const struct mdx_wrappers_config *config,
                                                     const struct mdx_hub_config *hub, int listener,
                                                     pid_t *server);

#endif
