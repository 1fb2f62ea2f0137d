/* The requests of PMI that are rounds: barriers, over the job or a group, and Slurm's ring. */
#include "door/pmi_client.h"

#include "hub/assembly.h"
#include "hub/progress.h"
#include "hub/refusal.h"

#include <limits.h>
#include <stdlib.h>

/* A waiter's ticket says what it waits for. A group barrier's is its tag with the top bit set. */
enum { PLAIN_BARRIER, RING };
#define TAGGED (UINT32_C(1) << 31)

static int compare_ints(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static modex_status_t list_members(const struct mdx_job *job, struct mdx_span ranks,
                                   struct mdx_buffer *members)
{
    bool world = mdx_is(ranks, "WORLD");
    bool host = mdx_is(ranks, "NODE");
    for (int i = 0; (world || host) && i < (world ? job->size : job->local_size); i++)
        mdx_write32(members, (uint32_t)(world ? job->first + i : job->ranks[i].process));
    for (int rank; !world && !host && ranks.size > 0;) {
        if (!mdx_parse_int(mdx_read_token(&ranks, ','), 0, job->size - 1, &rank))
            return mdx_fail(MODEX_INVALID, "a group is WORLD, NODE or a list of the job's ranks");
        mdx_write32(members, (uint32_t)(job->first + rank));
    }
    if (members->size > 0)
        qsort(members->data, members->size / sizeof(int), sizeof(int), compare_ints);
    return mdx_buffer_status(members);
}

/* `text` is the members, and after a colon the tag. */
static modex_status_t find_group(const struct mdx_pmi_client *client, struct mdx_span text,
                                 struct mdx_group **group, uint32_t *ticket)
{
    struct mdx_span ranks = mdx_read_token(&text, ':');
    int tag = 0;
    if (text.size > 0 && !mdx_parse_int(text, 0, INT_MAX, &tag))
        return mdx_fail(MODEX_INVALID, "a group's tag is a number");
    *ticket = TAGGED | (uint32_t)tag;
    if (mdx_is(ranks, "WORLD") && tag == 0)
        return MODEX_OK;
    struct mdx_buffer members = {0};
    struct mdx_buffer name = {0};
    mdx_printf(&name, "PMI %d", tag);
    modex_status_t status =
        name.failed ? mdx_no_memory() : list_members(client->space->job, ranks, &members);
    if (status == MODEX_OK)
        status = mdx_door_find_group(client->connection->hub, mdx_buffer_span(&members),
                                     mdx_buffer_span(&name), group);
    mdx_buffer_free(&members);
    mdx_buffer_free(&name);
    if (status == MODEX_OK && mdx_group_local_index(*group, client->connection->rank) < 0)
        return mdx_fail(MODEX_INVALID, "the rank is not in the group");
    return status;
}

static uint32_t member_of(const struct mdx_group *group, const struct mdx_pmi_client *client)
{
    return (uint32_t)mdx_layout_local_rank(&group->layout,
                                           mdx_group_local_index(group, client->connection->rank));
}

/* Uses the records up. */
static modex_status_t arrive(const struct mdx_pmi_call *call, struct mdx_group *group,
                             uint32_t ticket, struct mdx_records *records)
{
    struct mdx_pmi_client *client = call->client;
    struct mdx_connection *connection = client->connection;
    mdx_hub_enter_door(connection->hub, connection->rank, MDX_DOOR_PMI);
    modex_status_t status = mdx_buffer_status(&records->bytes);
    struct mdx_arrival arrival = {
        connection->rank,
        {.kind = ticket == RING ? MDX_ALLGATHER : MDX_FENCE, .door = MDX_DOOR_PMI},
        mdx_buffer_span(&records->bytes),
        .waiter = {connection, ticket},
        .goes_on = ticket != RING};
    /* The round may fail at once, and a refused call must leave an open round its thread. */
    struct mdx_buffer earlier = client->fence_thread;
    client->fence_thread = (struct mdx_buffer){0};
    mdx_write(&client->fence_thread, call->thread);
    if (status == MODEX_OK)
        status = mdx_round_arrive(mdx_hub_core(connection->hub), group, &arrival);
    mdx_records_clear(records);
    mdx_buffer_free(status == MODEX_OK ? &earlier : &client->fence_thread);
    if (status != MODEX_OK)
        client->fence_thread = earlier;
    return status;
}

/* A put goes into each barrier until one over the whole job has taken it. */
void mdx_pmi_barrier(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_client *client = call->client;
    struct mdx_span text = mdx_pmi_field(&call->message, "group");
    struct mdx_group *group = client->space->job->world;
    struct mdx_records records = {0};
    uint32_t ticket = PLAIN_BARRIER;
    modex_status_t status = text.data ? find_group(client, text, &group, &ticket) : MODEX_OK;
    if (status == MODEX_OK) {
        mdx_records_add_all(&records, member_of(group, client), &client->puts.cards);
        status = arrive(call, group, ticket, &records);
    }
    if (status != MODEX_OK)
        mdx_pmi_refuse(call, "%s", mdx_error());
    else if (group == client->space->job->world)
        mdx_puts_clear(&client->puts);
}

/* A rank's card is its value for the left, a semicolon, and its value for the right. */
void mdx_pmi_ring(const struct mdx_pmi_call *call)
{
    struct mdx_group *world = call->client->space->job->world;
    struct mdx_span left = mdx_pmi_field(&call->message, "ring-left");
    struct mdx_span right = mdx_pmi_field(&call->message, "ring-right");
    if (!left.data || !right.data || !mdx_is(mdx_pmi_field(&call->message, "ring-count"), "1")) {
        mdx_pmi_refuse(call, "a ring takes ring-count=1, ring-left and "
                             "ring-right");
        return;
    }
    struct mdx_buffer card = {0};
    struct mdx_records records = {0};
    mdx_printf(&card, "%.*s;%.*s", MDX_SPAN_ARGS(left), MDX_SPAN_ARGS(right));
    mdx_records_add(&records, &(struct mdx_record){.rank = member_of(world, call->client),
                                                   .card = mdx_buffer_span(&card)});
    records.bytes.failed |= card.failed;
    mdx_buffer_free(&card);
    modex_status_t status = arrive(call, world, RING, &records);
    if (status != MODEX_OK)
        mdx_pmi_refuse(call, "%s", mdx_error());
}

static modex_status_t close_ring(const struct mdx_pmi_call *call, int fd)
{
    const struct mdx_job *job = call->client->space->job;
    uint32_t size = (uint32_t)job->size;
    uint32_t rank = (uint32_t)(call->client->connection->rank - job->first);
    struct mdx_mapping mapping = {0};
    struct mdx_table table = {0};
    modex_status_t status = mdx_table_map(fd, &mapping, &table);
    if (status == MODEX_OK) {
        struct mdx_span left = mdx_table_card(&table, (rank + size - 1) % size, 0);
        struct mdx_span right = mdx_table_card(&table, (rank + 1) % size, 0);
        struct mdx_pmi_writer reply = mdx_pmi_accept(call);
        mdx_read_token(&left, ';');
        mdx_pmi_add_number(&reply, "ring-count", rank);
        mdx_pmi_add(&reply, "ring-left", left);
        mdx_pmi_add(&reply, "ring-right", mdx_read_token(&right, ';'));
        mdx_pmi_send_reply(call, &reply);
    }
    mdx_unmap(&mapping);
    return status;
}

void mdx_pmi_unmap_table(void *mapping)
{
    mdx_unmap(mapping);
    free(mapping);
}

static modex_status_t store_table(struct mdx_pmi_space *space, int fd)
{
    struct mdx_table table;
    struct mdx_mapping *mapping = calloc(1, sizeof *mapping);
    if (!mapping)
        return mdx_no_memory();
    modex_status_t status = mdx_table_map(fd, mapping, &table);
    if (status == MODEX_OK)
        return mdx_kvs_add(&space->kvs, table.records, mapping);
    mdx_pmi_unmap_table(mapping);
    return status;
}

static struct mdx_pmi_call waiting_call(struct mdx_pmi_client *client, uint32_t ticket)
{
    return (struct mdx_pmi_call){client,
                                 .reply = ticket == RING                ? "ring-response"
                                          : client->dialect == MDX_PMI2 ? "kvs-fence-response"
                                                                        : "barrier_out",
                                 .thread = mdx_buffer_span(&client->fence_thread)};
}

/* A barrier goes on without the lost ranks, but a ring would have a gap. */
void mdx_pmi_fail_round(struct mdx_connection *connection, uint32_t ticket, const char *why)
{
    struct mdx_pmi_call call = waiting_call(connection->state, ticket);
    mdx_pmi_refuse(&call, "%s", why);
}

void mdx_pmi_deliver(struct mdx_connection *connection, struct mdx_delivery delivery)
{
    struct mdx_pmi_client *client = connection->state;
    struct mdx_pmi_space *space = client->space;
    struct mdx_pmi_call call = waiting_call(client, delivery.ticket);
    modex_status_t status = MODEX_OK;
    if (delivery.ticket == RING)
        status = close_ring(&call, delivery.table);
    else if (delivery.table >= 0 && space->stored_round != delivery.number)
        status = store_table(space, delivery.table);
    space->stored_round = delivery.number;
    if (status != MODEX_OK)
        mdx_hub_fail(connection->hub, status, mdx_error());
    if (delivery.ticket == RING || mdx_hub_fault(connection->hub)->status != MODEX_OK)
        return;
    struct mdx_pmi_writer reply = mdx_pmi_accept(&call);
    if (delivery.ticket & TAGGED)
        mdx_pmi_add_number(&reply, "tag", delivery.ticket & ~TAGGED);
    mdx_pmi_send_reply(&call, &reply);
}
