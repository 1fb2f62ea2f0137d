/* The spawn of PMI-1 and PMI-2, as a request of format/spawn.h. Both list the same things in the
 * same order, under other names. */
#include "door/pmi_client.h"

#include "format/spawn.h"
#include "hub/progress.h"
#include "hub/refusal.h"

enum field { COMMAND, SIZE, ARGUMENT, PAIR, INFO_KEY, INFO_VALUE, COUNT, UNKNOWN };

/* Without the number at the end of a name. */
static const struct {
    const char *name;
    enum field field;
} fields[] = {
    {"execname", COMMAND},     {"subcmd", COMMAND},     {"nprocs", SIZE},
    {"maxprocs", SIZE},        {"arg", ARGUMENT},       {"argv", ARGUMENT},
    {"preput_key_", PAIR},     {"ppkey", PAIR},         {"preput_val_", PAIR},
    {"ppval", PAIR},           {"info_key_", INFO_KEY}, {"infokey", INFO_KEY},
    {"info_val_", INFO_VALUE}, {"infoval", INFO_VALUE}, {"totspawns", COUNT},
    {"spawnssofar", COUNT},    {"argcnt", COUNT},       {"argc", COUNT},
    {"preput_num", COUNT},     {"preputcount", COUNT},  {"info_num", COUNT},
    {"infokeycount", COUNT},   {"ncmds", COUNT},        {"cmd", COUNT},
    {"thrid", COUNT},
};

struct reading {
    struct mdx_buffer programs, pairs, arguments;
    struct mdx_spawn_program program;
    struct mdx_span command, info_key;
    bool has_pairs; /* older clients repeat them for each program */
};

static enum field field_called(struct mdx_span name)
{
    while (name.size > 0 && name.data[name.size - 1] >= '0' && name.data[name.size - 1] <= '9')
        name.size--;
    for (size_t i = 0; i < MDX_COUNT(fields); i++)
        if (mdx_is(name, fields[i].name))
            return fields[i].field;
    return UNKNOWN;
}

static void end_program(struct reading *r)
{
    struct mdx_buffer words = {0};
    mdx_write_string(&words, r->command);
    mdx_write(&words, mdx_buffer_span(&r->arguments));
    r->program.words = mdx_buffer_span(&words);
    mdx_spawn_add_program(&r->programs, &r->program);
    r->programs.failed |= words.failed || r->arguments.failed;
    mdx_buffer_free(&words);
    mdx_buffer_free(&r->arguments);
    *r = (struct reading){r->programs, r->pairs, .has_pairs = r->pairs.size > 0};
}

/* A stray field is the rest of a value that held the protocol's separator. */
static modex_status_t take_field(struct reading *r, struct mdx_span name, struct mdx_span value)
{
    enum field field = value.data && !mdx_contains(value, '\0') ? field_called(name) : UNKNOWN;
    int size = 0;
    if (field == UNKNOWN)
        return mdx_fail(MODEX_INVALID,
                        "the request has a stray \"%.60s\"; no argument can hold a newline in "
                        "PMI-1, or a semicolon in PMI-2",
                        mdx_escape(name).text);
    if (field == SIZE && !mdx_parse_int(value, 0, MDX_RANKS_MAX, &size))
        return mdx_fail(MODEX_INVALID, "\"%.60s\" is no number of processes",
                        mdx_escape(value).text);
    if (field == SIZE)
        r->program.size = (uint32_t)size;
    else if (field == COMMAND)
        r->command = value;
    else if (field == ARGUMENT)
        mdx_write_string(&r->arguments, value);
    else if (field == PAIR && !r->has_pairs)
        mdx_write_string(&r->pairs, value);
    else if (field == INFO_KEY)
        r->info_key = value;
    return field == INFO_VALUE ? mdx_spawn_take_info(&r->program, r->info_key, value) : MODEX_OK;
}

