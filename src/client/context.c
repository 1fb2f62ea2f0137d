#include "client/context.h"

#include "base/descriptor.h"
#include "base/limits.h"
#include "bootstrap/backends.h"
#include "client/join.h"
#include "hub/assembly.h"
#include "launcher/detection.h"
#include "launcher/gather.h"
#include "launcher/loaded_mpi.h"

#include <sched.h>
#include <stdio.h>

/* Well within what a socket takes without a reader, which is 208 KiB by default. */
enum { UNREAD_BYTES_MAX = 16384 };
enum { LATE_NOTICE_FACTOR = 10 };

bool mdx_context_is_for_good(const struct mdx_context *context)
{
    const struct mdx_bootstrap *bootstrap = &context->client.bootstrap;
    return bootstrap->ops != &mdx_bootstrap_callback &&
           (bootstrap->uplink.state || bootstrap->uplink.released || bootstrap->state);
}

static bool is_alone(const struct mdx_context *context)
{
    return context->client.channel.fd < 0;
}

bool mdx_context_only_waits(const struct mdx_context *context)
{
    return !is_alone(context) && !mdx_client_needs_barriers(&context->client);
}

/* An MPI that has yet to start would use the launcher's connection at the same time as our thread.
 */
bool mdx_context_can_overlap(const struct mdx_context *context)
{
    const struct mdx_client *client = &context->client;
    if (is_alone(context) || client->bootstrap.ops == &mdx_bootstrap_callback)
        return false;
    if (context->sole_client)
        return true;
    struct mdx_mpi mpi = mdx_find_mpi();
    return mpi.family == MDX_NO_MPI || mpi.initialized;
}

modex_status_t mdx_context_check(const struct mdx_context *context)
{
    modex_status_t failure = context->top->failure;
    return failure == MODEX_OK ? MODEX_OK : mdx_fail(failure, "%s", context->top->failure_text);
}

modex_status_t mdx_context_break(struct mdx_context *context, modex_status_t status,
                                 const char *cause)
{
    struct mdx_context *top = context->top;
    if (status == MODEX_OK)
        return status;
    if (!atomic_exchange(&top->failing, true)) {
        snprintf(top->failure_text, sizeof top->failure_text, "%s", cause);
        top->failure = status;
    }
    while (top->failure == MODEX_OK) /* another thread is writing its own */
        sched_yield();
    return status;
}

modex_status_t mdx_context_claim(struct mdx_context *context)
{
    if (atomic_exchange(&context->busy, true))
        return mdx_fail(MODEX_BAD_STATE, "this %s has a round open; end it first",
                        context == context->top ? "process" : "subset");
    modex_status_t status = mdx_context_check(context);
    if (status != MODEX_OK)
        mdx_context_release(context);
    return status;
}

void mdx_context_release(struct mdx_context *context)
{
    context->busy = false;
}

/* A rank that would print the notice may be missing itself, and its whole host with it. So ranks 0
 * and 1 both print it, and a few all over the job do much later. 0 means never. */
static uint32_t notice_delay(const struct mdx_client *client)
{
    int rank = client->bootstrap.rank;
    uint64_t ms = client->settings.stall_ms;
    if (rank < 2)
        return (uint32_t)ms;
    bool stands_in = (rank & (rank - 1)) == 0 || rank == client->bootstrap.size - 1;
    return stands_in ? (uint32_t)mdx_min(ms * LATE_NOTICE_FACTOR, UINT32_MAX) : 0;
}

static modex_status_t join(struct mdx_client *client, struct mdx_wait *wait)
{
    if (client->bootstrap.size == 1)
        return mdx_join_alone(client);
    if (client->bootstrap.uplink.state)
        mdx_wait_set_notice(
            wait,
            "some rank has not called modex_init, and the launcher cannot say which "
            "(\"modex exec\" can); still waiting (MODEX_TIMEOUT sets a limit)",
            notice_delay(client));
    return mdx_join_others(client, NULL, mdx_span(NULL, 0), wait);
}

