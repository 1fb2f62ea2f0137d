/* One handler for each request of PMI-1 and PMI-2. */
#include "door/pmi_client.h"

#include "core/transport.h"
#include "door/pmi_value_limit.h"
#include "format/pmi_attribute.h"
#include "hub/progress.h"
#include "hub/refusal.h"

#include <limits.h>
#include <stdlib.h>

/* MPICH and Intel MPI crash on larger ones. */
enum { STORE_NAME_MAX = 256, ADVERTISED_KEY_MAX = 64 };

static const char topology_key[] = "PMI_hwloc_xmlfile";

static struct mdx_hub *hub_of(const struct mdx_pmi_call *call)
{
    return call->client->connection->hub;
}

static int rank_of(const struct mdx_pmi_call *call)
{
    return call->client->connection->rank;
}

static const struct mdx_job *job_of(const struct mdx_pmi_call *call)
{
    return call->client->space->job;
}

static bool is_pmi2(const struct mdx_pmi_call *call)
{
    return call->client->dialect == MDX_PMI2;
}

static struct mdx_span field(const struct mdx_pmi_call *call, const char *name)
{
    return mdx_pmi_field(&call->message, name);
}

static void reply_with_number(const struct mdx_pmi_call *call, const char *name, long number)
{
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    mdx_pmi_add_number(&reply, name, number);
    mdx_pmi_send_reply(call, &reply);
}

/* MPICH asks for 1.1 and uses 1.2 if it is offered, but other clients refuse any answer but 1.1. */
static bool offers_groups(const struct mdx_pmi_call *call)
{
    int asked;
    return mdx_can_reach_each_host(mdx_hub_core(hub_of(call))) &&
           (call->client->door->serves_mpich ||
            mdx_parse_int(field(call, "pmi_subversion"), 2, INT_MAX, &asked));
}

static void reply_with_version(const struct mdx_pmi_call *call, bool pmi2, bool groups)
{
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    mdx_pmi_add_number(&reply, "pmi_version", pmi2 ? 2 : 1);
    mdx_pmi_add_number(&reply, "pmi_subversion", pmi2 ? 0 : 1 + groups);
    mdx_pmi_send_reply(call, &reply);
}

static void init(const struct mdx_pmi_call *call)
{
    const struct mdx_pmi_door *door = call->client->door;
    bool pmi2 = mdx_is(field(call, "pmi_version"), "2");
    if (pmi2 ? !door->pmi2 : !door->pmi1 || !mdx_is(field(call, "pmi_version"), "1")) {
        mdx_pmi_refuse(call, "this server speaks PMI %s",
                       !door->pmi2   ? "1.1"
                       : !door->pmi1 ? "2.0"
                                     : "1.1 and 2.0");
        return;
    }
    mdx_hub_enter_door(hub_of(call), rank_of(call), MDX_DOOR_PMI);
    if (mdx_hub_fault(hub_of(call))->fatal)
        return;
    bool groups = !pmi2 && offers_groups(call);
    /* A client may send further requests behind get_maxes, but none behind init. */
    if (!pmi2 && !door->value_max)
        mdx_value_limit_ask(mdx_hub_core(hub_of(call)),
                            (struct mdx_waiter){call->client->connection, groups}, rank_of(call));
    else
        reply_with_version(call, pmi2, groups);
    if (pmi2)
        call->client->dialect = MDX_PMI2;
}

static int appnum_of(const struct mdx_pmi_call *call)
{
    return mdx_hub_appnum(hub_of(call), rank_of(call));
}

static void full_init(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    mdx_pmi_add_number(&reply, "pmi-version", 2);
    mdx_pmi_add_number(&reply, "pmi-subversion", 0);
    mdx_pmi_add_number(&reply, "rank", rank_of(call) - job_of(call)->first);
    mdx_pmi_add_number(&reply, "size", job_of(call)->size);
    mdx_pmi_add_number(&reply, "appnum", appnum_of(call));
    if (job_of(call)->spawned)
        mdx_pmi_add_text(&reply, "spawner-jobid", call->client->space->parents_id);
    mdx_pmi_add_text(&reply, "debugged", "FALSE");
    mdx_pmi_add_text(&reply, "pmiverbose", "FALSE");
    mdx_pmi_send_reply(call, &reply);
}

