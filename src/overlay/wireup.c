/* Wiring up the tree. Every hub asks the root to adopt it; a hub with no room sends it on to one of
 * its children, in turn. So no hub has more than MDX_FAN_OUT children, whatever the job's size.
 *
 * The root never gives up on a host by a timer. When no more ranks come, it has the hosts in the
 * tree enter a barrier of the launcher. Any other host enters it once it is in the tree too, or has
 * given up. So after the barrier nobody is still trying, and a missing rank means a fallback. */
#include "overlay/state.h"

#include "base/limits.h"
#include "base/log.h"

#include <stdio.h>

static bool is_root(const struct mdx_overlay *overlay)
{
    return overlay->links.is_root;
}

static struct mdx_link *parent_link(const struct mdx_overlay *overlay)
{
    return overlay->neighbours[0].peer.link;
}

static void send_bare(struct mdx_link *link, enum mdx_message_type type)
{
    mdx_link_send(link, (struct mdx_message){.type = type}, NULL);
}

static void tell_children(const struct mdx_overlay *overlay, struct mdx_message message,
                          struct mdx_blob *blob)
{
    for (int i = 1; i <= overlay->child_count; i++)
        mdx_link_send(overlay->neighbours[i].peer.link, message, blob);
}

static void leave_tree(struct mdx_overlay *overlay, bool has_failed)
{
    mdx_overlay_finish(overlay, has_failed);
    mdx_registry_free(&overlay->registry);
    for (int i = 0; i <= overlay->child_count; i++)
        overlay->neighbours[i].peer.link = NULL;
    overlay->links.network.wake(overlay->links.network.context, 0);
}

void mdx_overlay_give_up(struct mdx_overlay *overlay, const struct mdx_fault *fault)
{
    uint8_t room[MDX_FAULT_MAX];
    struct mdx_message message = {MDX_MSG_GIVE_UP, .body = mdx_fault_pack(fault, 0, room)};
    mdx_link_send(parent_link(overlay), message, NULL);
    tell_children(overlay, message, NULL);
    leave_tree(overlay, true);
}

void mdx_wireup_fail(struct mdx_overlay *overlay, modex_status_t status, const char *cause)
{
    struct mdx_fault fault = mdx_fault(status, true, "%s", cause);
    mdx_overlay_give_up(overlay, &fault);
    overlay->config.failed(overlay->config.context, &fault);
}

/* ---- The barrier, and the fallback ---- */

/* A child that has registered no rank may still give up, and is left out. */
static void order_barrier(struct mdx_overlay *overlay)
{
    if (overlay->barrier != MDX_NO_BARRIER)
        return;
    overlay->barrier = MDX_IN_BARRIER;
    for (int i = 1; i <= overlay->child_count; i++)
        if (overlay->neighbours[i].has_registered)
            send_bare(overlay->neighbours[i].peer.link, MDX_MSG_BARRIER);
    overlay->config.order_barrier(overlay->config.context);
}

static void fall_back(struct mdx_overlay *overlay)
{
    tell_children(overlay, (struct mdx_message){.type = MDX_MSG_FALLBACK}, NULL);
    leave_tree(overlay, false);
    overlay->config.fell_back(overlay->config.context, overlay->reason);
}

/* Links keep their order, so every registration has reached the root before this does. */
static void report_barrier(struct mdx_overlay *overlay)
{
    if (overlay->barrier != MDX_PAST_BARRIER)
        return;
    for (int i = 1; i <= overlay->child_count; i++)
        if (overlay->neighbours[i].has_registered && !overlay->neighbours[i].has_passed)
            return;
    overlay->barrier = MDX_BARRIER_REPORTED;
    if (is_root(overlay) || overlay->stage == MDX_OVERLAY_GIVEN_UP)
        fall_back(overlay);
    else
        send_bare(parent_link(overlay), MDX_MSG_PASSED);
}

void mdx_overlay_pass_barrier(struct mdx_overlay *overlay)
{
    if (overlay->barrier != MDX_IN_BARRIER || overlay->stage >= MDX_OVERLAY_SERVING)
        return;
    overlay->barrier = MDX_PAST_BARRIER;
    report_barrier(overlay);
}

