/* A round's bundles go up the tree of its group's hosts and down again, and cross each link once.
 * The pieces of an all-to-all go straight to their hosts, and only their counts take that way.
 *
 * A large round comes down a pipeline instead. It completes only once every host has all of it,
 * since a hub whose ranks end may leave, and must by then have nothing to pass on. */
#include "overlay/pipeline.h"

#include "core/failure.h"
#include "core/puts.h"
#include "core/round.h"

enum stage {
    GATHERING, /* from this host's members and from its children */
    SENT_UP,
    PIPELINED, /* until this host and its children have every chunk */
    RECEIVED,
    SPREAD, /* only the pieces of an all-to-all may still be due */
};

/* Bundles as they came, each behind its host and length. */
struct part {
    int from; /* which need not get them back; -1 for what goes no further */
    struct mdx_slice entries;
};

struct mdx_allgather {
    TAILQ_ENTRY(mdx_allgather) next;
    uint64_t group;
    uint32_t sequence;
    enum stage stage;
    struct mdx_round *round; /* once this host has contributed */
    struct mdx_tag tag;      /* its kind is 0 before the first word */
    int witness;             /* a process that has that tag */
    int children_heard, children_served;
    uint32_t pieces_heard;
    uint64_t size;
    struct mdx_buffer parts, bundles;
    struct mdx_buffer counts; /* of an all-to-all: the pieces that each host is due, as u32 */
    struct mdx_pipeline pipeline;
};

/* A group on fewer hosts than the job has a tree of its own. */
static struct mdx_branch branch_in(const struct mdx_tree *tree, const struct mdx_group *group)
{
    if (mdx_group_spans_job(tree->core, group))
        return tree->branch;
    int here = group->layout.here;
    struct mdx_branch branch = {.parent =
                                    here ? mdx_group_host(group, (here - 1) / MDX_FAN_OUT) : -1};
    for (int child = here * MDX_FAN_OUT + 1;
         child < group->layout.host_count && branch.child_count < MDX_FAN_OUT; child++)
        branch.children[branch.child_count++] = mdx_group_host(group, child);
    return branch;
}

static size_t part_count(const struct mdx_allgather *allgather)
{
    return allgather->parts.size / sizeof(struct part);
}

static const struct part *part_at(const struct mdx_allgather *allgather, size_t index)
{
    return (const struct part *)(const void *)allgather->parts.data + index;
}

static void drop_parts(struct mdx_allgather *allgather)
{
    for (size_t i = 0; i < part_count(allgather); i++)
        mdx_blob_drop(part_at(allgather, i)->entries.blob);
    mdx_buffer_free(&allgather->parts);
    mdx_buffer_free(&allgather->bundles);
    allgather->size = 0;
}

static void release(struct mdx_tree *tree, struct mdx_allgather *allgather)
{
    drop_parts(allgather);
    mdx_blob_drop(allgather->pipeline.stream);
    mdx_buffer_free(&allgather->counts);
    TAILQ_REMOVE(&tree->allgathers, allgather, next);
    free(allgather);
}

void mdx_allgather_clear(struct mdx_tree *tree)
{
    for (struct mdx_allgather *at = TAILQ_FIRST(&tree->allgathers), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        release(tree, at);
    }
    mdx_codec_free(&tree->codec);
}

/* NULL without memory. */
static struct mdx_allgather *find_or_add(struct mdx_tree *tree, uint64_t group, uint32_t sequence)
{
    struct mdx_allgather *allgather;
    TAILQ_FOREACH (allgather, &tree->allgathers, next)
        if (allgather->group == group && allgather->sequence == sequence)
            return allgather;
    allgather = malloc(sizeof *allgather);
    if (allgather) {
        *allgather = (struct mdx_allgather){.group = group, .sequence = sequence};
        TAILQ_INSERT_TAIL(&tree->allgathers, allgather, next);
    }
    return allgather;
}

static void check_tag(struct mdx_tree *tree, struct mdx_allgather *allgather, struct mdx_tag tag,
                      int witness)
{
    if (!allgather->tag.kind) {
        allgather->tag = tag;
        allgather->witness = witness;
    } else if (!mdx_tag_equal(tag, allgather->tag)) {
        struct mdx_fault fault =
            mdx_mismatch_fault(tree->core, witness, tag, allgather->witness, allgather->tag);
        mdx_failure_raise(tree->core, &fault);
    }
}