static modex_status_t read_lines(struct reading *r, struct mdx_span lines)
{
    modex_status_t status = MODEX_OK;
    for (struct mdx_span line, name; status == MODEX_OK && mdx_read_until(&lines, '\n', &line);)
        if (mdx_is(line, "endcmd"))
            end_program(r);
        else if (!mdx_read_until(&line, '=', &name))
            status = take_field(r, line, mdx_span(NULL, 0));
        else if (!mdx_is(name, "mcmd"))
            status = take_field(r, name, line);
    return status;
}

static modex_status_t read_message(struct reading *r, struct mdx_pmi_message message)
{
    modex_status_t status = MODEX_OK;
    struct mdx_span name;
    struct mdx_span value;
    while (status == MODEX_OK && mdx_pmi_next_field(&message, &name, &value)) {
        if (mdx_is(name, "subcmd") && r->command.data)
            end_program(r);
        status = take_field(r, name, value);
    }
    end_program(r);
    return status;
}

static void refuse(const struct mdx_pmi_call *call, const struct mdx_request *request,
                   struct mdx_fault why)
{
    mdx_door_explain(call->client->connection->hub, request, why.status, mdx_text(why.text));
    mdx_pmi_refuse(call, "%s", why.text);
}

void mdx_pmi_spawn(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_client *client = call->client;
    struct mdx_connection *connection = client->connection;
    struct reading r = {0};
    struct mdx_buffer body = {0};
    modex_status_t status =
        client->dialect == MDX_PMI2 ? read_message(&r, call->message)
        : client->spawn.size > MODEX_CARD_MAX
            ? mdx_fail(MODEX_TOO_BIG, "a request has at most %d bytes", MODEX_CARD_MAX)
            : read_lines(&r, mdx_buffer_span(&client->spawn));
    mdx_spawn_begin(&body, false, mdx_buffer_span(&r.pairs));
    mdx_write(&body, mdx_buffer_span(&r.programs));
    if (body.failed || r.pairs.failed || r.programs.failed || client->spawn.failed)
        status = mdx_no_memory();
    struct mdx_request request = {MDX_SPAWN,
                                  {.door = MDX_DOOR_PMI},
                                  .process = connection->rank,
                                  .key = mdx_text("spawn"),
                                  .value = mdx_buffer_span(&body),
                                  .echo = call->thread};
    if (status == MODEX_OK)
        mdx_request_ask(mdx_hub_core(connection->hub), (struct mdx_waiter){.client = connection},
                        &request);
    else
        refuse(call, &request, mdx_fault(status, false, "%s", mdx_error()));
    mdx_buffer_free(&body);
    mdx_buffer_free(&r.programs);
    mdx_buffer_free(&r.pairs);
    mdx_buffer_free(&r.arguments);
    mdx_buffer_free(&client->spawn);
}

/* A block of lines for each program, with one reply after the last block. */
void mdx_pmi_take_spawn_line(struct mdx_pmi_call *call)
{
    struct mdx_pmi_client *client = call->client;
    struct mdx_span line = call->message.fields;
    int number;
    call->reply = "spawn_result";
    if (client->spawn.size <= MODEX_CARD_MAX) {
        mdx_write(&client->spawn, line);
        mdx_write(&client->spawn, mdx_text("\n"));
    }
    if (!client->in_spawn)
        client->spawn_blocks = client->spawn_block = 0;
    client->in_spawn = !mdx_is(line, "endcmd");
    if (mdx_skip(&line, "totspawns=") && mdx_parse_int(line, 1, MDX_RANKS_MAX, &number))
        client->spawn_blocks = number;
    else if (mdx_skip(&line, "spawnssofar=") && mdx_parse_int(line, 1, MDX_RANKS_MAX, &number))
        client->spawn_block = number;
    if (!client->in_spawn && client->spawn_block >= client->spawn_blocks)
        mdx_pmi_spawn(call);
}