struct mdx_fault mdx_overlay_refusal(const char *why)
{
    return mdx_fault(MODEX_UNSUPPORTED, true,
                     "%s; without PMI or PMIx, the hosts must reach each other by TCP", why);
}

/* Only before this hub is adopted: it has registered no rank, so the root cannot choose links. */
static void give_up_on_links(struct mdx_overlay *overlay, const char *why)
{
    if (!overlay->config.has_launcher) {
        mdx_wireup_fail(overlay, MODEX_UNSUPPORTED, mdx_overlay_refusal(why).text);
        return;
    }
    if (why != overlay->reason)
        snprintf(overlay->reason, sizeof overlay->reason, "%s", why);
    mdx_link_finish(parent_link(overlay), false);
    overlay->neighbours[0].peer.link = NULL;
    overlay->stage = MDX_OVERLAY_GIVEN_UP;
    order_barrier(overlay);
}

/* ---- Registering ranks ---- */

static void take_node_map(struct mdx_overlay *overlay, struct mdx_message map,
                          struct mdx_blob *blob)
{
    tell_children(overlay, map, blob);
    overlay->stage = MDX_OVERLAY_SERVING;
    mdx_registry_free(&overlay->registry);
    overlay->links.network.wake(overlay->links.network.context, 0);
    overlay->config.mapped(overlay->config.context, map.body);
}

static void make_node_map(struct mdx_overlay *overlay)
{
    struct mdx_blob *map = mdx_blob_new();
    modex_status_t status =
        map ? mdx_registry_write_map(&overlay->registry, &map->bytes) : mdx_no_memory();
    if (status == MODEX_OK)
        take_node_map(overlay,
                      (struct mdx_message){MDX_MSG_NODE_MAP, .body = mdx_buffer_span(&map->bytes)},
                      map);
    else
        mdx_wireup_fail(overlay, status, mdx_error());
    mdx_blob_drop(map);
}

static void note_news(struct mdx_overlay *overlay)
{
    const struct mdx_network *network = &overlay->links.network;
    overlay->news_at = network->now(network->context);
    network->wake(network->context, overlay->news_at + MDX_WIRE_UP_QUIET_MS);
}

static void pass_up(struct mdx_overlay *overlay, struct mdx_span registration)
{
    if (!is_root(overlay)) {
        mdx_link_send(parent_link(overlay),
                      (struct mdx_message){MDX_MSG_REGISTER, .body = registration}, NULL);
        return;
    }
    modex_status_t status = mdx_registry_add(&overlay->registry, registration);
    if (status != MODEX_OK)
        mdx_wireup_fail(overlay, status, mdx_error());
    else if (overlay->registry.counted == overlay->config.size)
        make_node_map(overlay);
    else
        note_news(overlay);
}

void mdx_overlay_register(struct mdx_overlay *overlay, struct mdx_proc *procs, size_t count)
{
    struct mdx_buffer *waiting = &overlay->unregistered;
    struct mdx_buffer registration = {0};
    mdx_write(waiting, mdx_span(procs, count * sizeof *procs));
    if (overlay->stage != MDX_OVERLAY_IN_TREE || (waiting->size == 0 && !waiting->failed))
        return;
    struct mdx_registration head = {(uint32_t)overlay->config.hub_rank,
                                    .parent = (uint32_t)overlay->neighbours[0].peer.hub_rank};
    if (!waiting->failed)
        mdx_registration_write(&registration, &head, overlay->config.host.text,
                               (void *)waiting->data, waiting->size / sizeof *procs);
    if (waiting->failed || registration.failed)
        mdx_wireup_fail(overlay, MODEX_NO_MEMORY, "out of memory");
    else
        pass_up(overlay, mdx_buffer_span(&registration));
    mdx_buffer_free(waiting);
    mdx_buffer_free(&registration);
}

/* ---- Finding a parent ---- */

static void set_reason(struct mdx_overlay *overlay, const char *cause)
{
    snprintf(overlay->reason, sizeof overlay->reason, "on %s, %.1400s", overlay->config.host.text,
             cause);
}

