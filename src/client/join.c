/* A host's ranks find their hub in one of two ways. Before the launcher's barrier they try an early
 * address, made from the launcher's name for the job; then only the hub's own rank needs the
 * contact. That address can be guessed and taken, so a rank that fails there obtains the
 * contact itself, and goes to the secret address in it. */
#include "client/join.h"

#include "base/log.h"
#include "base/socket.h"
#include "bootstrap/backends.h"
#include "client/roll_call.h"
#include "launcher/gather.h"
#include "overlay/links.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    EARLY_HUB_MS = 1000, /* all that a squatter can cost */
    HUB_SLACK_MS = 2000,
};

struct joining {
    struct mdx_client *client;
    const struct mdx_supervisor *supervisor;
    struct mdx_span proc_info;
    struct mdx_wait *wait;
    struct mdx_buffer contact; /* empty until this process has it */
};

static modex_status_t check_own_place(const struct mdx_client *client, modex_status_t status)
{
    if (status == MODEX_OK && mdx_layout_local_index(&client->layout, client->rank) < 0)
        return mdx_fail(MODEX_CORRUPT, "the job's layout leaves rank %d out", client->rank);
    return status;
}

modex_status_t mdx_join_hub(struct mdx_client *client, struct mdx_wait *wait)
{
    const char *address = mdx_variable("MODEX_HUB");
    const char *token = mdx_variable("MODEX_TOKEN");
    client->size = mdx_variable_number("MODEX_SIZE");
    client->rank = mdx_variable_number("MODEX_RANK");
    if (!token || client->rank < 0 || client->size < 1)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "MODEX_HUB is set without a usable MODEX_TOKEN, MODEX_RANK and MODEX_SIZE; "
                        "a wrapper must pass on all four");
    if (strlen(token) > MDX_TOKEN_LENGTH)
        return mdx_fail(MODEX_DENIED, "MODEX_TOKEN is not a token of modex");
    snprintf(client->identity.address, sizeof client->identity.address, "%s", address);
    snprintf(client->identity.token, sizeof client->identity.token, "%s", token);
    modex_status_t status = mdx_client_say_hello(client, address, MDX_ROLE_RANK, wait);
    return check_own_place(client,
                           status == MODEX_OK ? mdx_client_await_welcome(client, wait) : status);
}

modex_status_t mdx_join_alone(struct mdx_client *client)
{
    struct mdx_buffer layout = {0};
    int fd = -1;
    client->size = 1;
    client->appnum = client->bootstrap.appnum;
    client->offers = MDX_SUBSETS_AND_FETCHES;
    client->transport = MDX_NO_TRANSPORT;
    modex_status_t status = mdx_identity_create(&client->identity);
    if (status == MODEX_OK)
        status = mdx_layout_write_single(&layout, client->identity.job_id, mdx_this_host().text, 1);
    if (status == MODEX_OK)
        status = mdx_seal_copy(mdx_buffer_span(&layout), &fd);
    mdx_buffer_free(&layout);
    return status == MODEX_OK ? mdx_client_map_layout(client, fd) : status;
}

static bool has_launcher(const struct mdx_client *client)
{
    return client->bootstrap.uplink.state && client->size > 1;
}

/* Whoever binds the address first runs the hub there. */
static modex_status_t offer_to_run_hub(const struct joining *joining, const char *address,
                                       const struct mdx_contact *contact)
{
    struct mdx_client *client = joining->client;
    const struct mdx_uplink *uplink = &client->bootstrap.uplink;
    struct mdx_hub_config config = {client->settings,
                                    joining->supervisor,
                                    client->size,
                                    client->rank,
                                    contact,
                                    has_launcher(client),
                                    uplink->needs_closing_barrier,
                                    uplink->barrier_limit_ms};
    int listener;
    modex_status_t status = mdx_listen(address, &listener);
    if (status != MODEX_OK)
        return status == MODEX_EXISTS ? MODEX_OK : status;
    mdx_trace("rank %d runs a hub at @%s", client->rank, address);
    return mdx_hub_thread_start(&client->hub, &config, listener);
}

/* Until the join is sent, the hub does not count on this rank. */
static modex_status_t enter_hub(const struct joining *joining, const char *address,
                                struct mdx_wait *wait)
{
    struct mdx_client *client = joining->client;
    struct mdx_frame frame;
    modex_status_t status = mdx_client_say_hello(
        client, address, joining->supervisor ? MDX_ROLE_WRAPPER : MDX_ROLE_PROXY_RANK, wait);
    if (status == MODEX_OK)
        status = mdx_channel_expect(&client->channel, MDX_ADMITTED, &frame, wait);
    if (status != MODEX_OK) {
        mdx_channel_close(&client->channel);
        return status;
    }
    client->channel.hub_rank = (int)frame.admitted.hub_rank;
    return mdx_channel_send(
        &client->channel, &(struct mdx_frame){.type = MDX_JOIN, .body = joining->proc_info}, wait);
}

