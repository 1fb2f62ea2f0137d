/* Growing the tree. Every hub asks the root to adopt it; a hub with no room sends it on to one of
 * its children, in turn. So no hub keeps more than MDX_FAN_OUT links, whatever the job's size. */
#include "overlay/links_state.h"

#include "base/log.h"
#include "base/notice.h"

#include <stdio.h>

/* A hub gives up before the root does, and so has a reason to tell. */
enum { ROOTS_EXTRA_MS = 400, LONE_PATIENCE_MS = 20000 };

static void tell_children(const struct mdx_links *links, const struct mdx_frame *frame,
                          struct mdx_blob *blob)
{
    for (int i = 0; i < links->child_count; i++)
        if (links->children[i].link)
            mdx_link_send_frame(links->children[i].link, frame, blob);
}

static void end_growth(struct mdx_links *links, enum mdx_links_stage stage)
{
    links->stage = stage;
    mdx_network_stop_listening(&links->network);
    mdx_timer_cancel(&links->timer);
    mdx_census_free(&links->census);
}

void mdx_links_give_up(struct mdx_links *links, const struct mdx_fault *fault)
{
    if (links->stage == MDX_LINKS_UNUSED)
        return;
    struct mdx_buffer body = {0};
    mdx_fault_write(&body, fault);
    struct mdx_frame frame = {.type = MDX_LINK_GIVE_UP, .body = mdx_buffer_span(&body)};
    if (links->parent.link)
        mdx_link_send_frame(links->parent.link, &frame, NULL);
    tell_children(links, &frame, NULL);
    mdx_buffer_free(&body);
    end_growth(links, MDX_LINKS_UNUSED);
}

static void fail(struct mdx_links *links, modex_status_t status, const char *cause)
{
    struct mdx_fault fault = mdx_fault(status, true, "%s", cause);
    mdx_links_give_up(links, &fault);
    links->config.failed(links->config.context, &fault);
}

/* Each child closes its own link, so that no reset can overtake the word. */
static void fall_back(struct mdx_links *links, const char *why)
{
    if (!links->config.has_launcher) {
        fail(links, MODEX_UNSUPPORTED,
             mdx_fault(MODEX_UNSUPPORTED, true,
                       "%s; without PMI or PMIx, the hosts must reach each other by TCP", why)
                 .text);
        return;
    }
    tell_children(links, &(struct mdx_frame){.type = MDX_LINK_FALLBACK}, NULL);
    mdx_link_close(links->parent.link);
    links->parent.link = NULL;
    end_growth(links, MDX_LINKS_UNUSED);
    links->config.fell_back(links->config.context, why);
}

static void take_plan(struct mdx_links *links, const struct mdx_frame *plan, struct mdx_blob *blob)
{
    tell_children(links, plan, blob);
    end_growth(links, MDX_LINKS_SERVING);
    links->config.planned(links->config.context, plan->body);
}

static void make_plan(struct mdx_links *links)
{
    struct mdx_blob *plan = mdx_blob_new();
    modex_status_t status =
        plan ? mdx_census_write_plan(&links->census, &plan->bytes) : mdx_no_memory();
    if (status == MODEX_OK)
        take_plan(links,
                  &(struct mdx_frame){.type = MDX_LINK_PLAN, .body = mdx_buffer_span(&plan->bytes)},
                  plan);
    else
        fail(links, status, mdx_error());
    mdx_blob_drop(plan);
}

/* With a launcher the root waits for the next hub; without, only to give notice. */
static void renew_patience(struct mdx_links *links)
{
    uint32_t ms = links->config.has_launcher ? mdx_links_patience_ms(links->config.size)
                                             : links->config.settings->stall_ms;
    if (links->is_root && links->started && ms > 0 && links->stage == MDX_LINKS_IN_TREE)
        mdx_timer_set(&links->timer, ms);
}

void mdx_growth_lose_patience(void *context)
{
    struct mdx_links *links = context;
    struct mdx_phrase missing = mdx_census_name_missing(&links->census);
    char why[MDX_ERROR_MAX];
    snprintf(why, sizeof why, "no link from %s reached %s", missing.text, mdx_this_host().text);
    if (links->config.has_launcher)
        fall_back(links, why);
    else
        mdx_notice(mdx_fault(MODEX_TIMED_OUT, false,
                             "%s did not join the job; still waiting (MODEX_TIMEOUT sets a limit)",
                             missing.text)
                       .text);
}

void mdx_links_time_out(struct mdx_links *links)
{
    char cause[MDX_ERROR_MAX];
    if (links->stage != MDX_LINKS_IN_TREE || links->config.has_launcher)
        return;
    if (!links->is_root) {
        mdx_link_send_frame(links->parent.link, &(struct mdx_frame){.type = MDX_LINK_TIME_OUT},
                            NULL);
        return;
    }
    snprintf(cause, sizeof cause, "%s did not join the job in time; timed out",
             mdx_census_name_missing(&links->census).text);
    fail(links, MODEX_TIMED_OUT, cause);
}

