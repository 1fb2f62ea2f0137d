#include "hub/thread.h"

#include "base/descriptor.h"
#include "base/thread.h"

#include <event2/event.h>
#include <fcntl.h>
#include <unistd.h>

/* event_base_loopexit would do, but takes memory and so can fail. */
static void *serve(void *context)
{
    const struct mdx_hub_thread *runner = context;
    mdx_thread_unbind(); /* the rank whose core it would share may be spinning */
    while (!runner->stopping && event_base_loop(mdx_hub_loop(runner->hub), EVLOOP_ONCE) == 0)
        continue;
    return NULL;
}

static void leave_loop(int wakeup, short events, void *runner)
{
    (void)wakeup, (void)events;
    ((struct mdx_hub_thread *)runner)->stopping = true;
}

static void release(struct mdx_hub_thread *runner)
{
    if (runner->on_wakeup)
        event_free(runner->on_wakeup);
    mdx_hub_free(runner->hub);
    mdx_close(&runner->wakeup);
    runner->hub = NULL;
}

/* Once a process has two threads, each doubling of its table of descriptors waits some 20 ms for
 * the kernel's RCU. So that happens first. */
static void grow_descriptor_table(int listener, const struct mdx_hub_config *config)
{
    size_t highest = (size_t)listener + mdx_hub_likely_descriptors(config);
    int far = fcntl(listener, F_DUPFD_CLOEXEC, (int)mdx_min(highest, (size_t)getdtablesize() - 1));
    mdx_close(&far);
}

modex_status_t mdx_hub_thread_start(struct mdx_hub_thread *runner,
                                    const struct mdx_hub_config *config, int listener)
{
    *runner = (struct mdx_hub_thread){.wakeup = -1};
    grow_descriptor_table(listener, config);
    modex_status_t status = mdx_hub_create(config, listener, &runner->hub);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&runner->wakeup);
    if (status == MODEX_OK) {
        struct event_base *loop = mdx_hub_loop(runner->hub);
        runner->on_wakeup = event_new(loop, runner->wakeup, EV_READ, leave_loop, runner);
        status = runner->on_wakeup && event_add(runner->on_wakeup, NULL) == 0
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
    mdx_wakeup_post(runner->wakeup);
    pthread_join(runner->thread, NULL);
    release(runner);
}
