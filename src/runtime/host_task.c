#include "runtime/host_task.h"

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/thread.h"
#include "bootstrap/backends.h"
#include "client/join.h"
#include "format/node_map.h"
#include "hub/progress.h"
#include "runtime/uplink.h"

#include <event2/event.h>
#include <poll.h>
#include <stdio.h>

modex_status_t mdx_host_task_open(struct mdx_host_task *task,
                                  const struct mdx_bootstrap_ops *backend, uint32_t timeout_ms)
{
    struct mdx_wait wait = mdx_wait_for(timeout_ms);
    *task = (struct mdx_host_task){.client = MDX_NO_CLIENT, .wakeup = -1};
    return mdx_task_reach_launcher(&task->client.bootstrap, backend, &wait);
}

static modex_status_t start_hub(void *context, const struct mdx_hub_config *config, int listener)
{
    struct mdx_host_task *task = context;
    struct mdx_hub_config ours = *config;
    ours.supervisor = task->supervisor;
    modex_status_t status = mdx_hub_create(&ours, listener, &task->hub);
    if (status == MODEX_OK)
        mdx_wakeup_post(task->wakeup);
    return status;
}

/* The host has another task, whose hub is about to refuse this one. */
static void keep_hub(void *task)
{
    (void)task;
}

/* The proxy ends when the hub is freed. */
static void *serve_hub(void *context)
{
    struct mdx_host_task *task = context;
    struct mdx_supervisor here = {task, .start_hub = start_hub, .stop_hub = keep_hub};
    struct mdx_wait wait = mdx_wait_for(task->client.settings.timeout_ms);
    task->status = mdx_join_others(&task->client, &here, mdx_text(""), &wait);
    if (task->status != MODEX_OK) {
        snprintf(task->error, sizeof task->error, "%s", mdx_error());
        task->has_failed = true;
        mdx_wakeup_post(task->wakeup);
        return NULL;
    }
    wait = mdx_wait_for(0);
    for (struct mdx_frame frame; mdx_proxy_serve(&task->client, &frame, &wait) == MODEX_OK;)
        continue;
    return NULL;
}

/* An open hub has heard of the failure, and makes it the job's. */
static void notice_failure(int wakeup, short events, void *context)
{
    (void)events;
    struct mdx_host_task *task = context;
    mdx_wakeup_clear(wakeup);
    if (!task->has_failed || mdx_hub_is_open(task->hub))
        return;
    mdx_hub_fail(task->hub, task->status, task->error);
    event_base_loopbreak(mdx_hub_loop(task->hub));
}

/* From here on only the launcher counts in tasks. */
static void count_in_ranks(struct mdx_bootstrap *bootstrap, struct mdx_span procs,
                           const int *task_of, int size)
{
    struct mdx_proc first;
    memcpy(&first, procs.data, sizeof first);
    bootstrap->rank = bootstrap->uplink.rank = first.rank;
    bootstrap->size = bootstrap->uplink.size = size;
    bootstrap->appnum = first.appnum;
    bootstrap->uplink.task_of = task_of;
}

modex_status_t mdx_host_task_join(struct mdx_host_task *task,
                                  const struct mdx_supervisor *supervisor, const int *task_of,
                                  int size)
{
    struct mdx_wait wait = mdx_wait_for(0);
    task->supervisor = supervisor;
    count_in_ranks(&task->client.bootstrap, supervisor->procs, task_of, size);
    modex_status_t status = mdx_wakeup_create(&task->wakeup);
    if (status == MODEX_OK)
        status = mdx_thread_start(&task->proxy, serve_hub, task);
    task->has_proxy = status == MODEX_OK;
    if (status == MODEX_OK)
        status = mdx_await(task->wakeup, POLLIN, &wait, "this host's hub");
    if (status != MODEX_OK || !task->hub)
        return status == MODEX_OK ? mdx_host_task_status(task) : status;
    task->on_wakeup = event_new(mdx_hub_loop(task->hub), task->wakeup, EV_READ | EV_PERSIST,
                                notice_failure, task);
    return task->on_wakeup && event_add(task->on_wakeup, NULL) == 0 ? MODEX_OK : mdx_no_memory();
}

modex_status_t mdx_host_task_status(const struct mdx_host_task *task)
{
    return task->has_failed ? mdx_fail(task->status, "%s", task->error) : MODEX_OK;
}

void mdx_host_task_stop(struct mdx_host_task *task)
{
    if (task->on_wakeup)
        event_free(task->on_wakeup);
    mdx_hub_free(task->hub);
    if (task->has_proxy)
        pthread_join(task->proxy, NULL);
    mdx_close(&task->wakeup);
}

void mdx_host_task_leave(struct mdx_host_task *task, struct mdx_host_end end)
{
    struct mdx_uplink *uplink = &task->client.bootstrap.uplink;
    if (end.aborts && mdx_task_abort(uplink, mdx_ending_status(end.ending)))
        mdx_sleep_ms(MDX_AWAIT_KILL_MS);
    bool goodbye =
        !end.aborts && mdx_task_pass_last_barrier(uplink, end.has_fault && uplink->state, 0);
    mdx_task_leave(&task->client, goodbye);
}