/* The descriptor stays open, so the rank can init again. */
static void finalize(const struct mdx_pmi_call *call)
{
    mdx_rank_leave_door(mdx_hub_core(hub_of(call)), rank_of(call), MDX_DOOR_PMI);
    mdx_pmi_confirm(call);
    call->client->dialect = MDX_PMI1_REQUEST;
}

static void get_maxes(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    mdx_pmi_add_number(&reply, "kvsname_max", STORE_NAME_MAX);
    mdx_pmi_add_number(&reply, "keylen_max", ADVERTISED_KEY_MAX);
    mdx_pmi_add_number(&reply, "vallen_max", call->client->door->value_max);
    mdx_pmi_send_reply(call, &reply);
}

static void get_appnum(const struct mdx_pmi_call *call)
{
    reply_with_number(call, "appnum", appnum_of(call));
}

static int universe_of(const struct mdx_pmi_call *call)
{
    int size = mdx_hub_layout(hub_of(call))->size;
    return call->client->door->universe > size ? call->client->door->universe : size;
}

static void get_universe_size(const struct mdx_pmi_call *call)
{
    reply_with_number(call, "size", universe_of(call));
}

static void get_job_name(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    mdx_pmi_add_text(&reply, is_pmi2(call) ? "jobid" : "kvsname", job_of(call)->id);
    mdx_pmi_send_reply(call, &reply);
}

/* PMI-2 cannot escape ';', so one inside a value shows as a stray field. Storing the value's first
 * part would be a silent cut. */
static modex_status_t check_whole(const struct mdx_pmi_call *call, const char *value_name)
{
    struct mdx_pmi_message rest = call->message;
    struct mdx_span name;
    struct mdx_span value;
    bool seen = false;
    while (mdx_pmi_next_field(&rest, &name, &value)) {
        bool expected = mdx_is(name, "key") || mdx_is(name, "name") || mdx_is(name, "thrid") ||
                        mdx_skip(&name, "info");
        if (is_pmi2(call) && (!value.data || (seen && !expected)))
            return mdx_fail(MODEX_INVALID, "PMI-2 cannot carry a semicolon");
        seen |= value.data && mdx_is(name, value_name);
    }
    return seen ? MODEX_OK : mdx_fail(MODEX_INVALID, "the request has no %s", value_name);
}

static void put(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_client *client = call->client;
    struct mdx_entry entry = {.key = field(call, "key"), .value = field(call, "value")};
    modex_status_t status = check_whole(call, "value");
    if (status == MODEX_OK)
        status = mdx_check_entry(&entry);
    if (status == MODEX_OK)
        status = mdx_puts_add(&client->puts, &entry, mdx_hub_settings(hub_of(call))->round_max);
    if (status == MODEX_OK)
        mdx_pmi_confirm(call);
    else
        mdx_pmi_refuse(call, "%s", mdx_error());
}

/* A value with no data is a miss, which in PMI-2 is no error. */
static void reply_with_value(const struct mdx_pmi_call *call, struct mdx_span value)
{
    if (!value.data && !is_pmi2(call)) {
        mdx_pmi_refuse(call, "key not found");
    } else if (!mdx_pmi_can_carry(call->client->dialect, value)) {
        mdx_pmi_refuse(call, "this protocol cannot carry the value");
    } else {
        struct mdx_pmi_writer reply = mdx_pmi_accept(call);
        if (is_pmi2(call))
            mdx_pmi_add_text(&reply, "found", value.data ? "TRUE" : "FALSE");
        if (value.data)
            mdx_pmi_add(&reply, "value", value);
        mdx_pmi_send_reply(call, &reply);
    }
}