void mdx_overlay_prepare(struct mdx_overlay *overlay)
{
    const struct mdx_network *network = &overlay->links.network;
    if (overlay->is_prepared)
        return;
    overlay->is_prepared = true;
    if (overlay->config.settings->transport == MDX_LAUNCHER_ONLY)
        set_reason(overlay, "MODEX_TRANSPORT is launcher");
    else if (mdx_cipher_prepare() != MODEX_OK ||
             network->addresses(network->context, &overlay->links.addresses) != MODEX_OK)
        set_reason(overlay, mdx_error());
}

const char *mdx_overlay_obstacle(const struct mdx_overlay *overlay)
{
    return overlay->reason;
}

void mdx_overlay_listen(struct mdx_overlay *overlay, struct mdx_endpoints *endpoints)
{
    overlay->links.is_root = true;
    overlay->stage = MDX_OVERLAY_IN_TREE;
    overlay->neighbours[0].peer.hub_rank = overlay->config.hub_rank;
    overlay->registry.size = overlay->config.size;
    if (overlay->config.size > 1) {
        mdx_overlay_prepare(overlay);
        if (!*overlay->reason && mdx_overlay_open_ports(overlay) != MODEX_OK)
            set_reason(overlay, mdx_error());
    }
    *endpoints = overlay->listening;
}

static void dial(struct mdx_overlay *overlay, const struct mdx_endpoints *endpoints, uint32_t hub)
{
    struct mdx_neighbour *parent = &overlay->neighbours[0];
    parent->endpoints = *endpoints;
    parent->peer.hub_rank = (int)hub;
    mdx_link_finish(parent->peer.link, false);
    parent->peer.link = NULL;
    overlay->has_asked = false;
    if (endpoints->count == 0) {
        bool root_knows = overlay->config.has_launcher && hub == MDX_ROOT_HUB;
        give_up_on_links(overlay, root_knows ? ""
                                             : mdx_fault(MODEX_UNSUPPORTED, true,
                                                         "%s takes no links", endpoints->host.text)
                                                   .text);
        return;
    }
    parent->peer.link = mdx_link_dial(&overlay->links, 0, endpoints, hub);
    if (!parent->peer.link) {
        mdx_wireup_fail(overlay, MODEX_NO_MEMORY, "out of memory");
        return;
    }
    parent->peer.link->peer = parent;
    overlay->dialled_at = overlay->links.now;
}

void mdx_overlay_start(struct mdx_overlay *overlay, const struct mdx_endpoints *root)
{
    overlay->is_started = true;
    overlay->root = *root;
    if (overlay->stage != (is_root(overlay) ? MDX_OVERLAY_IN_TREE : MDX_OVERLAY_SEEKING))
        return;
    if (is_root(overlay)) {
        note_news(overlay);
        if (*overlay->reason && overlay->config.has_launcher)
            order_barrier(overlay);
        return;
    }
    if (root->count > 0)
        mdx_overlay_prepare(overlay);
    if (root->count > 0 && *overlay->reason)
        give_up_on_links(overlay, overlay->reason);
    else
        dial(overlay, root, MDX_ROOT_HUB);
}

/* Only a hub that is adopted is sent children. */
static bool is_adopted(const struct mdx_overlay *overlay)
{
    return overlay->stage != MDX_OVERLAY_SEEKING || overlay->child_count > 0;
}

/* A hub takes children only in a job that may have too many hosts for the root. It opens no port
 * before its own link is up, so that a job which falls back has none. */