/* Fails only where this process runs the hub. Otherwise the channel is open if it worked. */
static modex_status_t try_early_hub(const struct joining *joining, const char *address)
{
    struct mdx_wait brief = mdx_wait_for(EARLY_HUB_MS);
    modex_status_t status = offer_to_run_hub(joining, address, NULL);
    bool ours = joining->client->hub.hub;
    if (status != MODEX_OK)
        return status;
    status = enter_hub(joining, address, ours ? joining->wait : &brief);
    if (status != MODEX_OK && !ours)
        mdx_trace("no early hub: %s", mdx_error());
    return ours ? status : MODEX_OK;
}

/* Rank 0 needs a hub before there is contact info, if only one of its own. */
static modex_status_t find_early_hub(const struct joining *joining)
{
    const struct mdx_client *client = joining->client;
    const struct mdx_uplink *uplink = &client->bootstrap.uplink;
    char address[64] = "modex-early-";
    char *digits = address + strlen(address);
    modex_status_t status = MODEX_OK;
    if (has_launcher(client) && *uplink->job_key) {
        XXH128_hash_t hash =
            XXH3_128bits_withSeed(uplink->job_key, strlen(uplink->job_key),
                                  (uint64_t)geteuid() << 32 | (uint32_t)client->size);
        snprintf(digits, MDX_TOKEN_LENGTH + 1, "%016" PRIx64 "%016" PRIx64, hash.high64,
                 hash.low64);
        status = try_early_hub(joining, address);
    }
    if (status != MODEX_OK || client->rank != 0 || client->channel.fd >= 0)
        return status;
    status = mdx_random_hex(digits, MDX_TOKEN_LENGTH);
    return status == MODEX_OK ? try_early_hub(joining, address) : status;
}

static modex_status_t keep_contact(struct joining *joining, struct mdx_span bytes)
{
    joining->contact.size = 0;
    mdx_write(&joining->contact, bytes);
    return mdx_buffer_status(&joining->contact);
}

static modex_status_t offer_contact(struct joining *joining)
{
    struct mdx_client *client = joining->client;
    struct mdx_frame frame;
    modex_status_t status =
        mdx_channel_expect(&client->channel, MDX_CONTACT, &frame, joining->wait);
    if (status == MODEX_OK)
        status = keep_contact(joining, frame.body);
    if (status != MODEX_OK || client->size == 1)
        return status;
    return client->bootstrap.ops->offer(&client->bootstrap, frame.body, joining->wait);
}

/* The hub speaks during the barrier only if it needs no contact info: it has opened, or failed. */
static modex_status_t obtain_contact(struct joining *joining, bool *needless)
{
    struct mdx_client *client = joining->client;
    struct mdx_wait *wait = joining->wait;
    int interrupter = wait->interrupter;
    wait->interrupter = client->channel.fd;
    modex_status_t status =
        has_launcher(client) ? mdx_pass_barrier(&client->bootstrap.uplink, wait) : MODEX_OK;
    wait->interrupter = interrupter;
    *needless = status == MODEX_PEER_LOST;
    if (status != MODEX_OK || client->rank == 0)
        return *needless ? MODEX_OK : status;
    return client->bootstrap.ops->obtain(&client->bootstrap, &joining->contact, wait);
}

static modex_status_t go_to_secret_hub(struct joining *joining)
{
    struct mdx_client *client = joining->client;
    struct mdx_contact contact;
    mdx_hub_thread_stop(&client->hub);
    mdx_channel_close(&client->channel);
    modex_status_t status = mdx_contact_read(mdx_buffer_span(&joining->contact), &contact);
    if (status != MODEX_OK)
        return status;
    if (!has_launcher(client) && contact.size != client->size)
        return mdx_fail(MODEX_MISMATCH,
                        "rank 0 is in a job of %d ranks, and rank %d in one of %d; two jobs have "
                        "met, or a task has the wrong size",
                        contact.size, client->rank, client->size);
    client->identity = contact.identity;
    status = offer_to_run_hub(joining, contact.identity.address, &contact);
    return status == MODEX_OK ? enter_hub(joining, contact.identity.address, joining->wait)
                              : status;
}