/* Frees `value`. */
static void reply_with_attribute(const struct mdx_pmi_call *call, bool found,
                                 struct mdx_buffer *value)
{
    if (value->failed)
        mdx_pmi_refuse(call, "out of memory");
    else
        reply_with_value(call, found && !value->size ? mdx_text("") : mdx_buffer_span(value));
    mdx_buffer_free(value);
}

static void reply_with_topology(const struct mdx_pmi_call *call)
{
    const char *file = call->client->door->topology.file;
    bool fits = *file && strlen(file) < MDX_CLASSIC_VALUE_MAX;
    reply_with_value(call, fits ? mdx_text(file) : mdx_span(NULL, 0));
}

static void answer_topology_waiters(void *context)
{
    struct mdx_pmi_door *door = context;
    for (struct mdx_pmi_client *client; (client = LIST_FIRST(&door->topology_waiters));) {
        struct mdx_pmi_call call = {client, .reply = client->topology_reply,
                                    .thread = mdx_buffer_span(&client->topology_thread)};
        LIST_REMOVE(client, topology_link);
        client->topology_reply = NULL;
        reply_with_topology(&call);
    }
}

/* A rank that is alone on its host is quicker by itself. With a miss, MPICH does the discovery. */
static void get_topology(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_client *client = call->client;
    struct mdx_pmi_door *door = client->door;
    if (door->topology.state == MDX_TOPOLOGY_UNASKED && door->folder &&
        job_of(call)->local_size > 1)
        mdx_topology_discover(&door->topology, mdx_hub_loop(hub_of(call)), door->folder,
                              answer_topology_waiters, door);
    if (door->topology.state != MDX_TOPOLOGY_PENDING) {
        reply_with_topology(call);
    } else if (client->topology_reply) {
        reply_with_value(call, mdx_span(NULL, 0));
    } else {
        client->topology_reply = call->reply;
        mdx_write(&client->topology_thread, call->thread);
        LIST_INSERT_HEAD(&door->topology_waiters, client, topology_link);
    }
}

static void get_dead_processes(const struct mdx_pmi_call *call)
{
    struct mdx_buffer list = {0};
    if (mdx_pmi_list_dead(call->client, &list) == MODEX_OK) {
        reply_with_attribute(call, true, &list);
        return;
    }
    struct mdx_fault why = mdx_fault(MODEX_TOO_BIG, false, "%s", mdx_error());
    mdx_hub_say_once(hub_of(call), mdx_text(why.text));
    mdx_pmi_refuse(call, "%s", why.text);
    mdx_buffer_free(&list);
}

static void get_job_attribute(const struct mdx_pmi_call *call)
{
    struct mdx_buffer known = {0};
    if (mdx_is(field(call, "key"), "PMI_dead_processes")) {
        get_dead_processes(call);
        return;
    }
    if (mdx_is(field(call, "key"), topology_key)) {
        get_topology(call);
        return;
    }
    if (mdx_is(field(call, "key"), MDX_MEMORY_KINDS_KEY) && call->client->door->memory_kinds.size) {
        reply_with_value(call, call->client->door->memory_kinds);
        return;
    }
    bool found = mdx_pmi_job_attribute(&known, field(call, "key"), universe_of(call),
                                       mdx_buffer_span(&call->client->space->mapping));
    reply_with_attribute(call, found, &known);
}

/* The last that the job's parent has put under that key; no data if none. */
static struct mdx_span parents_value(const struct mdx_job *job, struct mdx_span wanted)
{
    struct mdx_span found = {0};
    struct mdx_span pairs = job->spawned ? job->spawned->request.pairs : found;
    for (struct mdx_span key, value;
         mdx_read_until(&pairs, '\0', &key) && mdx_read_until(&pairs, '\0', &value);)
        if (mdx_equal(key, wanted))
            found = value;
    return found;
}