static modex_status_t take_bundle(const struct mdx_core *core, struct mdx_allgather *allgather,
                                  struct mdx_span *entries)
{
    struct mdx_bundle bundle;
    modex_status_t status = mdx_tree_read_bundle(entries, allgather->tag, allgather->sequence,
                                                 &bundle, &allgather->size);
    if (status != MODEX_OK)
        return status;
    mdx_write(&allgather->bundles, mdx_span(&bundle, sizeof bundle));
    return mdx_check_round_size(allgather->size, core->settings.round_max);
}

static modex_status_t take_part(const struct mdx_core *core, struct mdx_allgather *allgather,
                                struct part part)
{
    if (part.entries.span.size == 0)
        return MODEX_OK;
    mdx_write(&allgather->parts, mdx_span(&part, sizeof part));
    modex_status_t status = mdx_buffer_status(&allgather->parts);
    if (status == MODEX_OK)
        mdx_blob_share(part.entries.blob);
    while (status == MODEX_OK && part.entries.span.size > 0)
        status = take_bundle(core, allgather, &part.entries.span);
    return status == MODEX_OK ? mdx_buffer_status(&allgather->bundles) : status;
}

static struct mdx_message message_of(const struct mdx_allgather *allgather,
                                     enum mdx_message_type type)
{
    return (struct mdx_message){type, .round = {allgather->group, allgather->sequence,
                                                .witness = (uint32_t)allgather->witness}};
}

/* `parts[0]` is ours to fill. */
static void send_parts(struct mdx_tree *tree, const struct mdx_allgather *allgather,
                       enum mdx_message_type type, int host, struct mdx_slice *parts, size_t count)
{
    struct mdx_buffer head = {0};
    mdx_tag_write(&head, allgather->tag);
    if (type != MDX_MSG_PIECES)
        mdx_write(&head, mdx_buffer_span(&allgather->counts));
    parts[0] = (struct mdx_slice){NULL, mdx_buffer_span(&head)};
    if (mdx_tree_check(tree, &head))
        mdx_tree_send_cards(tree, host, message_of(allgather, type), parts, count);
    mdx_buffer_free(&head);
}

static void send_what_it_lacks(struct mdx_tree *tree, const struct mdx_allgather *allgather,
                               enum mdx_message_type type, int host)
{
    struct mdx_slice parts[MDX_MESSAGE_PARTS_MAX];
    size_t count = 1;
    for (size_t i = 0; !allgather->pipeline.tree && i < part_count(allgather); i++)
        if (part_at(allgather, i)->from >= 0 && part_at(allgather, i)->from != host)
            parts[count++] = part_at(allgather, i)->entries;
    send_parts(tree, allgather, type, host, parts, count);
}

static void spread(struct mdx_tree *tree, struct mdx_allgather *allgather)
{
    struct mdx_branch branch = branch_in(tree, allgather->round->group);
    allgather->stage = SPREAD;
    for (int i = 0; i < branch.child_count; i++)
        send_what_it_lacks(tree, allgather, MDX_MSG_SPREAD, branch.children[i]);
}

static void spread_from_top(struct mdx_tree *tree, struct mdx_allgather *allgather)
{
    const struct mdx_group *group = allgather->round->group;
    struct mdx_slice parts[MDX_MESSAGE_PARTS_MAX];
    struct mdx_message chunk = message_of(allgather, MDX_MSG_CHUNK);
    size_t count = allgather->tag.kind == MDX_ALLTOALL ? 0 : part_count(allgather);
    for (size_t i = 0; i < count; i++) {
        parts[i] = part_at(allgather, i)->entries;
        chunk.round.size += parts[i].span.size;
    }
    if (!mdx_pipeline_pays(group->layout.host_count, chunk.round.size, tree->links.chunk_size)) {
        spread(tree, allgather);
        return;
    }
    allgather->stage = PIPELINED;
    allgather->pipeline = (struct mdx_pipeline){tree, group, chunk, .stream = NULL};
    mdx_pipeline_send(&allgather->pipeline, parts, count);
}

