/* A hub on a thread of its own, inside a rank or a wrapper. */
#ifndef MDX_HUB_THREAD_H
#define MDX_HUB_THREAD_H

#include "hub/hub.h"

#include <pthread.h>

struct mdx_hub_thread {
    struct mdx_hub *hub; /* NULL while there is none */
    pthread_t thread;
    int wakeup;
    struct event *on_wakeup;
    bool stopping;
};

/* Takes `listener`, also on failure. */
MDX_MUST_USE modex_status_t mdx_hub_thread_start(struct mdx_hub_thread *runner,
                                                 const struct mdx_hub_config *config, int listener);
/* Lets the hub finish what it is doing, and frees it. */
void mdx_hub_thread_stop(struct mdx_hub_thread *runner);

#endif