/* As with Hydra, a get finds the job's attributes too. */
static void get(const struct mdx_pmi_call *call)
{
    struct mdx_span key = field(call, "key");
    const struct mdx_entry *own = mdx_dict_find(&call->client->puts.cards, key);
    bool is_mapping = mdx_is(key, MDX_MAPPING_KEY); /* which no put replaces */
    struct mdx_record record;
    struct mdx_span value = own ? own->value
                            : mdx_kvs_find(&call->client->space->kvs, key, &record)
                                ? record.card
                                : parents_value(job_of(call), key);
    if (value.data && !is_mapping)
        reply_with_value(call, value);
    else
        get_job_attribute(call);
}

static void abort_job(const struct mdx_pmi_call *call)
{
    int code;
    if (!mdx_parse_int(field(call, "exitcode"), INT_MIN, INT_MAX, &code))
        code = 1;
    struct mdx_span message = field(call, "message");
    mdx_rank_abort(mdx_hub_core(hub_of(call)), rank_of(call), code,
                   message.data ? message : field(call, "msg"));
}

/* `value_name` is NULL for a request with no value. */
static void send_request(const struct mdx_pmi_call *call, enum mdx_request_kind kind,
                         const char *value_name)
{
    const char *key_name = !mdx_request_is_name(kind) ? "key" : is_pmi2(call) ? "name" : "service";
    struct mdx_request request = {kind,
                                  {job_of(call)->world->id, .door = MDX_DOOR_PMI},
                                  .process = rank_of(call),
                                  .key = field(call, key_name),
                                  .echo = call->thread};
    modex_status_t status = value_name ? check_whole(call, value_name) : MODEX_OK;
    if (value_name)
        request.value = field(call, value_name);
    if (status == MODEX_OK)
        mdx_request_ask(mdx_hub_core(hub_of(call)),
                        (struct mdx_waiter){.client = call->client->connection}, &request);
    else
        mdx_pmi_refuse(call, "%s", mdx_error());
}

static void put_node_attribute(const struct mdx_pmi_call *call)
{
    send_request(call, MDX_NOTE_POST, "value");
}

static void get_node_attribute(const struct mdx_pmi_call *call)
{
    const struct mdx_layout *layout = &job_of(call)->world->layout;
    struct mdx_buffer known = {0};
    if (mdx_pmi_node_attribute(&known, field(call, "key"), layout->local_ranks, layout->local_size))
        reply_with_attribute(call, true, &known);
    else
        send_request(call, mdx_is(field(call, "wait"), "TRUE") ? MDX_NOTE_AWAIT : MDX_NOTE_READ,
                     NULL);
}

static void publish(const struct mdx_pmi_call *call)
{
    send_request(call, MDX_NAME_PUBLISH, "port");
}

static void look_up(const struct mdx_pmi_call *call)
{
    send_request(call, MDX_NAME_LOOKUP, NULL);
}

static void unpublish(const struct mdx_pmi_call *call)
{
    send_request(call, MDX_NAME_UNPUBLISH, NULL);
}

/* Hydra's clients read `port`, and Slurm's read `value`. */
static void reply_with_port(const struct mdx_pmi_call *call, struct mdx_span port)
{
    if (!mdx_pmi_can_carry(call->client->dialect, port) ||
        (!is_pmi2(call) && mdx_contains(port, ' '))) {
        mdx_pmi_refuse(call, "this protocol cannot carry the value");
        return;
    }
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    if (is_pmi2(call)) {
        mdx_pmi_add_text(&reply, "found", "TRUE");
        mdx_pmi_add(&reply, "value", port);
    }
    mdx_pmi_add(&reply, "port", port);
    mdx_pmi_send_reply(call, &reply);
}

static void reply_with_job(const struct mdx_pmi_call *call, struct mdx_span answer)
{
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    mdx_advance(&answer, sizeof(uint32_t));
    if (is_pmi2(call))
        mdx_pmi_add(&reply, "jobid", answer);
    mdx_pmi_send_reply(call, &reply);
}

