#include "cli/supervisor.h"

#include "base/descriptor.h"

/* Beside the wrapper's socket: the rank's own, and its PMI socket. */
enum { DESCRIPTORS_PER_RANK = 2 };

static void start(void *context, int rank, struct mdx_span variables)
{
    struct mdx_doors *doors = &((struct mdx_exec_supervisor *)context)->host.doors;
    struct mdx_frame frame = {.type = MDX_START, .start.rank = (uint32_t)rank, .body = variables};
    int pmi = -1;
    modex_status_t status = doors->choice.pmi1 || doors->choice.pmi2
                                ? mdx_pmi_door_connect(&doors->pmi, doors->hub, rank, &pmi)
                                : MODEX_OK;
    if (status == MODEX_OK)
        mdx_hub_tell_wrapper(doors->hub, rank, &frame, pmi);
    else
        mdx_hub_end_job(doors->hub, status, 1, mdx_error());
    mdx_close(&pmi);
}

static struct mdx_span proc_info_of(void *context, int rank)
{
    return mdx_hub_proc_info(((struct mdx_exec_supervisor *)context)->host.doors.hub, rank);
}

static void opened(void *context, struct mdx_hub *hub)
{
    struct mdx_exec_supervisor *supervisor = context;
    if (mdx_hub_fault(hub)->fatal)
        return;
    modex_status_t status = mdx_host_reserve(mdx_hub_layout(hub)->local_size, DESCRIPTORS_PER_RANK);
    if (status == MODEX_OK)
        mdx_host_open(&supervisor->host, hub, supervisor->environment);
    else
        mdx_hub_end_job(hub, status, 1, mdx_error());
}

/* False if some wrapper has gone. */
static bool tell_wrappers(struct mdx_hub *hub, int except, const struct mdx_frame *frame)
{
    const struct mdx_layout *layout = mdx_hub_layout(hub);
    bool all = true;
    for (int index = 0; index < layout->local_size; index++)
        if (mdx_layout_local_rank(layout, index) != except)
            all &= mdx_hub_tell_wrapper(hub, mdx_layout_local_rank(layout, index), frame, -1);
    return all;
}

static void stop(void *context, struct mdx_hub *hub)
{
    mdx_spawner_stop(&((struct mdx_exec_supervisor *)context)->host.spawner);
    const struct mdx_fault *fault = mdx_hub_fault(hub);
    tell_wrappers(hub, -1,
                  &(struct mdx_frame){.type = MDX_STOP,
                                      .stop.requested = fault->requested,
                                      .body = mdx_text(fault->requested ? fault->text : "")});
}

static void remove_files(void *context, struct mdx_hub *hub)
{
    mdx_host_close(&((struct mdx_exec_supervisor *)context)->host, !mdx_hub_fault(hub)->fatal);
}

static enum mdx_ending choose_ending(struct mdx_hub *hub)
{
    const struct mdx_fault *fault = mdx_hub_fault(hub);
    if (!fault->fatal)
        return MDX_END_AS_RANK;
    /* A request that only some ranks have had must still reach the other hosts. */
    if (fault->requested && (mdx_hub_fault_is_known(hub) || mdx_hub_all_are_signalled(hub)))
        return MDX_END_AS_RANK;
    return mdx_hub_fault_is_known(hub) && tell_wrappers(hub, -1, NULL) ? MDX_END_WITH_CODE
                                                                       : MDX_END_AWAIT_KILL;
}

/* Files go first: once a wrapper ends, the launcher may kill the rest. The hub's own wrapper comes
 * last, and is the one that aborts. */
static void finished(void *context, struct mdx_hub *hub)
{
    const struct mdx_exec_supervisor *supervisor = context;
    remove_files(context, hub);
    struct mdx_frame end = {.type = MDX_END,
                            .end = {choose_ending(hub), mdx_hub_fault(hub)->exit_code}};
    tell_wrappers(hub, supervisor->own_rank, &end);
    if (end.end.ending == MDX_END_AWAIT_KILL)
        end.end.ending = MDX_END_BY_ABORT;
    mdx_hub_tell_wrapper(hub, supervisor->own_rank, &end, -1);
}

void mdx_exec_supervisor_init(struct mdx_exec_supervisor *supervisor, struct mdx_door_choice doors,
                              char *const *environment)
{
    *supervisor = (struct mdx_exec_supervisor){
        .calls = {supervisor, .opened = opened, .stop = stop, .stopped = remove_files,
                  .finished = finished, .master_port = doors.master_port},
        .host.doors = {doors, start, .context = supervisor, .proc_info = proc_info_of},
        .environment = environment,
    };
}
