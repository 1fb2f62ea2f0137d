/* A host's ranks first elect their hub: whoever binds the address that is made from the job's key
 * starts it, and the others connect. From then on each follows the hub's orders.
 *
 * A rank that cannot enter there, since the launcher gives no key or another user holds the
 * address, starts a hub for itself. Hubs of one host merge once they have the contact info. */
#include "client/join.h"

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/socket.h"
#include "bootstrap/backends.h"
#include "hub/process.h"
#include "launcher/gather.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

struct joining {
    struct mdx_client *client;
    const struct mdx_supervisor *supervisor;
    struct mdx_span proc_info;
    struct mdx_wait *wait;
    int64_t timeout_ms;        /* what the wait had left at the start */
    bool elected;              /* this process has started the hub that it is in */
    struct mdx_buffer contact; /* the last that this process has published or found */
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
    client->transport = MDX_NO_TRANSPORT;
    client->survives = client->settings.survive;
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

static bool hub_runs_elsewhere(const struct joining *joining)
{
    return joining->supervisor && joining->supervisor->start_hub;
}

static modex_status_t start_hub(struct joining *joining, int listener)
{
    struct mdx_client *client = joining->client;
    const struct mdx_supervisor *supervisor = joining->supervisor;
    const struct mdx_uplink *uplink = &client->bootstrap.uplink;
    struct mdx_hub_config config = {client->settings,
                                    supervisor,
                                    client->size,
                                    client->rank,
                                    client->bootstrap.contact_may_be_stale,
                                    has_launcher(client),
                                    uplink->needs_closing_barrier,
                                    uplink->barrier_limit_ms,
                                    client->bootstrap.several_hosts};
    joining->elected = true;
    if (hub_runs_elsewhere(joining))
        return supervisor->start_hub(supervisor->context, &config, listener);
    return client->settings.survive && !supervisor
               ? mdx_hub_process_start(&config, listener, &client->hub_tie)
               : mdx_hub_thread_start(&client->hub, &config, listener);
}

static void leave_hub(struct joining *joining)
{
    if (joining->elected && hub_runs_elsewhere(joining))
        joining->supervisor->stop_hub(joining->supervisor->context);
    mdx_hub_thread_stop(&joining->client->hub);
    mdx_channel_close(&joining->client->channel);
    mdx_close(&joining->client->hub_tie);
    joining->elected = false;
}

static modex_status_t tell_hub(const struct joining *joining, enum mdx_frame_type type,
                               struct mdx_span body)
{
    return mdx_channel_send(&joining->client->channel,
                            &(struct mdx_frame){.type = (uint8_t)type, .body = body},
                            joining->wait);
}

static modex_status_t enter_hub(const struct joining *joining, const char *address,
                                struct mdx_wait *connecting)
{
    struct mdx_client *client = joining->client;
    struct mdx_frame frame;
    modex_status_t status = mdx_client_say_hello(
        client, address, joining->supervisor ? MDX_ROLE_WRAPPER : MDX_ROLE_PROXY_RANK, connecting);
    if (status == MODEX_OK)
        status = tell_hub(joining, MDX_JOIN, joining->proc_info);
    if (status == MODEX_OK)
        status = mdx_channel_expect(&client->channel, MDX_ADMITTED, &frame, joining->wait);
    if (status != MODEX_OK)
        mdx_channel_close(&client->channel);
    else if (!hub_runs_elsewhere(joining))
        client->channel.hub_rank = (int)frame.admitted.hub_rank;
    return status;
}

static modex_status_t elect_hub(struct joining *joining, const char *key)
{
    char address[sizeof "modex-host-" + MDX_TOKEN_LENGTH];
    struct mdx_wait brief = mdx_wait_for(MDX_ELECTION_RETRY_MS);
    int listener;
    snprintf(address, sizeof address, "modex-host-%s", key);
    modex_status_t status = mdx_listen(address, &listener);
    if (status == MODEX_EXISTS)
        return enter_hub(joining, address, &brief);
    if (status != MODEX_OK)
        return status;
    mdx_trace("rank %d runs a hub at @%s", joining->client->rank, address);
    status = start_hub(joining, listener);
    return status == MODEX_OK ? enter_hub(joining, address, joining->wait) : status;
}

/* False where the launcher gives nothing that tells this job from others. */
static bool find_job_key(const struct mdx_bootstrap *bootstrap, char key[MDX_TOKEN_LENGTH + 1])
{
    struct mdx_span name = bootstrap->uplink.state
                               ? mdx_text(bootstrap->uplink.job_key)
                               : mdx_span(&bootstrap->job_key, sizeof bootstrap->job_key);
    XXH128_hash_t hash = XXH3_128bits_withSeed(
        name.data, name.size, (uint64_t)geteuid() << 32 | (uint32_t)bootstrap->size);
    snprintf(key, MDX_TOKEN_LENGTH + 1, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return bootstrap->size > 1 && name.size > 0;
}

static modex_status_t find_hub(struct joining *joining)
{
    char key[MDX_TOKEN_LENGTH + 1];
    if (find_job_key(&joining->client->bootstrap, key)) {
        modex_status_t status = elect_hub(joining, key);
        if (status == MODEX_OK || status == MODEX_INTERRUPTED || joining->elected ||
            mdx_wait_is_over(joining->wait))
            return status;
        mdx_trace("cannot enter the elected hub: %s", mdx_error());
    }
    modex_status_t status = mdx_random_hex(key, MDX_TOKEN_LENGTH);
    return status == MODEX_OK ? elect_hub(joining, key) : status;
}

/* For a time-out in the launcher's barrier. */
static modex_status_t with_advice(const struct joining *joining, modex_status_t status)
{
    if (status == MODEX_TIMED_OUT)
        mdx_error_append("%s", joining->supervisor ? "; every task must run \"modex exec\""
                                                   : ", but \"modex exec\" can");
    return status;
}

/* Every rank enters the launcher's first barrier, and rank 0 once it has published. */
static modex_status_t enter_first_barrier(const struct joining *joining)
{
    struct mdx_client *client = joining->client;
    return has_launcher(client) ? mdx_barrier_enter(&client->bootstrap.uplink, joining->wait)
                                : MODEX_OK;
}

static modex_status_t publish_contact(struct joining *joining, struct mdx_span contact)
{
    struct mdx_bootstrap *bootstrap = &joining->client->bootstrap;
    mdx_write(&joining->contact, contact);
    modex_status_t status = mdx_buffer_status(&joining->contact);
    if (status == MODEX_OK && bootstrap->size > 1)
        status = bootstrap->ops->offer(bootstrap, contact, joining->wait);
    return status == MODEX_OK ? enter_first_barrier(joining) : status;
}

/* The hub's next order ends the search, and sets the wait's `preempted`. A launcher's get is left
 * to finish, since its answer must not stay on the connection. */
static modex_status_t obtain_contact(struct joining *joining)
{
    struct mdx_client *client = joining->client;
    struct mdx_wait *wait = joining->wait;
    int interrupter = wait->interrupter;
    modex_status_t status = MODEX_OK;
    wait->preempted = false;
    wait->interrupter = client->channel.fd;
    if (has_launcher(client)) {
        status = with_advice(joining, mdx_pass_barrier(&client->bootstrap.uplink, wait));
        wait->interrupter = interrupter;
    }
    if (status == MODEX_OK && client->rank != 0) {
        joining->contact.size = 0;
        status = client->bootstrap.ops->obtain(&client->bootstrap, &joining->contact, wait);
    }
    wait->interrupter = interrupter;
    return status;
}

/* What may be an earlier attempt's is watched for a change until the hub has been accepted. */
static modex_status_t find_root(struct joining *joining, bool last_try)
{
    struct mdx_wait *wait = joining->wait;
    if (last_try)
        wait->deadline = mdx_wait_now(wait) + MDX_LAST_TRY_MS;
    for (bool found = false;; found = true) {
        modex_status_t status = obtain_contact(joining);
        if (wait->preempted || (found && status == MODEX_TIMED_OUT))
            return MODEX_OK;
        if (status == MODEX_OK)
            status = tell_hub(joining, MDX_CONTACT, mdx_buffer_span(&joining->contact));
        if (status != MODEX_OK || !joining->client->bootstrap.contact_may_be_stale)
            return status;
    }
}

static modex_status_t move(struct joining *joining, struct mdx_span identity)
{
    struct mdx_client *client = joining->client;
    if (!mdx_identity_read(identity, &client->identity))
        return mdx_fail(MODEX_CORRUPT, "this host's hub sent no job identity");
    leave_hub(joining);
    return enter_hub(joining, mdx_hub_merge_address(&client->identity).text, joining->wait);
}

/* The time that hosts take to find that they cannot reach each other does not count. */
static void renew_deadline(const struct joining *joining)
{
    struct mdx_wait *wait = joining->wait;
    if (wait->deadline != MDX_NEVER)
        wait->deadline =
            mdx_wait_now(wait) +
            (joining->timeout_ms > MDX_LAST_BARRIER_MS ? joining->timeout_ms : MDX_LAST_BARRIER_MS);
}

static modex_status_t pass_barrier(const struct joining *joining)
{
    struct mdx_uplink *uplink = &joining->client->bootstrap.uplink;
    renew_deadline(joining);
    if (joining->wait->deadline != MDX_NEVER) /* some host may still be dialling */
        joining->wait->deadline += MDX_FALLBACK_MS;
    modex_status_t status = mdx_barrier_enter(uplink, joining->wait);
    if (status == MODEX_OK)
        status = with_advice(joining, mdx_pass_barrier(uplink, joining->wait));
    return status == MODEX_OK ? tell_hub(joining, MDX_BARRIER_PASSED, mdx_text("")) : status;
}

/* The time-out is for ranks that do not come, and the hub knows whether any is missing. */
static modex_status_t await_order(const struct joining *joining, struct mdx_frame *order)
{
    struct mdx_client *client = joining->client;
    *order = (struct mdx_frame){0};
    modex_status_t status = mdx_channel_receive(&client->channel, order, joining->wait);
    if (status != MODEX_TIMED_OUT || order->type == MDX_FAIL)
        return status;
    struct mdx_wait verdict = mdx_wait_for_hub(1);
    verdict.interrupt = joining->wait->interrupt;
    status = with_advice(joining, mdx_barrier_timed_out(client->size));
    struct mdx_fault fault = mdx_fault(status, false, "%s", mdx_error());
    status = tell_hub(joining, MDX_JOIN_TIMED_OUT, mdx_text(fault.text));
    return status == MODEX_OK ? mdx_channel_receive(&client->channel, order, &verdict) : status;
}

static modex_status_t follow(struct joining *joining, const struct mdx_frame *order)
{
    struct mdx_proxy proxy = mdx_client_proxy(joining->client);
    switch (order->type) {
    case MDX_PUBLISH_CONTACT:
        return publish_contact(joining, order->body);
    case MDX_FIND_ROOT:
        return find_root(joining, order->find_root.last_try);
    case MDX_STOP_SEARCH:
        return MODEX_OK;
    case MDX_MOVE:
        return move(joining, order->body);
    case MDX_PASS_BARRIER:
        return pass_barrier(joining);
    case MDX_FALLBACK:
        return mdx_proxy_join(&proxy, order, joining->wait);
    default:
        return mdx_client_take_welcome(joining->client, order);
    }
}

/* The hub tells the host's other ranks, which would otherwise wait for the layout. */
static modex_status_t report_failure(const struct joining *joining, modex_status_t status)
{
    struct mdx_wait wait = mdx_wait_for(MDX_LAST_BARRIER_MS);
    char cause[MDX_ERROR_MAX];
    snprintf(cause, sizeof cause, "%s", mdx_error());
    struct mdx_frame frame = {
        .type = MDX_PROXY_FAILED, .fail.status = status, .body = mdx_text(cause)};
    if (joining->client->channel.fd >= 0 &&
        mdx_channel_send(&joining->client->channel, &frame, &wait) != MODEX_OK)
        mdx_trace("cannot tell the hub: %s", mdx_error());
    return mdx_fail(status, "%s", cause);
}

modex_status_t mdx_join_others(struct mdx_client *client, const struct mdx_supervisor *supervisor,
                               struct mdx_span proc_info, struct mdx_wait *wait)
{
    struct mdx_bootstrap *bootstrap = &client->bootstrap;
    struct joining joining = {client, supervisor, proc_info, wait,
                              .timeout_ms = wait->deadline - mdx_wait_now(wait)};
    struct mdx_frame order = {0};
    int interrupter = wait->interrupter;
    client->rank = bootstrap->rank;
    client->size = bootstrap->size;
    if (bootstrap->ops == &mdx_bootstrap_callback)
        client->settings.transport = MDX_LAUNCHER_ONLY;
    modex_status_t status = find_hub(&joining);
    if (status == MODEX_OK && client->rank != 0)
        status = enter_first_barrier(&joining);
    while (status == MODEX_OK && order.type != MDX_WELCOME) {
        status = await_order(&joining, &order);
        if (status == MODEX_OK)
            status = follow(&joining, &order);
    }
    renew_deadline(&joining);
    /* An MPI may use the launcher's connection next, so no answer may be left on it. */
    if (status == MODEX_OK)
        status = mdx_barrier_finish(&bootstrap->uplink, wait);
    if (client->rank == 0 && bootstrap->ops->withdraw)
        bootstrap->ops->withdraw(bootstrap);
    wait->interrupter = interrupter;
    mdx_buffer_free(&joining.contact);
    return status == MODEX_OK ? check_own_place(client, status) : report_failure(&joining, status);
}