void mdx_pmi_answer(struct mdx_connection *connection, uint32_t ticket,
                    const struct mdx_request *request, modex_status_t status, struct mdx_span value)
{
    static const char *const replies[][2] = {
        [MDX_NOTE_POST] = {"error", "info-putnodeattr-response"},
        [MDX_NOTE_READ] = {"error", "info-getnodeattr-response"},
        [MDX_NOTE_AWAIT] = {"error", "info-getnodeattr-response"},
        [MDX_NAME_PUBLISH] = {"publish_result", "name-publish-response"},
        [MDX_NAME_LOOKUP] = {"lookup_result", "name-lookup-response"},
        [MDX_NAME_UNPUBLISH] = {"unpublish_result", "name-unpublish-response"},
        [MDX_NAME_AWAIT] = {"response_to_init", "error"},
        [MDX_SPAWN] = {"spawn_result", "spawn-response"},
    };
    struct mdx_pmi_call call = {connection->state, .thread = request->echo};
    call.reply = replies[request->kind][is_pmi2(&call)];
    if (request->kind == MDX_NAME_AWAIT) {
        mdx_value_limit_take(&call.client->door->value_max, status, value);
        reply_with_version(&call, false, ticket);
        return;
    }
    bool reads_note = request->kind == MDX_NOTE_READ || request->kind == MDX_NOTE_AWAIT;
    struct mdx_fault why = mdx_fault(status, false, "%.*s", MDX_SPAN_ARGS(value));
    mdx_door_explain(connection->hub, request, status, mdx_text(why.text));
    if (reads_note && (status == MODEX_OK || status == MODEX_NOT_FOUND))
        reply_with_value(&call, status == MODEX_OK ? value : mdx_span(NULL, 0));
    else if (request->kind == MDX_NAME_LOOKUP && status == MODEX_OK)
        reply_with_port(&call, value);
    else if (request->kind == MDX_SPAWN && status == MODEX_OK)
        reply_with_job(&call, value);
    else if (status == MODEX_OK)
        mdx_pmi_confirm(&call);
    else
        mdx_pmi_refuse(&call, "%s", why.text);
}

const struct mdx_pmi_command mdx_pmi1_commands[] = {
    {"get", "get_result", get},
    {"put", "put_result", put},
    {"barrier_in", "barrier_out", mdx_pmi_barrier},
    {"init", "response_to_init", init},
    {"get_maxes", "maxes", get_maxes},
    {"get_appnum", "appnum", get_appnum},
    {"get_my_kvsname", "my_kvsname", get_job_name},
    {"get_universe_size", "universe_size", get_universe_size},
    {"publish_name", "publish_result", publish},
    {"lookup_name", "lookup_result", look_up},
    {"unpublish_name", "unpublish_result", unpublish},
    {"finalize", "finalize_ack", finalize},
    {"abort", "", abort_job},
    {0},
};

const struct mdx_pmi_command mdx_pmi2_commands[] = {
    {"kvs-get", "kvs-get-response", get},
    {"kvs-put", "kvs-put-response", put},
    {"kvs-fence", "kvs-fence-response", mdx_pmi_barrier},
    {"fullinit", "fullinit-response", full_init},
    {"job-getid", "job-getid-response", get_job_name},
    {"info-getjobattr", "info-getjobattr-response", get_job_attribute},
    {"info-putnodeattr", "info-putnodeattr-response", put_node_attribute},
    {"info-getnodeattr", "info-getnodeattr-response", get_node_attribute},
    {"name-publish", "name-publish-response", publish},
    {"name-lookup", "name-lookup-response", look_up},
    {"name-unpublish", "name-unpublish-response", unpublish},
    {"spawn", "spawn-response", mdx_pmi_spawn},
    {"ring", "ring-response", mdx_pmi_ring},
    {"finalize", "finalize-response", finalize},
    {"abort", "", abort_job},
    {0},
};
