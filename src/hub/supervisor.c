/* What a supervisor and the doors ask of a hub, and what they tell it of the ranks. */
#include "hub/hub.h"

#include "core/core.h"
#include "hub/frames.h"
#include "hub/progress.h"
#include "hub/state.h"

#include <stdio.h>

struct event_base *mdx_hub_loop(const struct mdx_hub *hub)
{
    return hub->loop;
}

bool mdx_hub_is_open(const struct mdx_hub *hub)
{
    return hub->stage == MDX_HUB_OPEN;
}

const struct mdx_identity *mdx_hub_identity(const struct mdx_hub *hub)
{
    return &hub->joining.contact.identity;
}

uint16_t mdx_hub_master_port(const struct mdx_hub *hub)
{
    return hub->joining.contact.master_port;
}

const struct mdx_settings *mdx_hub_settings(const struct mdx_hub *hub)
{
    return &hub->config.settings;
}

const struct mdx_layout *mdx_hub_layout(const struct mdx_hub *hub)
{
    return &hub->core.layout;
}

int mdx_hub_layout_fd(const struct mdx_hub *hub)
{
    return hub->layout_fd;
}

const char *mdx_hub_host(const struct mdx_hub *hub)
{
    return mdx_core_host_name(&hub->core, hub->core.layout.here);
}

struct mdx_token mdx_hub_token(const struct mdx_hub *hub, const struct mdx_job *job)
{
    struct mdx_token token;
    memcpy(token.text, mdx_hub_identity(hub)->token, sizeof token.text);
    if (job->spawned) { /* a quarter of it is the job's number, and the rest stays secret */
        char number[sizeof "ffffffff"];
        snprintf(number, sizeof number, "%08x", job->spawned->number);
        memcpy(token.text, number, strlen(number));
    }
    return token;
}

void mdx_hub_set_spawner(struct mdx_hub *hub, const struct mdx_spawner_ops *spawner)
{
    hub->spawner = spawner;
}

int mdx_hub_appnum(const struct mdx_hub *hub, int rank)
{
    const struct mdx_job *job = mdx_job_of(&hub->core, rank);
    if (job && job->spawned)
        return mdx_spawned_appnum(job, rank - job->first);
    return hub->node_map.appnums ? hub->node_map.appnums[rank] : 0;
}

static struct mdx_connection *proxy_of(const struct mdx_hub *hub, int rank)
{
    int index = mdx_layout_local_index(&hub->core.layout, rank);
    return index < 0 ? NULL : hub->proxies[index];
}

struct mdx_span mdx_hub_proc_info(const struct mdx_hub *hub, int rank)
{
    const struct mdx_connection *proxy = proxy_of(hub, rank);
    return proxy ? mdx_buffer_span(&((const struct mdx_native_client *)proxy->state)->proc_info)
                 : mdx_span(NULL, 0);
}

const struct mdx_fault *mdx_hub_fault(const struct mdx_hub *hub)
{
    return &hub->core.failure.fault;
}

bool mdx_hub_fault_is_known(const struct mdx_hub *hub)
{
    return hub->core.failure.reach == MDX_TOLD;
}

bool mdx_hub_tell_wrapper(struct mdx_hub *hub, int rank, const struct mdx_frame *frame, int passed)
{
    struct mdx_connection *wrapper = proxy_of(hub, rank);
    if (wrapper && frame)
        mdx_connection_send_frame(wrapper, frame, passed);
    return wrapper;
}

void mdx_hub_set_pid(struct mdx_hub *hub, int rank, int pid)
{
    struct mdx_rank *local = mdx_local_rank(&hub->core, rank);
    if (local)
        local->pid = pid;
}

void mdx_hub_started(struct mdx_hub *hub)
{
    struct mdx_core *core = mdx_hub_core(hub);
    if (core->life == MDX_STARTING)
        core->life = MDX_SERVING;
}

void mdx_hub_signalled(struct mdx_hub *hub, int rank)
{
    mdx_rank_signalled(mdx_hub_core(hub), rank);
}

bool mdx_hub_all_are_signalled(const struct mdx_hub *hub)
{
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &hub->core.ranks, next)
        if (!rank->signalled)
            return false;
    return true;
}

void mdx_hub_depart(struct mdx_hub *hub, int rank, struct mdx_ending_of_rank ending)
{
    mdx_rank_end(mdx_hub_core(hub), rank, ending);
}

void mdx_hub_end_job(struct mdx_hub *hub, modex_status_t status, int exit_code, const char *cause)
{
    struct mdx_fault fault = mdx_fault(status, true, "%s", cause);
    fault.exit_code = mdx_exit_code(exit_code);
    mdx_failure_raise(mdx_hub_core(hub), &fault);
}