modex_status_t mdx_context_open(struct mdx_context *context, const struct modex_options *options)
{
    struct mdx_client *client = &context->client;
    const struct mdx_bootstrap_ops *backend = &mdx_bootstrap_callback;
    *client = MDX_NO_CLIENT;
    context->top = context;
    context->sole_client = options->request.sole_client;
    modex_status_t status = mdx_settings_read(&client->settings);
    if (status == MODEX_OK && options->request.allgather && options->survive)
        status = mdx_fail(MODEX_UNSUPPORTED,
                          "a handle that exchanges through the caller's own allgather cannot "
                          "survive a lost rank");
    client->settings.survive =
        !options->request.allgather && (client->settings.survive || options->survive);
    if (status == MODEX_OK && !options->request.allgather)
        status = mdx_backend_choose(options->backend, &backend);
    if (status != MODEX_OK)
        return status;
    struct mdx_wait wait = mdx_wait_for(mdx_options_timeout(options, &client->settings));
    wait.interrupt = options->interrupt;
    client->bootstrap.ops = backend;
    status = backend == &mdx_backend_native
                 ? mdx_join_hub(client, &wait)
                 : mdx_bootstrap_open(&client->bootstrap, backend, &options->request, &wait);
    context->is_open = status == MODEX_OK;
    if (status == MODEX_OK && backend != &mdx_backend_native) {
        status = join(client, &wait);
        if (status != MODEX_OK)
            mdx_context_break(context, status, mdx_error());
    }
    if (status != MODEX_OK && !(context->is_open && mdx_context_is_for_good(context)))
        mdx_context_close(context, false);
    return status;
}

modex_status_t mdx_context_suits(const struct mdx_context *context,
                                 const struct modex_options *options)
{
    const struct mdx_client *client = &context->client;
    if (client->survives || !(options->survive || client->settings.survive))
        return MODEX_OK;
    return mdx_fail(MODEX_UNSUPPORTED,
                    "rank %d asks to survive a lost rank, but its job was started without that; %s",
                    client->rank,
                    client->bootstrap.ops == &mdx_backend_native
                        ? "give modex the option --survive"
                        : "every rank must ask in its first init, as MODEX_SURVIVE=1 does");
}

modex_status_t mdx_context_open_subset(struct mdx_context *context, struct mdx_context *top,
                                       struct mdx_span request, struct mdx_wait *wait)
{
    struct mdx_client *client = &context->client;
    *client = MDX_NO_CLIENT;
    context->top = top;
    client->settings = top->client.settings;
    client->identity = top->client.identity;
    client->rank = top->client.rank;
    client->size = top->client.size;
    if (is_alone(top)) {
        client->layout = top->client.layout;
        client->transport = MDX_NO_TRANSPORT;
        return MODEX_OK;
    }
    modex_status_t status =
        mdx_client_say_hello(client, client->identity.address, MDX_ROLE_SUBSET, wait);
    client->channel.hub_rank = top->client.channel.hub_rank;
    if (status == MODEX_OK)
        status = mdx_channel_send(&client->channel,
                                  &(struct mdx_frame){.type = MDX_SUBSET, .body = request}, wait);
    return status == MODEX_OK ? mdx_client_await_welcome(client, wait) : status;
}

void mdx_context_close(struct mdx_context *context, bool goodbye)
{
    mdx_client_leave(&context->client, goodbye);
    mdx_unmap(&context->client.layout_bytes);
    mdx_store_clear(&context->store);
    context->is_open = false;
    context->failing = false;
    context->failure = MODEX_OK;
}

static modex_status_t round_alone(struct mdx_context *context,
                                  struct mdx_contribution *contribution, int *table)
{
    struct mdx_table_sources sources = {&context->client.layout, contribution->tag.kind,
                                        .kept = &contribution->records};
    if (contribution->card.card.size > 0)
        mdx_records_add(&contribution->records, &contribution->card);
    if (contribution->tag.kind == MDX_SHRINK)
        contribution->sequence = context->shrinks_alone++;
    if (contribution->tag.kind == MDX_FINALIZE)
        mdx_store_drop(&context->store, (struct mdx_scope_id){.handle = contribution->tag.handle});
    modex_status_t status = mdx_buffer_status(&contribution->records.bytes);
    return status == MODEX_OK ? mdx_assemble(&sources, NULL, table) : status;
}

