/* Reading a PMI client's requests. */
#include "door/pmi.h"

#include "base/descriptor.h"
#include "door/pmi_client.h"
#include "format/mapping.h"
#include "hub/progress.h"

#include <stdlib.h>
#include <sys/socket.h>

enum { REQUEST_MAX = MODEX_CARD_MAX + 4096, COMMAND_ROOM = 64 };

static void dispatch(struct mdx_pmi_call *call)
{
    bool pmi2 = call->client->dialect == MDX_PMI2;
    struct mdx_span name = mdx_pmi_field(&call->message, "cmd");
    call->thread = mdx_pmi_field(&call->message, "thrid");
    for (const struct mdx_pmi_command *at = pmi2 ? mdx_pmi2_commands : mdx_pmi1_commands; at->name;
         at++)
        if (mdx_is(name, at->name)) {
            call->reply = at->reply;
            at->handle(call);
            return;
        }
    struct mdx_buffer reply = {0};
    if (pmi2 && name.size > 0 && name.size < COMMAND_ROOM)
        mdx_printf(&reply, "%.*s-response", MDX_SPAN_ARGS(name));
    if (reply.size > 0)
        call->reply = (const char *)reply.data;
    mdx_pmi_refuse(call, "the request \"%.60s\" is unsupported",
                   mdx_escape(name.size ? name : call->message.fields).text);
    mdx_buffer_free(&reply);
}

/* Only a put can be that long. Its end is awaited, so that the next request works. */
static bool discard_line(struct mdx_pmi_call *call, struct mdx_span *in)
{
    struct mdx_span skipped;
    call->client->discarding = !mdx_read_until(in, '\n', &skipped);
    if (call->client->discarding) {
        *in = mdx_span(in->data + in->size, 0);
        return false;
    }
    call->reply = "put_result";
    mdx_pmi_refuse(call, "a value has at most %d bytes", MODEX_CARD_MAX);
    return true;
}

/* Searching a long line from its start after every read would take quadratic time. */
static bool line_goes_on(struct mdx_pmi_client *client, struct mdx_span in)
{
    struct mdx_span seen;
    size_t size = in.size;
    bool goes_on = client->dialect != MDX_PMI2 && size <= REQUEST_MAX &&
                   mdx_read_span(&in, client->scanned, &seen) && !mdx_contains(in, '\n');
    client->scanned = goes_on ? size : 0;
    return goes_on;
}

static bool step(struct mdx_connection *connection, struct mdx_span *in)
{
    struct mdx_pmi_client *client = connection->state;
    struct mdx_pmi_call call = {.client = client, .reply = "error"};
    if (client->door->closed) /* its job's keys have gone */
        return false;
    if (client->discarding)
        return discard_line(&call, in);
    if (line_goes_on(client, *in))
        return false;
    enum mdx_step result = mdx_pmi_step(in, client->dialect, REQUEST_MAX, &call.message);
    if (result == MDX_TOO_LONG)
        return discard_line(&call, in);
    if (result == MDX_MALFORMED) {
        mdx_pmi_refuse(&call, "a PMI-2 message starts with its length");
        mdx_connection_drop(connection);
    }
    if (result != MDX_MESSAGE)
        return false;
    if (client->in_spawn ||
        (client->dialect != MDX_PMI2 && mdx_is(call.message.fields, "mcmd=spawn")))
        mdx_pmi_take_spawn_line(&call);
    else
        dispatch(&call);
    return true;
}

static void closed(struct mdx_connection *connection)
{
    struct mdx_pmi_client *client = connection->state;
    if (mdx_hub_is_open(connection->hub))
        mdx_rank_hang_up(mdx_hub_core(connection->hub), connection->rank, MDX_DOOR_PMI);
    if (client->topology_reply)
        LIST_REMOVE(client, topology_link);
    mdx_buffer_free(&client->topology_thread);
    mdx_puts_clear(&client->puts);
    mdx_buffer_free(&client->reply);
    mdx_buffer_free(&client->fence_thread);
    mdx_buffer_free(&client->spawn);
    free(client);
}

static struct mdx_pmi_space *space_of(const struct mdx_pmi_door *door, const struct mdx_job *job)
{
    struct mdx_pmi_space *space;
    LIST_FOREACH (space, &door->spaces, link)
        if (space->job == job)
            break;
    return space;
}

static modex_status_t admit(struct mdx_pmi_door *door, struct mdx_connection *connection)
{
    static const struct mdx_door_ops ops = {step,
                                            mdx_pmi_deliver,
                                            mdx_pmi_answer,
                                            .closed = closed,
                                            .lose = mdx_pmi_lose,
                                            .fail_round = mdx_pmi_fail_round};
    struct mdx_pmi_client *client = malloc(sizeof *client);
    if (!client)
        return mdx_no_memory();
    const struct mdx_job *job = mdx_job_of(mdx_hub_core(connection->hub), connection->rank);
    *client =
        (struct mdx_pmi_client){door, space_of(door, job), connection, .dialect = MDX_PMI1_REQUEST};
    connection->state = client;
    connection->door = &ops;
    return MODEX_OK;
}

modex_status_t mdx_pmi_door_connect(struct mdx_pmi_door *door, struct mdx_hub *hub, int rank,
                                    int *fd)
{
    static const struct mdx_door_ops no_door;
    struct mdx_connection *connection;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return mdx_fail_system("open a socket for a rank");
    *fd = ends[1];
    modex_status_t status = mdx_connection_open(hub, ends[0], &no_door, &connection);
    if (status != MODEX_OK) {
        mdx_close(&ends[0]);
        return status;
    }
    connection->rank = rank;
    connection->stream.notes_sender =
        mdx_hub_settings(hub)->survive &&
        setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0;
    status = admit(door, connection);
    if (status != MODEX_OK)
        mdx_connection_free(connection);
    return status;
}

static int host_of(const void *layout, int rank)
{
    return mdx_layout_host_of(layout, rank);
}

static modex_status_t write_mapping(struct mdx_buffer *mapping, const struct mdx_layout *layout)
{
    mdx_mapping_offer(mapping, layout->size, host_of, layout);
    return mdx_buffer_status(mapping);
}

modex_status_t mdx_pmi_door_add(struct mdx_pmi_door *door, struct mdx_hub *hub,
                                const struct mdx_job *job)
{
    struct mdx_pmi_space *space = calloc(1, sizeof *space);
    if (!space)
        return mdx_no_memory();
    space->job = job;
    space->kvs.release = mdx_pmi_unmap_table;
    LIST_INSERT_HEAD(&door->spaces, space, link);
    modex_status_t status = write_mapping(&space->mapping, &job->world->layout);
    if (!job->spawned)
        return status;
    const struct mdx_job *parents = mdx_job_of(mdx_hub_core(hub), job->spawned->parent);
    memcpy(space->parents_id, (parents ? parents : job)->id, sizeof space->parents_id);
    return status;
}

void mdx_pmi_door_remove(struct mdx_pmi_door *door, const struct mdx_job *job)
{
    struct mdx_pmi_space *space = space_of(door, job);
    if (!space)
        return;
    LIST_REMOVE(space, link);
    mdx_kvs_clear(&space->kvs);
    mdx_buffer_free(&space->mapping);
    free(space);
}

void mdx_pmi_door_close(struct mdx_pmi_door *door)
{
    door->closed = true;
    mdx_topology_close(&door->topology);
}