static void advance(struct mdx_tree *tree, struct mdx_allgather *allgather)
{
    struct mdx_round *round = allgather->round;
    if (!round || !mdx_is_healthy(tree->core))
        return;
    struct mdx_branch branch = branch_in(tree, round->group);
    if (allgather->stage == GATHERING && allgather->children_heard == branch.child_count) {
        allgather->stage = SENT_UP;
        if (branch.parent < 0)
            spread_from_top(tree, allgather);
        else
            send_what_it_lacks(tree, allgather, MDX_MSG_GATHER, branch.parent);
    }
    if (allgather->stage == PIPELINED && allgather->children_served == branch.child_count) {
        if (branch.parent < 0) {
            spread(tree, allgather);
        } else if (mdx_pipeline_is_whole(&allgather->pipeline)) {
            allgather->stage = RECEIVED;
            mdx_tree_send(tree, branch.parent, message_of(allgather, MDX_MSG_RECEIVED));
        }
    }
    const uint32_t *counts = (const void *)allgather->counts.data;
    if (allgather->stage != SPREAD ||
        (allgather->counts.size && allgather->pieces_heard < counts[round->group->layout.here]))
        return;
    mdx_round_complete(tree->core, round, (const void *)allgather->bundles.data,
                       allgather->bundles.size / sizeof(struct mdx_bundle));
    release(tree, allgather);
}

/* The entry of this host's bundle, or nothing if it has no card. Uses the records up. */
static modex_status_t pack(struct mdx_tree *tree, const struct mdx_round *round,
                           struct mdx_records *records, struct mdx_blob **blob)
{
    *blob = mdx_blob_new();
    if (!*blob || records->bytes.failed)
        return mdx_no_memory();
    if (records->count == 0)
        return MODEX_OK;
    struct mdx_bundle head = {round->tag, round->sequence, records->count,
                              .host = round->group->layout.here};
    modex_status_t status =
        mdx_bundle_write_entry(&(*blob)->bytes, &head, mdx_buffer_span(&records->bytes),
                               mdx_tree_codec_for(tree, round, records));
    mdx_records_clear(records);
    return status;
}

/* Counts that come up the tree are summed, and the sums that come down replace them. */
static modex_status_t add_counts(struct mdx_allgather *allgather, size_t size, struct mdx_span more,
                                 bool replace)
{
    if (allgather->counts.size == 0)
        mdx_write_zeros(&allgather->counts, size);
    if (allgather->counts.failed)
        return mdx_no_memory();
    if (allgather->counts.size != size || size == 0 || size % sizeof(uint32_t) != 0)
        return mdx_fail(MODEX_CORRUPT,
                        "an all-to-all counts the pieces of other hosts than its own");
    uint32_t *sum = (void *)allgather->counts.data;
    for (uint32_t count; mdx_read32(&more, &count); sum++)
        *sum = count + (replace ? 0 : *sum);
    return MODEX_OK;
}

/* Each host gets only what is for its own ranks, and no message if that is nothing. */
static modex_status_t send_pieces(struct mdx_tree *tree, struct mdx_allgather *allgather)
{
    struct mdx_round *round = allgather->round;
    const struct mdx_layout *layout = &round->group->layout;
    struct mdx_records *pieces = calloc((size_t)layout->host_count, sizeof *pieces);
    if (!pieces)
        return mdx_no_memory();
    struct mdx_record record;
    for (size_t at = 0;
         mdx_record_read(mdx_buffer_span(&round->shared.bytes), MDX_ALLTOALL, &at, &record);)
        mdx_records_add(&pieces[mdx_layout_host_of(layout, (int)record.destination)], &record);
    mdx_records_clear(&round->shared);
    modex_status_t status = add_counts(allgather, (size_t)layout->host_count * sizeof(uint32_t),
                                       mdx_span(NULL, 0), false);
    for (int step = 1; step < layout->host_count; step++) {
        int host = (layout->here + step) % layout->host_count;
        struct mdx_blob *blob = NULL;
        bool is_empty = pieces[host].count == 0 && !pieces[host].bytes.failed;
        if (status == MODEX_OK && !is_empty)
            status = pack(tree, round, &pieces[host], &blob);
        if (status == MODEX_OK && !is_empty) {
            ((uint32_t *)(void *)allgather->counts.data)[host]++;
            send_parts(tree, allgather, MDX_MSG_PIECES, mdx_group_host(round->group, host),
                       (struct mdx_slice[]){{0}, mdx_blob_slice(blob)}, 2);
        }
        mdx_blob_drop(blob);
        mdx_records_clear(&pieces[host]);
    }
    free(pieces);
    return status;
}

static modex_status_t add_own_cards(struct mdx_tree *tree, struct mdx_allgather *allgather)
{
    struct mdx_round *round = allgather->round;
    if (round->tag.kind == MDX_ALLTOALL)
        return send_pieces(tree, allgather);
    struct mdx_blob *blob;
    modex_status_t status = pack(tree, round, &round->shared, &blob);
    if (status == MODEX_OK)
        status = take_part(tree->core, allgather,
                           (struct part){tree->core->layout.here, mdx_blob_slice(blob)});
    mdx_blob_drop(blob);
    return status;
}