/* MPI_Finalize has closed the connection, and was a barrier itself. */
static bool needs_no_hub(const struct mdx_context *context,
                         const struct mdx_contribution *contribution)
{
    const struct mdx_client *client = &context->client;
    return is_alone(context) ||
           (contribution->tag.kind == MDX_FINALIZE && mdx_client_needs_barriers(client) &&
            !mdx_uplink_is_open(&client->bootstrap.uplink));
}

/* The hub may be busy, or in a rank that is stopped. A file needs no reader to be sent. */
static modex_status_t arrive_by_file(struct mdx_channel *channel, struct mdx_frame frame,
                                     const struct mdx_span *parts, size_t count)
{
    int file = -1;
    uint64_t offset = 0;
    modex_status_t status = mdx_sealed_create(&file);
    for (size_t i = 0; status == MODEX_OK && i < count; offset += parts[i++].size)
        status = mdx_sealed_write(file, offset, parts[i]);
    if (status == MODEX_OK)
        status = mdx_seal(file);
    frame.type = MDX_ARRIVE_BY_FILE;
    if (status == MODEX_OK)
        status = mdx_channel_send_descriptor(channel, &frame, file);
    mdx_close(&file);
    return status;
}

/* A hub finds an arrival in a slot within MDX_WATCH_MS. That is too late for a short time-out, for
 * those who wait for a card of a rank that finalizes, and for a begun round, which must come before
 * any that the rank makes through another door. A shrink needs more than a bulletin says. */
static bool hub_may_hear_late(const struct mdx_contribution *contribution)
{
    return !contribution->must_not_block && contribution->tag.kind < MDX_FINALIZE &&
           (!contribution->timeout_ms || contribution->timeout_ms >= MDX_SHORT_TIME_OUT_MS);
}

modex_status_t mdx_context_arrive(struct mdx_context *context,
                                  struct mdx_contribution *contribution, int *table)
{
    static const uint8_t padding[MDX_WORD];
    const struct mdx_tag *tag = &contribution->tag;
    struct mdx_span card = contribution->card.card;
    *table = -1;
    contribution->wait = mdx_wait_for_hub(contribution->timeout_ms);
    if (needs_no_hub(context, contribution))
        return is_alone(context) ? round_alone(context, contribution, table) : MODEX_OK;
    uint8_t header[MDX_RECORD_HEADER];
    mdx_record_header(&contribution->card, 0, header);
    struct mdx_span body[] = {card.size ? mdx_span(header, sizeof header)
                                        : mdx_buffer_span(&contribution->records.bytes),
                              card, mdx_span(padding, mdx_pad(card.size) - card.size)};
    struct mdx_frame frame = {.type = MDX_ARRIVE,
                              .arrive = {tag->kind, tag->handle, tag->root,
                                         contribution->timeout_ms, contribution->last}};
    if (contribution->must_not_block && body[0].size + card.size > UNREAD_BYTES_MAX)
        return arrive_by_file(&context->client.channel, frame, body, MDX_COUNT(body));
    return (hub_may_hear_late(contribution) ? mdx_channel_hand_in : mdx_channel_send_parts)(
        &context->client.channel, frame, body, MDX_COUNT(body), &contribution->wait);
}

modex_status_t mdx_context_await_result(struct mdx_context *context, bool last,
                                        struct mdx_frame *result, struct mdx_wait *wait)
{
    struct mdx_client *client = &context->client;
    struct mdx_uplink *uplink = &client->bootstrap.uplink;
    modex_status_t status = MODEX_OK;
    if (mdx_client_needs_barriers(client) && !mdx_client_is_leader(client))
        status = mdx_barrier_enter(uplink, wait);
    if (status != MODEX_OK)
        status = mdx_proxy_report(client, status, mdx_error(), wait);
    if (status == MODEX_OK)
        status = mdx_proxy_serve(client, result, wait);
    if (status == MODEX_OK && result->type != MDX_RESULT && result->type != MDX_ROUND_FAILED)
        return mdx_channel_unexpected(result);
    if (status == MODEX_OK && result->result.has_table != (client->channel.passed >= 0))
        return mdx_fail(MODEX_CORRUPT, "this host's hub sent a result without its table");
    if (status != MODEX_OK || !mdx_client_needs_barriers(client))
        return status;
    /* MPI may use the launcher's connection next, so no answer may be left on it. */
    return last && uplink->needs_closing_barrier ? mdx_barrier(uplink, wait)
                                                 : mdx_barrier_finish(uplink, wait);
}