static modex_status_t bring_contact(struct joining *joining)
{
    struct mdx_client *client = joining->client;
    bool needless = false;
    modex_status_t status = obtain_contact(joining, &needless);
    if (status != MODEX_OK || needless)
        return status;
    if (client->channel.fd < 0)
        return go_to_secret_hub(joining);
    struct mdx_frame frame = {.type = MDX_CONTACT, .body = mdx_buffer_span(&joining->contact)};
    return mdx_channel_send(&client->channel, &frame, joining->wait);
}

/* The hub tells the host's other ranks, which would otherwise wait for the layout. */
static modex_status_t tell_hub_of(const struct joining *joining, modex_status_t status,
                                  const char *cause)
{
    struct mdx_wait wait = mdx_wait_for(HUB_SLACK_MS);
    struct mdx_fault fault = mdx_fault(status, false, "%s", cause);
    struct mdx_frame frame = {
        .type = MDX_FAIL, .fail.status = status, .body = mdx_text(fault.text)};
    if (joining->client->channel.fd >= 0 &&
        mdx_channel_send(&joining->client->channel, &frame, &wait) != MODEX_OK)
        mdx_trace("cannot tell the hub: %s", mdx_error());
    return mdx_fail(status, "%s", fault.text);
}

/* The time-out is for ranks that do not come, and the hub knows whether any is missing. The time
 * that hosts take to find that they cannot reach each other does not count. */
static modex_status_t await_word(const struct joining *joining, struct mdx_frame *word)
{
    struct mdx_client *client = joining->client;
    struct mdx_wait *wait = joining->wait;
    *word = (struct mdx_frame){0};
    modex_status_t status = mdx_channel_receive(&client->channel, word, wait);
    if (status != MODEX_TIMED_OUT || word->type == MDX_FAIL)
        return status;
    status = mdx_barrier_timed_out(client->size);
    tell_hub_of(joining, status, mdx_error());
    wait->deadline =
        mdx_wait_now(wait) + 2 * (int64_t)mdx_links_patience_ms(client->size) + HUB_SLACK_MS;
    return mdx_channel_receive(&client->channel, word, wait);
}

static modex_status_t follow_hub(struct joining *joining)
{
    struct mdx_client *client = joining->client;
    struct mdx_wait *wait = joining->wait;
    struct mdx_frame word;
    int64_t patience = wait->deadline == MDX_NEVER ? 0 : wait->deadline - mdx_wait_now(wait);
    modex_status_t status = await_word(joining, &word);
    if (status == MODEX_OK && word.type == MDX_CONTACT) {
        status = keep_contact(joining, word.body);
        if (status == MODEX_OK)
            status = go_to_secret_hub(joining);
        if (status == MODEX_OK)
            status = await_word(joining, &word);
    }
    if (status != MODEX_OK)
        return status;
    if (wait->deadline != MDX_NEVER)
        wait->deadline = mdx_wait_now(wait) + (patience > HUB_SLACK_MS ? patience : HUB_SLACK_MS);
    return word.type == MDX_FALLBACK ? mdx_call_roll(client, word.body, wait)
                                     : mdx_client_take_welcome(client, &word);
}

modex_status_t mdx_join_others(struct mdx_client *client, const struct mdx_supervisor *supervisor,
                               struct mdx_span proc_info, struct mdx_wait *wait)
{
    struct mdx_bootstrap *bootstrap = &client->bootstrap;
    struct joining joining = {client, supervisor, proc_info, wait, {0}};
    int interrupter = wait->interrupter;
    client->rank = bootstrap->rank;
    client->size = bootstrap->size;
    if (bootstrap->ops == &mdx_bootstrap_callback)
        client->settings.transport = MDX_LAUNCHER_ONLY;
    modex_status_t status = find_early_hub(&joining);
    if (status == MODEX_OK && client->rank == 0)
        status = offer_contact(&joining);
    if (status == MODEX_OK && has_launcher(client))
        status = mdx_barrier_enter(&bootstrap->uplink, wait);
    if (status == MODEX_OK && (client->hub.hub || client->channel.fd < 0))
        status = bring_contact(&joining);
    if (status == MODEX_OK)
        status = follow_hub(&joining);
    /* An MPI may use the launcher's connection next, so no answer may be left on it. */
    if (status == MODEX_OK)
        status = mdx_barrier_finish(&bootstrap->uplink, wait);
    if (client->rank == 0 && bootstrap->ops->withdraw)
        bootstrap->ops->withdraw(bootstrap);
    wait->interrupter = interrupter;
    mdx_buffer_free(&joining.contact);
    return status == MODEX_OK ? check_own_place(client, status)
                              : tell_hub_of(&joining, status, mdx_error());
}