void mdx_allgather_contribute(void *context, struct mdx_round *round)
{
    struct mdx_tree *tree = context;
    struct mdx_allgather *allgather = find_or_add(tree, round->group->id, round->sequence);
    modex_status_t status = allgather ? MODEX_OK : mdx_no_memory();
    if (status == MODEX_OK) {
        allgather->round = round;
        check_tag(tree, allgather, round->tag, round->opener);
    }
    if (status == MODEX_OK && mdx_is_healthy(tree->core))
        status = add_own_cards(tree, allgather);
    if (status == MODEX_OK)
        advance(tree, allgather);
    else
        mdx_failure_raise_error(tree->core, status, mdx_error());
}

static bool is_expected(const struct mdx_allgather *allgather, enum mdx_message_type type)
{
    if (type == MDX_MSG_GATHER)
        return allgather->stage == GATHERING && allgather->children_heard < MDX_FAN_OUT;
    return type == MDX_MSG_SPREAD ? allgather->stage == SENT_UP || allgather->stage == RECEIVED
                                  : allgather->tag.kind == MDX_ALLTOALL;
}

/* The stream has this host's own bundles too. A child may have all of it before we have any. */
static modex_status_t take_pipelined(struct mdx_tree *tree, const struct mdx_message *message)
{
    struct mdx_allgather *allgather =
        find_or_add(tree, message->round.group, message->round.sequence);
    if (!allgather)
        return mdx_no_memory();
    struct mdx_pipeline *pipeline = &allgather->pipeline;
    bool is_chunk = message->type == MDX_MSG_CHUNK;
    if ((allgather->stage != SENT_UP && allgather->stage != PIPELINED) ||
        allgather->tag.kind == MDX_ALLTOALL || (is_chunk && pipeline->tree && !pipeline->stream))
        return mdx_fail(MODEX_CORRUPT, "the round does not expect it");
    if (is_chunk && allgather->stage == SENT_UP) {
        drop_parts(allgather);
        allgather->stage = PIPELINED;
        *pipeline = (struct mdx_pipeline){tree, .group = allgather->round->group};
    }
    allgather->children_served += !is_chunk;
    modex_status_t status = is_chunk ? mdx_pipeline_receive(pipeline, message) : MODEX_OK;
    if (status == MODEX_OK && is_chunk && mdx_pipeline_is_whole(pipeline))
        status =
            take_part(tree->core, allgather, (struct part){-1, mdx_blob_slice(pipeline->stream)});
    if (status == MODEX_OK)
        advance(tree, allgather);
    return status;
}

modex_status_t mdx_allgather_receive(struct mdx_tree *tree, const struct mdx_message *message,
                                     struct mdx_blob *blob)
{
    struct part part = {message->type == MDX_MSG_PIECES ? -1 : (int)message->from,
                        {blob, message->body}};
    struct mdx_tag tag;
    if (!mdx_is_healthy(tree->core))
        return MODEX_OK;
    if (message->type == MDX_MSG_CHUNK || message->type == MDX_MSG_RECEIVED)
        return take_pipelined(tree, message);
    if (!mdx_tag_read(&part.entries.span, &tag) || !tag.kind)
        return mdx_fail(MODEX_CORRUPT, "it names no round");
    struct mdx_allgather *allgather =
        find_or_add(tree, message->round.group, message->round.sequence);
    if (!allgather)
        return mdx_no_memory();
    check_tag(tree, allgather, tag, (int)message->round.witness);
    if (!mdx_is_healthy(tree->core))
        return MODEX_OK;
    if (!is_expected(allgather, message->type))
        return mdx_fail(MODEX_CORRUPT, "the round does not expect it");
    struct mdx_span rest = part.entries.span;
    modex_status_t status =
        tag.kind == MDX_ALLTOALL && message->type != MDX_MSG_PIECES
            ? add_counts(allgather, rest.size, rest, message->type == MDX_MSG_SPREAD)
            : take_part(tree->core, allgather, part);
    if (status != MODEX_OK)
        return status;
    allgather->children_heard += message->type == MDX_MSG_GATHER;
    allgather->pieces_heard += message->type == MDX_MSG_PIECES;
    if (message->type == MDX_MSG_SPREAD)
        spread(tree, allgather);
    advance(tree, allgather);
    return MODEX_OK;
}