static void pass_up(struct mdx_links *links, struct mdx_span registration)
{
    if (!links->is_root) {
        mdx_link_send_frame(links->parent.link,
                            &(struct mdx_frame){.type = MDX_LINK_REGISTER, .body = registration},
                            NULL);
        return;
    }
    modex_status_t status = mdx_census_add(&links->census, registration);
    if (status != MODEX_OK)
        fail(links, status, mdx_error());
    else if (links->census.counted == links->config.size)
        make_plan(links);
    else
        renew_patience(links);
}

void mdx_links_register(struct mdx_links *links, struct mdx_proc *procs, size_t count)
{
    struct mdx_buffer *waiting = &links->unregistered;
    struct mdx_buffer registration = {0};
    mdx_write(waiting, mdx_span(procs, count * sizeof *procs));
    if (links->stage != MDX_LINKS_IN_TREE || (waiting->size == 0 && !waiting->failed))
        return;
    struct mdx_registration head = {(uint32_t)links->config.hub_rank,
                                    .parent = (uint32_t)links->parent.hub_rank};
    if (!waiting->failed)
        mdx_registration_write(&registration, &head, mdx_this_host().text, (void *)waiting->data,
                               waiting->size / sizeof *procs);
    if (waiting->failed || registration.failed)
        fail(links, MODEX_NO_MEMORY, "out of memory");
    else
        pass_up(links, mdx_buffer_span(&registration));
    mdx_buffer_free(waiting);
    mdx_buffer_free(&registration);
}

static void set_obstacle(struct mdx_links *links, const char *cause)
{
    snprintf(links->obstacle, sizeof links->obstacle, "on %s, %.1400s", mdx_this_host().text,
             cause);
}

static bool open_network(struct mdx_links *links)
{
    if (links->network.watchdog || *links->obstacle)
        return !*links->obstacle;
    if (links->config.settings->transport == MDX_LAUNCHER_ONLY)
        set_obstacle(links, "MODEX_TRANSPORT is launcher");
    else if (mdx_network_open(&links->network) != MODEX_OK)
        set_obstacle(links, mdx_error());
    return !*links->obstacle;
}

void mdx_links_prepare(struct mdx_links *links)
{
    open_network(links);
}

void mdx_links_listen(struct mdx_links *links, struct mdx_endpoints *endpoints)
{
    links->is_root = true;
    links->stage = MDX_LINKS_IN_TREE;
    links->parent.hub_rank = links->config.hub_rank;
    links->census.size = links->config.size;
    if (links->config.size > 1 && open_network(links) &&
        mdx_network_listen(&links->network) != MODEX_OK)
        set_obstacle(links, mdx_error());
    *endpoints = links->network.listening;
}

static void dial(struct mdx_links *links, const struct mdx_endpoints *endpoints)
{
    uint32_t patience = links->config.has_launcher
                            ? mdx_links_patience_ms(links->config.size) - ROOTS_EXTRA_MS
                            : LONE_PATIENCE_MS;
    links->parent.endpoints = *endpoints;
    if (endpoints->count == 0) {
        char why[MDX_ERROR_MAX];
        snprintf(why, sizeof why, "%s takes no links",
                 mdx_escape(mdx_text(endpoints->host.text)).text);
        fall_back(links, links->config.has_launcher && links->redirects == 0 ? "" : why);
        return;
    }
    modex_status_t status = mdx_network_dial(&links->network, endpoints, MDX_FOR_PARENT, patience);
    if (status != MODEX_OK)
        fail(links, status, mdx_error());
}

void mdx_links_start(struct mdx_links *links, const struct mdx_endpoints *root)
{
    links->started = true;
    if (links->stage >= MDX_LINKS_SERVING)
        return;
    bool hindered = links->is_root ? *links->obstacle && links->config.has_launcher
                                   : root->count > 0 && !open_network(links);
    if (hindered)
        fall_back(links, links->obstacle);
    else if (links->is_root)
        renew_patience(links);
    else
        dial(links, root);
}

/* A hub takes children only in a job that may have too many hosts for the root. */
void mdx_growth_dialled(struct mdx_links *links, struct mdx_link *link, const char *why)
{
    if (links->stage != MDX_LINKS_SEEKING) {
        mdx_link_close(link);
        return;
    }
    if (!link) {
        fall_back(links, why);
        return;
    }
    if (links->config.size > MDX_FAN_OUT + 1 && mdx_network_listen(&links->network) != MODEX_OK)
        mdx_trace("this hub can take no children: %s", mdx_error());
    struct mdx_buffer body = {0};
    mdx_endpoints_write(&body, &links->network.listening);
    struct mdx_frame join = mdx_link_frame(MDX_LINK_JOIN, 0, (uint32_t)links->config.hub_rank);
    join.body = mdx_buffer_span(&body);
    link->peer = &links->parent;
    links->parent.link = link;
    if (body.failed)
        fail(links, MODEX_NO_MEMORY, "out of memory");
    else
        mdx_link_send_frame(link, &join, NULL);
    mdx_buffer_free(&body);
}