void mdx_wireup_connected(void *context, struct mdx_link *link)
{
    struct mdx_overlay *overlay = context;
    struct mdx_buffer body = {0};
    if (overlay->stage != MDX_OVERLAY_SEEKING || link != parent_link(overlay))
        return;
    overlay->has_asked = true;
    if (overlay->config.size > overlay->config.fan_out + 1 &&
        mdx_overlay_open_ports(overlay) != MODEX_OK)
        mdx_trace("this hub can take no children: %s", mdx_error());
    mdx_endpoints_write(&body, &overlay->listening);
    if (body.failed)
        mdx_wireup_fail(overlay, MODEX_NO_MEMORY, "out of memory");
    else
        mdx_link_send(parent_link(overlay),
                      (struct mdx_message){MDX_MSG_JOIN,
                                           .wire_up.hub = (uint32_t)overlay->config.hub_rank,
                                           .body = mdx_buffer_span(&body)},
                      NULL);
    mdx_buffer_free(&body);
}

/* Children that cannot listen are passed over, if any can. */
static const struct mdx_neighbour *next_child(struct mdx_overlay *overlay)
{
    const struct mdx_neighbour *child = NULL;
    for (int tries = 0; tries < overlay->child_count; tries++) {
        child = &overlay->neighbours[1 + overlay->redirects++ % (unsigned)overlay->child_count];
        if (child->peer.link && child->endpoints.count > 0)
            break;
    }
    return child;
}

bool mdx_wireup_redirect(void *context, struct mdx_message *message, struct mdx_buffer *body)
{
    struct mdx_overlay *overlay = context;
    if (overlay->stage >= MDX_OVERLAY_GIVEN_UP || overlay->child_count < overlay->config.fan_out)
        return false;
    const struct mdx_neighbour *next = next_child(overlay);
    mdx_endpoints_write(body, &next->endpoints);
    *message = (struct mdx_message){MDX_MSG_REDIRECT, .wire_up.hub = (uint32_t)next->peer.hub_rank,
                                    .body = mdx_buffer_span(body)};
    note_news(overlay);
    return true;
}

/* A hub that the parent has sent on may be here before the parent's word that we are adopted. */
static void admit(struct mdx_overlay *overlay, struct mdx_link *link,
                  const struct mdx_message *join)
{
    struct mdx_message answer = {MDX_MSG_ADOPTED,
                                 .wire_up.hub = (uint32_t)overlay->config.hub_rank};
    struct mdx_neighbour child = {.peer = {link, .hub_rank = (int)join->wire_up.hub}};
    struct mdx_buffer body = {0};
    if (join->type != MDX_MSG_JOIN || (!is_root(overlay) && !overlay->has_asked) ||
        !mdx_endpoints_read(join->body, &child.endpoints)) {
        mdx_link_close(link);
        return;
    }
    if (!mdx_wireup_redirect(overlay, &answer, &body)) {
        overlay->neighbours[++overlay->child_count] = child;
        link->peer = &overlay->neighbours[overlay->child_count];
        note_news(overlay);
    }
    if (body.failed)
        mdx_wireup_fail(overlay, MODEX_NO_MEMORY, "out of memory");
    else
        mdx_link_send(link, answer, NULL);
    mdx_buffer_free(&body);
}

static bool hear_answer(struct mdx_overlay *overlay, const struct mdx_message *message)
{
    struct mdx_endpoints next;
    if (message->type == MDX_MSG_ADOPTED) {
        overlay->neighbours[0].peer.hub_rank = (int)message->wire_up.hub;
        overlay->stage = MDX_OVERLAY_IN_TREE;
        parent_link(overlay)->wants_lifeline = true;
        overlay->links.network.wake(overlay->links.network.context, 0);
        mdx_overlay_register(overlay, NULL, 0);
        return true;
    }
    if (message->type != MDX_MSG_REDIRECT || overlay->child_count > 0 ||
        !mdx_endpoints_read(message->body, &next))
        return false;
    dial(overlay, &next, message->wire_up.hub);
    return true;
}

static bool hear_parent(struct mdx_overlay *overlay, const struct mdx_message *message,
                        struct mdx_blob *blob)
{
    if (overlay->stage == MDX_OVERLAY_SEEKING)
        return hear_answer(overlay, message);
    if (message->type == MDX_MSG_NODE_MAP)
        take_node_map(overlay, *message, blob);
    else if (message->type == MDX_MSG_BARRIER && overlay->config.has_launcher)
        order_barrier(overlay);
    else if (message->type == MDX_MSG_FALLBACK && overlay->barrier == MDX_BARRIER_REPORTED)
        fall_back(overlay);
    else
        return false;
    return true;
}

