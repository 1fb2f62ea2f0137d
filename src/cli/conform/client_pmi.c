#include "cli/conform/client_pmi.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/socket.h"
#include "format/mapping.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* PMI-2 has no message for its limits; these are the sizes of its clients' buffers. */
enum { PMI2_KEY_ROOM = 64, PMI2_VALUE_ROOM = 1024 };

/* The watchdog keeps the time. */
static struct mdx_wait forever = {.deadline = MDX_NEVER, .interrupter = -1};

void mdx_probe_send(struct mdx_probe *probe, size_t size)
{
    struct mdx_pmi_channel *channel = &probe->channel;
    mdx_probe_await(probe, "the launcher to read a request");
    mdx_probe_require(probe,
                      mdx_send(channel->fd, mdx_span(channel->out.data, size), mdx_span(NULL, 0),
                               &forever, "the launcher"),
                      mdx_error());
    mdx_buffer_consume(&channel->out, size);
}

static void send_request(struct mdx_probe *probe, struct mdx_pmi_writer *request)
{
    mdx_probe_require(probe, mdx_pmi_end(request), mdx_error());
    mdx_probe_send(probe, probe->channel.out.size);
}

static struct mdx_pmi_message receive(struct mdx_probe *probe, const char *reply_name)
{
    struct mdx_pmi_message reply;
    mdx_probe_await(probe, reply_name);
    mdx_probe_require(probe, mdx_pmi_receive(&probe->channel, reply_name, &reply, &forever),
                      mdx_error());
    return reply;
}

struct mdx_pmi_message mdx_probe_call(struct mdx_probe *probe, struct mdx_pmi_writer *request,
                                      const char *reply_name)
{
    send_request(probe, request);
    return receive(probe, reply_name);
}

static struct mdx_pmi_message granted(struct mdx_probe *probe, struct mdx_pmi_message reply)
{
    if (!mdx_pmi_succeeded(&reply))
        mdx_probe_conclude(probe, MDX_BROKEN, "a request is refused: \"%s\"",
                           mdx_escape(reply.fields).text);
    return reply;
}

static struct mdx_pmi_message ask(struct mdx_probe *probe, const char *command,
                                  const char *reply_name)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, command);
    return granted(probe, mdx_probe_call(probe, &request, reply_name));
}

static int number_in(struct mdx_probe *probe, struct mdx_pmi_message reply, const char *name)
{
    int number;
    if (!mdx_parse_int(mdx_pmi_field(&reply, name), -1, INT_MAX, &number))
        mdx_probe_conclude(probe, MDX_BROKEN, "\"%s\" has no number in %s",
                           mdx_escape(reply.fields).text, name);
    return number;
}

static void learn_store(struct mdx_probe *probe, struct mdx_pmi_message reply, const char *name)
{
    mdx_write(&probe->store, mdx_pmi_field(&reply, name));
    if (probe->store.size == 0)
        mdx_probe_conclude(probe, MDX_BROKEN, "\"%s\" has no %s", mdx_escape(reply.fields).text,
                           name);
}

static void introduce(struct mdx_probe *probe)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, "initack");
    mdx_pmi_add_number(&request, "pmiid", mdx_variable_number("PMI_ID"));
    granted(probe, mdx_probe_call(probe, &request, "initack"));
    probe->size = number_in(probe, receive(probe, "set"), "size");
    probe->rank = number_in(probe, receive(probe, "set"), "rank");
    number_in(probe, receive(probe, "set"), "debug");
}

static void agree(struct mdx_probe *probe, int major, int minor)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, "init");
    mdx_pmi_add_number(&request, "pmi_version", major);
    mdx_pmi_add_number(&request, "pmi_subversion", minor);
    struct mdx_pmi_message reply = mdx_probe_call(probe, &request, "response_to_init");
    if (!mdx_pmi_succeeded(&reply) || number_in(probe, reply, "pmi_version") != major)
        mdx_probe_conclude(probe, MDX_SKIP, "not offered: the answer to init is \"%s\"",
                           mdx_escape(reply.fields).text);
    number_in(probe, reply, "rc"); /* MPICH 4 and Intel MPI abort without it */
    snprintf(probe->version.text, sizeof probe->version.text, "PMI %d.%d on %s", major,
             number_in(probe, reply, "pmi_subversion"),
             probe->channel.inherited ? "PMI_FD" : "PMI_PORT");
    mdx_probe_tell(probe, MDX_AGREED, 0, "");
}

