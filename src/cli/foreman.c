#include "cli/foreman.h"

/* Beside the keeper's socket: the rank's own, and its PMI socket. */
enum { DESCRIPTORS_PER_RANK = 2 };

static void tell(const struct mdx_member *member, const struct mdx_frame *frame)
{
    if (member->carrier)
        mdx_connection_send_frame(member->carrier, frame, -1);
}

static void start(void *context, int rank, struct mdx_span variables)
{
    const struct mdx_foreman *foreman = context;
    const struct mdx_door_choice *doors = &foreman->host.doors.choice;
    tell(mdx_hub_member(foreman->host.doors.hub, rank),
         &(struct mdx_frame){.type = MDX_START,
                             .start = {(uint32_t)rank, doors->pmi1 || doors->pmi2},
                             .body = variables});
}

static void opened(void *context, struct mdx_hub *hub)
{
    struct mdx_foreman *foreman = context;
    modex_status_t status = mdx_host_reserve(hub->layout.local_size, DESCRIPTORS_PER_RANK);
    if (status == MODEX_OK)
        mdx_host_open(&foreman->host, hub, foreman->environment);
    else
        mdx_hub_end_job(hub, status, 1, mdx_error());
}

static modex_status_t admit_pmi(void *context, struct mdx_connection *connection)
{
    struct mdx_foreman *foreman = context;
    modex_status_t status = mdx_pmi_door_admit(&foreman->host.doors.pmi, connection);
    if (status == MODEX_OK)
        mdx_connection_send_frame(connection, &(struct mdx_frame){.type = MDX_ADMITTED}, -1);
    return status;
}

static void stop(void *context, struct mdx_hub *hub)
{
    (void)context;
    for (int i = 0; i < hub->layout.local_size; i++)
        tell(&hub->members[i], &(struct mdx_frame){.type = MDX_STOP});
}

static enum mdx_ending choose_ending(const struct mdx_hub *hub)
{
    if (!hub->failure.fault.fatal)
        return MDX_END_AS_RANK;
    bool all_know = hub->layout.host_count == 1 || hub->failure.ends_all;
    for (int i = 0; i < hub->layout.local_size; i++)
        all_know &= hub->members[i].carrier != NULL;
    return all_know ? MDX_END_WITH_CODE : MDX_END_AWAIT_KILL;
}

/* Files go first: once a keeper ends, the launcher may kill the rest. The hub's own keeper comes
 * last, and is the one that aborts. */
static void finished(void *context, struct mdx_hub *hub)
{
    struct mdx_foreman *foreman = context;
    mdx_host_close(&foreman->host, !hub->failure.fault.fatal);
    struct mdx_frame end = {.type = MDX_END,
                            .end = {choose_ending(hub), hub->failure.fault.exit_code}};
    for (int i = 0; i < hub->layout.local_size; i++)
        if (hub->members[i].rank != hub->config.own_rank)
            tell(&hub->members[i], &end);
    if (end.end.ending == MDX_END_AWAIT_KILL)
        end.end.ending = MDX_END_BY_ABORT;
    tell(mdx_hub_member(hub, hub->config.own_rank), &end);
}

void mdx_foreman_init(struct mdx_foreman *foreman, struct mdx_door_choice doors,
                      char *const *environment)
{
    *foreman = (struct mdx_foreman){
        .supervisor = {foreman, .opened = opened, .admit_pmi = admit_pmi, .stop = stop,
                       .finished = finished},
        .host.doors = {doors, start, .context = foreman},
        .environment = environment,
    };
}