static bool hear_child(struct mdx_overlay *overlay, struct mdx_neighbour *child,
                       const struct mdx_message *message)
{
    if (message->type == MDX_MSG_REGISTER) {
        if (!child->has_registered && overlay->barrier != MDX_NO_BARRIER)
            send_bare(child->peer.link, MDX_MSG_BARRIER);
        child->has_registered = true;
        pass_up(overlay, message->body);
    } else if (message->type == MDX_MSG_PASSED) {
        child->has_passed = true;
        report_barrier(overlay);
    } else if (message->type == MDX_MSG_TIME_OUT) {
        mdx_overlay_time_out(overlay);
    } else {
        return false;
    }
    return true;
}

void mdx_wireup_receive(struct mdx_overlay *overlay, struct mdx_link *link,
                        const struct mdx_message *message, struct mdx_blob *blob)
{
    struct mdx_fault fault;
    if (!link->peer)
        admit(overlay, link, message);
    else if (message->type == MDX_MSG_GIVE_UP && mdx_fault_read(message->body, 0, &fault))
        mdx_wireup_fail(overlay, fault.status, fault.text);
    else if (!(link == parent_link(overlay) ? hear_parent(overlay, message, blob)
                                            : hear_child(overlay, link->peer, message)))
        mdx_wireup_fail(overlay, MODEX_CORRUPT, "a hub sent an unexpected message");
}

/* ---- Hosts that do not come ---- */

void mdx_wireup_lose(struct mdx_overlay *overlay, struct mdx_neighbour *neighbour,
                     enum mdx_link_state fate)
{
    bool is_parent = neighbour == overlay->neighbours;
    const char *host = neighbour->endpoints.host.text;
    if (is_parent && !is_adopted(overlay) && overlay->config.may_be_stale) {
        dial(overlay, &neighbour->endpoints, (uint32_t)neighbour->peer.hub_rank);
        if (parent_link(overlay))
            parent_link(overlay)->dial->next_at = overlay->links.now + MDX_RETRY_MS;
    } else if (is_parent && !is_adopted(overlay)) {
        give_up_on_links(overlay,
                         mdx_fault(MODEX_PEER_LOST, true, "%s did not take the link from %s", host,
                                   overlay->config.host.text)
                             .text);
    } else if (is_parent || neighbour->has_registered || fate == MDX_LINK_DEAD) {
        mdx_wireup_fail(overlay, MODEX_PEER_LOST,
                        mdx_fault(MODEX_PEER_LOST, true,
                                  "rank %d on %s ended while joining the job",
                                  neighbour->peer.hub_rank, host)
                            .text);
    }
}

static struct mdx_fault describe_silence(const struct mdx_overlay *overlay,
                                         const struct mdx_neighbour *neighbour)
{
    const struct mdx_link *link = neighbour->peer.link;
    struct mdx_buffer errors = {0};
    if (link->dial && !link->was_up)
        mdx_dial_explain(link->dial, &errors);
    else
        mdx_printf(&errors, "no answer");
    struct mdx_fault words =
        mdx_fault(MODEX_PEER_LOST, true, "%s cannot reach %s (%.*s)", overlay->config.host.text,
                  neighbour->endpoints.host.text, MDX_SPAN_ARGS(mdx_buffer_span(&errors)));
    mdx_buffer_free(&errors);
    return words;
}

void mdx_overlay_time_out(struct mdx_overlay *overlay)
{
    const struct mdx_link *parent = parent_link(overlay);
    if (overlay->stage >= MDX_OVERLAY_GIVEN_UP || overlay->config.has_launcher)
        return;
    if (is_root(overlay))
        mdx_wireup_fail(overlay, MODEX_TIMED_OUT,
                        mdx_fault(MODEX_TIMED_OUT, true,
                                  "%s did not join the job in time; timed out",
                                  mdx_registry_name_missing(&overlay->registry).text)
                            .text);
    else if (parent && parent->silent_since)
        mdx_wireup_fail(overlay, MODEX_TIMED_OUT,
                        mdx_fault(MODEX_TIMED_OUT, true, "%s; timed out",
                                  describe_silence(overlay, overlay->neighbours).text)
                            .text);
    else
        send_bare(parent_link(overlay), MDX_MSG_TIME_OUT);
}