/* A hub that the parent has sent on may be here before the parent's own word that we are adopted.
 */
static void admit(struct mdx_links *links, struct mdx_link *link, const struct mdx_frame *join)
{
    struct mdx_frame answer = mdx_link_frame(MDX_LINK_ADOPTED, 0, (uint32_t)links->config.hub_rank);
    struct mdx_buffer body = {0};
    struct mdx_peer child = {link, .hub_rank = (int)join->link.number};
    if (join->type != MDX_LINK_JOIN || links->stage == MDX_LINKS_UNUSED ||
        (!links->is_root && !links->parent.link) ||
        !mdx_endpoints_read(join->body, &child.endpoints)) {
        mdx_link_close(link);
        return;
    }
    if (links->child_count < MDX_FAN_OUT) {
        link->peer = &links->children[links->child_count];
        links->children[links->child_count++] = child;
    } else {
        mdx_endpoints_write(&body, &links->children[links->redirects++ % MDX_FAN_OUT].endpoints);
        answer = (struct mdx_frame){.type = MDX_LINK_REDIRECT, .body = mdx_buffer_span(&body)};
    }
    mdx_link_send_frame(link, &answer, NULL);
    mdx_buffer_free(&body);
    renew_patience(links);
}

static bool hear_answer(struct mdx_links *links, const struct mdx_frame *frame)
{
    struct mdx_endpoints next;
    if (frame->type == MDX_LINK_ADOPTED) {
        links->parent.hub_rank = (int)frame->link.number;
        links->stage = MDX_LINKS_IN_TREE;
        mdx_links_register(links, NULL, 0);
        return true;
    }
    if (frame->type != MDX_LINK_REDIRECT || links->child_count > 0 ||
        !mdx_endpoints_read(frame->body, &next))
        return false;
    mdx_link_close(links->parent.link);
    links->parent.link = NULL;
    links->redirects += MDX_FAN_OUT;
    dial(links, &next);
    return true;
}

static bool hear_in_tree(struct mdx_links *links, bool from_parent, const struct mdx_frame *frame,
                         struct mdx_blob *blob)
{
    struct mdx_fault fault;
    if (frame->type == MDX_LINK_GIVE_UP && mdx_fault_read(frame->body, &fault))
        fail(links, fault.status, fault.text);
    else if (frame->type == MDX_LINK_REGISTER && !from_parent)
        pass_up(links, frame->body);
    else if (frame->type == MDX_LINK_TIME_OUT && !from_parent)
        mdx_links_time_out(links);
    else if (frame->type == MDX_LINK_PLAN && from_parent)
        take_plan(links, frame, blob);
    else if (frame->type == MDX_LINK_FALLBACK && from_parent)
        fall_back(links, "");
    else
        return false;
    return true;
}

void mdx_growth_receive(struct mdx_links *links, struct mdx_link *link,
                        const struct mdx_frame *frame, struct mdx_blob *blob)
{
    bool from_parent = link->peer == &links->parent;
    if (!link->peer)
        admit(links, link, frame);
    else if (links->stage != MDX_LINKS_UNUSED &&
             !(links->stage == MDX_LINKS_SEEKING && from_parent
                   ? hear_answer(links, frame)
                   : hear_in_tree(links, from_parent, frame, blob)))
        fail(links, MODEX_CORRUPT, "a hub sent an unexpected message; use one modex on all hosts");
}

/* Until it is adopted, a hub has registered no rank, so the root cannot have chosen links. */
void mdx_growth_lose(struct mdx_links *links, struct mdx_peer *peer, int error)
{
    char cause[MDX_ERROR_MAX];
    struct mdx_phrase host = mdx_escape(mdx_text(peer->endpoints.host.text));
    if (error == ENOMEM && links->stage != MDX_LINKS_UNUSED) {
        fail(links, MODEX_NO_MEMORY, "out of memory");
    } else if (links->stage == MDX_LINKS_SEEKING && peer == &links->parent) {
        snprintf(cause, sizeof cause, "%s did not take the link from %s", host.text,
                 mdx_this_host().text);
        fall_back(links, cause);
    } else if (links->stage != MDX_LINKS_UNUSED) {
        snprintf(cause, sizeof cause, "rank %d on %s ended or was cut off while joining the job",
                 peer->hub_rank, host.text);
        fail(links, MODEX_PEER_LOST, cause);
    }
}