static void open_pmi1(struct mdx_probe *probe)
{
    if (!probe->channel.inherited)
        introduce(probe);
    agree(probe, 1, 1);
    struct mdx_pmi_message maxes = ask(probe, "get_maxes", "maxes");
    probe->name_room = number_in(probe, maxes, "kvsname_max");
    probe->key_room = number_in(probe, maxes, "keylen_max");
    probe->value_room = number_in(probe, maxes, "vallen_max");
    number_in(probe, ask(probe, "get_appnum", "appnum"), "appnum");
    learn_store(probe, ask(probe, "get_my_kvsname", "my_kvsname"), "kvsname");
    number_in(probe, ask(probe, "get_universe_size", "universe_size"), "size");
}

static void open_pmi2(struct mdx_probe *probe)
{
    agree(probe, 2, 0);
    probe->channel.pmi2 = true;
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, "fullinit");
    if (mdx_variable("PMI_JOBID"))
        mdx_pmi_add_prose(&request, "pmijobid", mdx_text(mdx_variable("PMI_JOBID")));
    mdx_pmi_add_number(&request, "pmirank",
                       probe->channel.inherited ? probe->rank : mdx_variable_number("PMI_ID"));
    mdx_pmi_add_text(&request, "threaded", "FALSE");
    struct mdx_pmi_message reply =
        granted(probe, mdx_probe_call(probe, &request, "fullinit-response"));
    probe->rank = number_in(probe, reply, "rank");
    probe->size = number_in(probe, reply, "size");
    probe->key_room = PMI2_KEY_ROOM;
    probe->value_room = PMI2_VALUE_ROOM;
    learn_store(probe, ask(probe, "job-getid", "job-getid-response"), "jobid");
}

static void pmi_open(struct mdx_probe *probe)
{
    if (!mdx_pmi_detect()) {
        bool promised = mdx_variable("PMI_FD");
        mdx_probe_conclude(probe, promised ? MDX_FAIL : MDX_SKIP, "%s%s",
                           promised ? "" : "not offered: ", mdx_error());
    }
    probe->rank = mdx_variable_number("PMI_RANK");
    probe->size = mdx_variable_number("PMI_SIZE");
    mdx_probe_await(probe, "a connection to PMI_PORT");
    mdx_probe_require(probe, mdx_pmi_connect(&probe->channel, &forever), mdx_error());
    if (probe->protocol == MDX_PROTOCOL_PMI2)
        open_pmi2(probe);
    else
        open_pmi1(probe);
}

void mdx_probe_queue_put(struct mdx_probe *probe, const char *key, struct mdx_span value)
{
    bool pmi2 = probe->channel.pmi2;
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, pmi2 ? "kvs-put" : "put");
    if (!pmi2)
        mdx_pmi_add(&request, "kvsname", mdx_buffer_span(&probe->store));
    mdx_pmi_add_text(&request, "key", key);
    mdx_pmi_add(&request, "value", value);
    mdx_probe_require(probe, mdx_pmi_end(&request), mdx_error());
}

bool mdx_probe_put_accepted(struct mdx_probe *probe)
{
    struct mdx_pmi_message reply =
        receive(probe, probe->channel.pmi2 ? "kvs-put-response" : "put_result");
    return mdx_pmi_succeeded(&reply);
}

static bool pmi_put(struct mdx_probe *probe, const char *key, struct mdx_span value)
{
    mdx_probe_queue_put(probe, key, value);
    mdx_probe_send(probe, probe->channel.out.size);
    return mdx_probe_put_accepted(probe);
}

static void pmi_fence(struct mdx_probe *probe, bool collect)
{
    (void)collect;
    if (probe->channel.pmi2)
        ask(probe, "kvs-fence", "kvs-fence-response");
    else
        ask(probe, "barrier_in", "barrier_out");
}

/* To see whether spaces survive, a PMI-1 value must run up to the next field that we know. */
static struct mdx_span whole_value(struct mdx_pmi_message reply)
{
    static const char *const followers[] = {" rc=", " msg=", " found="};
    if (reply.dialect == MDX_PMI2)
        return mdx_pmi_field(&reply, "value");
    reply.dialect = MDX_PMI1_REQUEST;
    struct mdx_span value = mdx_pmi_field(&reply, "value");
    for (size_t i = 0; i < MDX_COUNT(followers) && value.size > 0; i++) {
        const uint8_t *end = memmem(value.data, value.size, followers[i], strlen(followers[i]));
        if (end)
            value.size = (size_t)(end - value.data);
    }
    return value;
}

