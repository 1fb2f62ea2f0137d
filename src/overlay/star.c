/* The rounds of a job that survives losses. Each host with a surviving member sends its bundle to
 * the root, which sends all bundles back, in one order with the losses.
 *
 * A contribution says how many members its host knew to be lost. A result counts only where that is
 * still the number when it comes, which is so on every host or on none. If not, the loss in between
 * has failed the round, or has made each host contribute again. */
#include "overlay/tree.h"

#include "core/failure.h"
#include "core/loss.h"
#include "core/puts.h"
#include "core/round.h"

/* At the root: what has come for the open round of one group. */
struct mdx_star {
    TAILQ_ENTRY(mdx_star) next;
    struct mdx_message first; /* contribution, without its body */
    struct mdx_tag tag;
    struct mdx_buffer hosts; /* as u32 */
    struct mdx_buffer body;  /* of the result */
};

static void release(struct mdx_tree *tree, struct mdx_star *star)
{
    TAILQ_REMOVE(&tree->stars, star, next);
    mdx_buffer_free(&star->hosts);
    mdx_buffer_free(&star->body);
    free(star);
}

void mdx_star_clear(struct mdx_tree *tree)
{
    for (struct mdx_star *at = TAILQ_FIRST(&tree->stars), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        release(tree, at);
    }
}

/* The round keeps its records, in case it has to contribute again. */
void mdx_star_contribute(void *context, struct mdx_round *round)
{
    struct mdx_tree *tree = context;
    struct mdx_group *group = round->group;
    struct mdx_buffer body = {0};
    struct mdx_bundle head = {round->tag, round->sequence, round->shared.count,
                              .host = group->layout.here};
    int hosts = mdx_group_count_surviving_hosts(tree->core, group);
    struct mdx_message message = {MDX_MSG_CONTRIBUTION,
                                  .star = {group->id, round->sequence, (uint32_t)round->opener,
                                           (uint32_t)round->lost, (uint32_t)hosts}};
    mdx_tag_write(&body, round->tag);
    modex_status_t status = hosts < 0 ? mdx_no_memory() : mdx_buffer_status(&body);
    if (status == MODEX_OK && head.count > 0)
        status = mdx_bundle_write_entry(&body, &head, mdx_buffer_span(&round->shared.bytes),
                                        mdx_tree_codec_for(tree, round, &round->shared));
    if (status == MODEX_OK)
        mdx_sequencer_send(tree, message, &(struct mdx_slice){NULL, mdx_buffer_span(&body)}, 1);
    else
        mdx_failure_raise_error(tree->core, status, mdx_error());
    mdx_buffer_free(&body);
}

/* NULL without memory. */
static struct mdx_star *find_or_add(struct mdx_tree *tree, const struct mdx_message *message,
                                    struct mdx_tag tag)
{
    struct mdx_star *star;
    TAILQ_FOREACH (star, &tree->stars, next)
        if (star->first.star.group == message->star.group)
            break;
    if (star && star->first.star.lost >= message->star.lost)
        return star;
    if (star)
        release(tree, star);
    star = malloc(sizeof *star);
    if (star) {
        *star = (struct mdx_star){.first = {MDX_MSG_RESULT, .star = message->star}, .tag = tag};
        mdx_tag_write(&star->body, tag);
        TAILQ_INSERT_TAIL(&tree->stars, star, next);
    }
    return star;
}

static modex_status_t take_contribution(struct mdx_tree *tree, const struct mdx_message *message,
                                        struct mdx_tag tag, struct mdx_span entry)
{
    struct mdx_core *core = tree->core;
    struct mdx_star *star = find_or_add(tree, message, tag);
    if (!star)
        return mdx_no_memory();
    if (message->star.lost < star->first.star.lost)
        return MODEX_OK;
    if (message->star.sequence != star->first.star.sequence ||
        message->star.hosts != star->first.star.hosts)
        return mdx_fail(MODEX_CORRUPT, "the round does not expect it");
    if (!mdx_tag_equal(tag, star->tag)) {
        struct mdx_fault fault = mdx_mismatch_fault(core, (int)message->star.witness, tag,
                                                    (int)star->first.star.witness, star->tag);
        mdx_failure_raise(core, &fault);
        return MODEX_OK;
    }
    mdx_write32(&star->hosts, message->from);
    mdx_write(&star->body, entry);
    if (star->hosts.failed || star->body.failed)
        return mdx_no_memory();
    size_t hosts = star->hosts.size / sizeof(uint32_t);
    size_t overhead = MDX_TAG_SIZE + hosts * MDX_ENTRY_OVERHEAD;
    modex_status_t status = mdx_check_round_size(
        star->body.size - mdx_min(star->body.size, overhead), core->settings.round_max);
    if (status != MODEX_OK || hosts < message->star.hosts)
        return status;
    mdx_sequencer_multicast(tree, mdx_buffer_span(&star->hosts), star->first,
                            &(struct mdx_slice){NULL, mdx_buffer_span(&star->body)}, 1);
    release(tree, star);
    return MODEX_OK;
}

static modex_status_t read_bundles(const struct mdx_core *core, const struct mdx_round *round,
                                   struct mdx_span entries, struct mdx_buffer *bundles)
{
    modex_status_t status = MODEX_OK;
    for (uint64_t size = 0; status == MODEX_OK && entries.size > 0;) {
        struct mdx_bundle bundle;
        status = mdx_tree_read_bundle(&entries, round->tag, round->sequence, &bundle, &size);
        if (status == MODEX_OK)
            status = mdx_check_round_size(size, core->settings.round_max);
        if (status == MODEX_OK)
            mdx_write(bundles, mdx_span(&bundle, sizeof bundle));
    }
    return status == MODEX_OK ? mdx_buffer_status(bundles) : status;
}

static modex_status_t take_result(struct mdx_core *core, const struct mdx_message *message,
                                  struct mdx_tag tag, struct mdx_span entries)
{
    struct mdx_group *group = mdx_group_find(core, message->star.group);
    struct mdx_round *round = group ? mdx_round_find(core, group, message->star.sequence) : NULL;
    if (group && (uint32_t)mdx_group_count_lost(core, group) > message->star.lost)
        return MODEX_OK;
    if (!round || round->state != MDX_ROUND_CONTRIBUTED || !mdx_tag_equal(tag, round->tag))
        return mdx_fail(MODEX_CORRUPT, "no round expects it");
    struct mdx_buffer bundles = {0};
    modex_status_t status = read_bundles(core, round, entries, &bundles);
    if (status == MODEX_OK)
        mdx_round_complete(core, round, (const void *)bundles.data,
                           bundles.size / sizeof(struct mdx_bundle));
    mdx_buffer_free(&bundles);
    return status;
}

modex_status_t mdx_star_receive(struct mdx_tree *tree, const struct mdx_message *message)
{
    struct mdx_span entries = message->body;
    struct mdx_tag tag;
    if (!mdx_is_healthy(tree->core))
        return MODEX_OK;
    if (!mdx_tag_read(&entries, &tag) || !tag.kind)
        return mdx_fail(MODEX_CORRUPT, "it names no round");
    return message->type == MDX_MSG_CONTRIBUTION ? take_contribution(tree, message, tag, entries)
                                                 : take_result(tree->core, message, tag, entries);
}