/* The joining needs every link of the tree. */
static void watch_link(struct mdx_overlay *overlay, struct mdx_neighbour *neighbour)
{
    struct mdx_links *links = &overlay->links;
    int64_t since = neighbour->peer.link->silent_since;
    neighbour->noticed &= since != 0;
    if (since && links->timeout_ms && mdx_links_is_due(links, since + links->timeout_ms)) {
        mdx_wireup_fail(overlay, MODEX_PEER_LOST,
                        mdx_fault(MODEX_PEER_LOST, true,
                                  "%s, and has tried for %g s to join the job (MODEX_LINK_TIMEOUT)",
                                  describe_silence(overlay, neighbour).text,
                                  links->timeout_ms / 1e3)
                            .text);
    } else if (since && !neighbour->noticed &&
               mdx_links_is_due(links, since + MDX_SILENCE_NOTICE_MS)) {
        neighbour->noticed = true;
        overlay->config.say(overlay->config.context,
                            mdx_fault(MODEX_PEER_LOST, false, "%s; still trying to join the job",
                                      describe_silence(overlay, neighbour).text)
                                .text);
    }
}

/* A host whose kernel answers is not silent: its hub may be busy, or stopped. */
static bool has_waited_for_links(struct mdx_overlay *overlay)
{
    struct mdx_links *links = &overlay->links;
    const struct mdx_link *link = parent_link(overlay);
    int64_t since = link->was_up ? link->silent_since : link->dial->answered_at;
    return since && (mdx_links_is_due(links, since + MDX_FALLBACK_MS) ||
                     (links->timeout_ms > MDX_FALLBACK_MS &&
                      mdx_links_is_due(links, overlay->dialled_at + links->timeout_ms)));
}

static void seek(struct mdx_overlay *overlay)
{
    const struct mdx_overlay_config *config = &overlay->config;
    const struct mdx_link *link = parent_link(overlay);
    bool is_refused = !link->was_up && mdx_dial_is_refused(link->dial) && !config->may_be_stale;
    if (is_refused || (config->has_launcher && has_waited_for_links(overlay)))
        give_up_on_links(overlay, describe_silence(overlay, overlay->neighbours).text);
    else if (!config->has_launcher)
        watch_link(overlay, overlay->neighbours);
}

static void await_ranks(struct mdx_overlay *overlay)
{
    const struct mdx_overlay_config *config = &overlay->config;
    uint32_t quiet = config->has_launcher
                         ? MDX_WIRE_UP_QUIET_MS
                         : (uint32_t)mdx_min(config->settings->stall_ms, MDX_SILENCE_NOTICE_MS);
    if (!overlay->news_at || !quiet || !mdx_links_is_due(&overlay->links, overlay->news_at + quiet))
        return;
    overlay->news_at = 0;
    if (config->has_launcher)
        order_barrier(overlay);
    else
        config->say(
            config->context,
            mdx_fault(MODEX_TIMED_OUT, false,
                      "%s did not join the job; still waiting (MODEX_TIMEOUT sets a limit). %s%s",
                      mdx_registry_name_missing(&overlay->registry).text,
                      *overlay->reason ? "No other host can join: "
                                       : "A task that has failed says why in its own output",
                      overlay->reason)
                .text);
}

void mdx_wireup_progress(struct mdx_overlay *overlay)
{
    bool has_parent = is_adopted(overlay);
    if (is_root(overlay))
        await_ranks(overlay);
    else if (!has_parent)
        seek(overlay);
    for (int i = 0; has_parent && i <= overlay->child_count; i++) {
        struct mdx_neighbour *neighbour = &overlay->neighbours[i];
        if (neighbour->peer.link && (i == 0 || neighbour->has_registered))
            watch_link(overlay, neighbour);
    }
}
