#include "hub/thread.h"

#include "base/descriptor.h"
#include "base/thread.h"

#include <event2/event.h>

/* event_base_loopexit would do, but takes memory and so can fail. */
static void *serve(void *context)
{
    const struct mdx_hub_thread *runner = context;
    mdx_thread_unbind(); /* the rank whose core it would share may be spinning */
    while (!runner->stopping && event_base_loop(mdx_hub_loop(runner->hub), EVLOOP_ONCE) == 0)
        continue;
    return NULL;
}

static void leave_loop(int bell, short events, void *runner)
{
    (void)bell, (void)events;
    ((struct mdx_hub_thread *)runner)->stopping = true;
}

static void release(struct mdx_hub_thread *runner)
{
    if (runner->on_bell)
        event_free(runner->on_bell);
    mdx_hub_free(runner->hub);
    mdx_close(&runner->bell);
    runner->hub = NULL;
}

modex_status_t mdx_hub_thread_start(struct mdx_hub_thread *runner,
                                    const struct mdx_hub_config *config, int listener)
{
    *runner = (struct mdx_hub_thread){.bell = -1};
    modex_status_t status = mdx_hub_create(config, listener, &runner->hub);
    if (status == MODEX_OK)
        status = mdx_bell_create(&runner->bell);
    if (status == MODEX_OK) {
        struct event_base *loop = mdx_hub_loop(runner->hub);
        runner->on_bell = event_new(loop, runner->bell, EV_READ, leave_loop, runner);
        status = runner->on_bell && event_add(runner->on_bell, NULL) == 0
                     ? mdx_thread_start(&runner->thread, serve, runner)
                     : mdx_no_memory();
    }
    if (status != MODEX_OK)
        release(runner);
    return status;
}

void mdx_hub_thread_stop(struct mdx_hub_thread *runner)
{
    if (!runner->hub)
        return;
    mdx_bell_ring(runner->bell);
    pthread_join(runner->thread, NULL);
    release(runner);
}