bool mdx_probe_take_value(struct mdx_probe *probe, const struct mdx_pmi_message *reply)
{
    if (!mdx_pmi_succeeded(reply) || mdx_is(mdx_pmi_field(reply, "found"), "FALSE"))
        return false;
    mdx_write(&probe->received, whole_value(*reply));
    return true;
}

static bool pmi_get(struct mdx_probe *probe, int owner, const char *key, bool expected)
{
    (void)owner, (void)expected;
    bool pmi2 = probe->channel.pmi2;
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, pmi2 ? "kvs-get" : "get");
    mdx_pmi_add(&request, pmi2 ? "jobid" : "kvsname", mdx_buffer_span(&probe->store));
    if (pmi2)
        mdx_pmi_add_number(&request, "srcid", -1);
    mdx_pmi_add_text(&request, "key", key);
    struct mdx_pmi_message reply =
        mdx_probe_call(probe, &request, pmi2 ? "kvs-get-response" : "get_result");
    return mdx_probe_take_value(probe, &reply);
}

static bool get_mapping(struct mdx_probe *probe)
{
    static const char key[] = "PMI_process_mapping";
    mdx_buffer_clear(&probe->received);
    if (!probe->channel.pmi2)
        return pmi_get(probe, 0, key, true);
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, "info-getjobattr");
    mdx_pmi_add_text(&request, "key", key);
    struct mdx_pmi_message reply = mdx_probe_call(probe, &request, "info-getjobattr-response");
    return mdx_probe_take_value(probe, &reply);
}

/* Whether a valid mapping is nothing but triples, with a place for each of `size` ranks. */
static bool is_plain(struct mdx_span text, int size)
{
    uint64_t covered = 0;
    uint64_t first;
    uint64_t hosts;
    uint64_t each;
    mdx_skip(&text, "(vector");
    while (mdx_skip(&text, ",(") && mdx_read_decimal(&text, INT_MAX, &first) &&
           mdx_skip(&text, ",") && mdx_read_decimal(&text, INT_MAX, &hosts) &&
           mdx_skip(&text, ",") && mdx_read_decimal(&text, INT_MAX, &each) && mdx_skip(&text, ")"))
        covered += hosts * each;
    return mdx_is(text, ")") && covered >= (uint64_t)size;
}

static bool pmi_local_peers(struct mdx_probe *probe, bool *is_local, struct mdx_phrase *reason)
{
    if (!get_mapping(probe))
        return false;
    struct mdx_span text = mdx_buffer_span(&probe->received);
    int *host_of = calloc((size_t)probe->size, sizeof *host_of);
    if (!host_of)
        mdx_probe_conclude(probe, MDX_BROKEN, "the probe is out of memory");
    if (!mdx_mapping_read(text, host_of, (size_t)probe->size))
        mdx_probe_conclude(probe, MDX_FAIL, "\"%s\" is no mapping", mdx_escape(text).text);
    for (int rank = 0; rank < probe->size; rank++)
        is_local[rank] = host_of[rank] == host_of[probe->rank];
    free(host_of);
    if (text.size > MDX_MAPPING_MAX)
        snprintf(reason->text, sizeof reason->text, "has %zu characters; MPICH 4 takes %d",
                 text.size, MDX_MAPPING_MAX);
    else if (!is_plain(text, probe->size))
        snprintf(reason->text, sizeof reason->text, "not plain triples that cover every rank");
    return true;
}

static void pmi_abort(struct mdx_probe *probe, int code)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, "abort");
    if (probe->channel.pmi2) {
        mdx_pmi_add_text(&request, "isworld", "TRUE");
        mdx_pmi_add_text(&request, "msg", "modex conform checks abort");
    } else {
        mdx_pmi_add_number(&request, "exitcode", code);
    }
    send_request(probe, &request);
}

static void pmi_close(struct mdx_probe *probe)
{
    ask(probe, "finalize", probe->channel.pmi2 ? "finalize-response" : "finalize_ack");
}

const struct mdx_probe_client mdx_probe_pmi = {
    .open = pmi_open,
    .put = pmi_put,
    .fence = pmi_fence,
    .get = pmi_get,
    .local_peers = pmi_local_peers,
    .abort = pmi_abort,
    .close = pmi_close,
};