modex_status_t mdx_context_await_round(struct mdx_context *context,
                                       struct mdx_contribution *contribution, int *table)
{
    if (needs_no_hub(context, contribution))
        return MODEX_OK;
    struct mdx_frame result = {0};
    modex_status_t status =
        mdx_context_await_result(context, contribution->last, &result, &contribution->wait);
    if (status != MODEX_OK)
        return status;
    *table = mdx_channel_take_descriptor(&context->client.channel);
    contribution->needs_lost_rank = result.type == MDX_ROUND_FAILED;
    if (contribution->needs_lost_rank)
        mdx_escape_into(context->round_failure, sizeof context->round_failure, result.body);
    contribution->lost = result.result.lost;
    contribution->sequence = result.result.sequence;
    return MODEX_OK;
}

/* An interrupted request is still answered, so that the next answer is not taken for it. */
static modex_status_t await_answer(struct mdx_client *client, struct mdx_frame *answer,
                                   struct mdx_wait *wait)
{
    modex_status_t status = mdx_proxy_serve(client, answer, wait);
    if (status == MODEX_INTERRUPTED) {
        *wait = mdx_wait_for_hub(1);
        status =
            mdx_channel_send(&client->channel, &(struct mdx_frame){.type = MDX_WITHDRAW}, wait);
        if (status == MODEX_OK)
            status = mdx_proxy_serve(client, answer, wait);
    }
    return status == MODEX_OK && answer->type != MDX_ANSWER ? mdx_channel_unexpected(answer)
                                                            : status;
}

static modex_status_t ask_hub(struct mdx_context *context, const struct mdx_request *request,
                              struct mdx_interrupt interrupt, struct mdx_buffer *found)
{
    struct mdx_wait wait = mdx_wait_for_hub(request->timeout_ms);
    struct mdx_span body[] = {mdx_span(request->key.data, request->key.size + 1), request->value};
    struct mdx_frame frame = {.type = MDX_REQUEST,
                              .request = {request->kind, request->scope.handle, request->timeout_ms,
                                          .rank = (uint32_t)request->process}};
    modex_status_t status =
        mdx_channel_send_parts(&context->client.channel, frame, body, MDX_COUNT(body), &wait);
    wait.interrupt = interrupt;
    if (status == MODEX_OK)
        status = await_answer(&context->client, &frame, &wait);
    if (status != MODEX_OK)
        return mdx_context_break(context, status, mdx_error());
    status = mdx_status_from_wire(frame.answer.status);
    mdx_write(found, frame.body);
    return status == MODEX_OK ? status : mdx_fail(status, "%s", mdx_escape(frame.body).text);
}

static modex_status_t ask_launcher(struct mdx_context *context, const struct mdx_request *request,
                                   struct mdx_buffer *found)
{
    struct mdx_wait wait = mdx_wait_for(request->timeout_ms);
    modex_status_t status = mdx_launcher_can_answer(request);
    if (status == MODEX_OK)
        status = mdx_uplink_ask(&context->client.bootstrap.uplink, request, found, &wait);
    /* A late answer would be taken for the next one. */
    return status == MODEX_TIMED_OUT ? mdx_context_break(context, status, mdx_error()) : status;
}

/* Subsets share the job's names, and each may have a thread of its own. */
static modex_status_t ask_alone(struct mdx_context *context, const struct mdx_request *request,
                                struct mdx_buffer *found)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct mdx_context *owner = mdx_request_is_name(request->kind) ? context->top : context;
    struct mdx_span value;
    pthread_mutex_lock(&lock);
    modex_status_t status = mdx_store_ask(&owner->store, request, &value);
    mdx_write(found, value);
    pthread_mutex_unlock(&lock);
    return status;
}

modex_status_t mdx_context_ask(struct mdx_context *context, const struct mdx_request *request,
                               struct mdx_interrupt interrupt, struct mdx_buffer *found)
{
    if (mdx_request_is_name(request->kind) && mdx_client_needs_barriers(&context->client))
        return ask_launcher(context, request, found);
    modex_status_t status = is_alone(context) ? ask_alone(context, request, found)
                                              : ask_hub(context, request, interrupt, found);
    return status == MODEX_OK ? mdx_buffer_status(found) : status;
}
