#include "overlay/gathering.h"

#include "core/failure.h"
#include "core/puts.h"
#include "core/round.h"

/* A link carries a smaller round in less time than zstd takes to start. */
enum { PACK_ROUNDS_FROM = 64 * 1024 };

enum stage {
    GATHERING, /* from this host's members and from its children */
    SENT_UP,
    SPREAD, /* only the pieces of an all-to-all may still be due */
};

/* Bundles as they came, each behind its host and length. */
struct part {
    int from; /* which need not get them back; -1 for pieces, which go no further */
    struct mdx_slice entries;
};

struct mdx_gathering {
    TAILQ_ENTRY(mdx_gathering) next;
    uint64_t group;
    uint32_t sequence;
    enum stage stage;
    struct mdx_round *round; /* once this host has contributed */
    struct mdx_tag tag;      /* its kind is 0 before the first word */
    int witness;             /* a process that has that tag */
    int children_heard, pieces_heard;
    uint64_t size;
    struct mdx_buffer parts, bundles;
};

static size_t part_count(const struct mdx_gathering *gathering)
{
    return gathering->parts.size / sizeof(struct part);
}

static const struct part *part_at(const struct mdx_gathering *gathering, size_t index)
{
    return (const struct part *)(const void *)gathering->parts.data + index;
}

static void release(struct mdx_tree *tree, struct mdx_gathering *gathering)
{
    for (size_t i = 0; i < part_count(gathering); i++)
        mdx_blob_drop(part_at(gathering, i)->entries.blob);
    mdx_buffer_free(&gathering->parts);
    mdx_buffer_free(&gathering->bundles);
    TAILQ_REMOVE(&tree->gatherings, gathering, next);
    free(gathering);
}

void mdx_gathering_clear(struct mdx_tree *tree)
{
    for (struct mdx_gathering *at = TAILQ_FIRST(&tree->gatherings), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        release(tree, at);
    }
    mdx_codec_free(&tree->codec);
}

/* NULL without memory. */
static struct mdx_gathering *find_or_add(struct mdx_tree *tree, uint64_t group, uint32_t sequence)
{
    struct mdx_gathering *gathering;
    TAILQ_FOREACH (gathering, &tree->gatherings, next)
        if (gathering->group == group && gathering->sequence == sequence)
            return gathering;
    gathering = malloc(sizeof *gathering);
    if (gathering) {
        *gathering = (struct mdx_gathering){.group = group, .sequence = sequence};
        TAILQ_INSERT_TAIL(&tree->gatherings, gathering, next);
    }
    return gathering;
}

static void check_tag(struct mdx_tree *tree, struct mdx_gathering *gathering, struct mdx_tag tag,
                      int witness)
{
    if (!gathering->tag.kind) {
        gathering->tag = tag;
        gathering->witness = witness;
    } else if (!mdx_tag_equal(tag, gathering->tag)) {
        struct mdx_fault fault =
            mdx_mismatch_fault(tree->core, witness, tag, gathering->witness, gathering->tag);
        mdx_failure_raise(tree->core, &fault);
    }
}

static modex_status_t take_bundle(const struct mdx_core *core, struct mdx_gathering *gathering,
                                  struct mdx_span *entries)
{
    struct mdx_bundle bundle;
    modex_status_t status = mdx_bundle_read_entry(entries, &bundle);
    if (status != MODEX_OK)
        return status;
    if (!mdx_tag_equal(bundle.tag, gathering->tag) || bundle.number != gathering->sequence ||
        bundle.tag.kind == MDX_FINALIZE)
        return mdx_fail(MODEX_CORRUPT, "a bundle belongs to another round");
    mdx_write(&gathering->bundles, mdx_span(&bundle, sizeof bundle));
    if (__builtin_add_overflow(gathering->size, bundle.unpacked_size, &gathering->size))
        gathering->size = UINT64_MAX;
    return mdx_check_round_size(gathering->size, core->settings.round_max);
}

static modex_status_t take_part(const struct mdx_core *core, struct mdx_gathering *gathering,
                                struct part part)
{
    if (part.entries.span.size == 0)
        return MODEX_OK;
    mdx_write(&gathering->parts, mdx_span(&part, sizeof part));
    modex_status_t status = mdx_buffer_status(&gathering->parts);
    if (status == MODEX_OK)
        mdx_blob_share(part.entries.blob);
    while (status == MODEX_OK && part.entries.span.size > 0)
        status = take_bundle(core, gathering, &part.entries.span);
    return status == MODEX_OK ? mdx_buffer_status(&gathering->bundles) : status;
}

/* `parts[0]` is ours to fill. */
static void send_parts(struct mdx_tree *tree, const struct mdx_gathering *gathering,
                       enum mdx_link_message type, int host, struct mdx_slice *parts, size_t count)
{
    struct mdx_buffer head = {0};
    mdx_tag_write(&head, gathering->tag);
    mdx_write32(&head, (uint32_t)gathering->witness);
    parts[0] = (struct mdx_slice){NULL, mdx_buffer_span(&head)};
    if (mdx_route_check(tree, &head))
        mdx_route_parts(tree, host, mdx_link_frame(type, gathering->group, gathering->sequence),
                        parts, count);
    mdx_buffer_free(&head);
}

static void send_what_it_lacks(struct mdx_tree *tree, const struct mdx_gathering *gathering,
                               enum mdx_link_message type, int host)
{
    struct mdx_slice parts[MDX_MESSAGE_PARTS_MAX];
    size_t count = 1;
    for (size_t i = 0; i < part_count(gathering); i++)
        if (part_at(gathering, i)->from >= 0 && part_at(gathering, i)->from != host)
            parts[count++] = part_at(gathering, i)->entries;
    send_parts(tree, gathering, type, host, parts, count);
}

static void spread(struct mdx_tree *tree, struct mdx_gathering *gathering)
{
    struct mdx_branch branch = mdx_branch_in(tree, gathering->round->group);
    gathering->stage = SPREAD;
    for (int i = 0; i < branch.child_count; i++)
        send_what_it_lacks(tree, gathering, MDX_LINK_SPREAD, branch.children[i]);
}

static void advance(struct mdx_tree *tree, struct mdx_gathering *gathering)
{
    struct mdx_round *round = gathering->round;
    if (!round || !mdx_is_healthy(tree->core))
        return;
    struct mdx_branch branch = mdx_branch_in(tree, round->group);
    if (gathering->stage == GATHERING && gathering->children_heard == branch.child_count) {
        gathering->stage = SENT_UP;
        if (branch.parent < 0)
            spread(tree, gathering);
        else
            send_what_it_lacks(tree, gathering, MDX_LINK_GATHER, branch.parent);
    }
    int pieces = round->tag.kind == MDX_ALLTOALL ? round->group->layout.host_count - 1 : 0;
    if (gathering->stage != SPREAD || gathering->pieces_heard < pieces)
        return;
    mdx_round_complete(tree->core, round, (const void *)gathering->bundles.data,
                       gathering->bundles.size / sizeof(struct mdx_bundle));
    release(tree, gathering);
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
    bool pays = records->bytes.size * (size_t)round->group->layout.host_count >= PACK_ROUNDS_FROM;
    modex_status_t status = mdx_bundle_write_entry(
        &(*blob)->bytes, &head, mdx_buffer_span(&records->bytes), pays ? &tree->codec : NULL);
    mdx_records_clear(records);
    return status;
}

/* Each host gets only what is for its own ranks. */
static modex_status_t send_pieces(struct mdx_tree *tree, const struct mdx_gathering *gathering)
{
    struct mdx_round *round = gathering->round;
    const struct mdx_layout *layout = &round->group->layout;
    struct mdx_records *pieces = calloc((size_t)layout->host_count, sizeof *pieces);
    if (!pieces)
        return mdx_no_memory();
    struct mdx_record record;
    for (size_t at = 0;
         mdx_record_read(mdx_buffer_span(&round->shared.bytes), MDX_ALLTOALL, &at, &record);)
        mdx_records_add(&pieces[mdx_layout_host_of(layout, (int)record.destination)], &record);
    mdx_records_clear(&round->shared);
    modex_status_t status = MODEX_OK;
    for (int step = 1; step < layout->host_count; step++) {
        int host = (layout->here + step) % layout->host_count;
        struct mdx_blob *blob = NULL;
        if (status == MODEX_OK)
            status = pack(tree, round, &pieces[host], &blob);
        if (status == MODEX_OK)
            send_parts(tree, gathering, MDX_LINK_PIECES, mdx_group_host(round->group, host),
                       (struct mdx_slice[]){{0}, mdx_blob_slice(blob)}, 2);
        mdx_blob_drop(blob);
        mdx_records_clear(&pieces[host]);
    }
    free(pieces);
    return status;
}

static modex_status_t add_own_cards(struct mdx_tree *tree, struct mdx_gathering *gathering)
{
    struct mdx_round *round = gathering->round;
    if (round->tag.kind == MDX_ALLTOALL)
        return send_pieces(tree, gathering);
    struct mdx_blob *blob;
    modex_status_t status = pack(tree, round, &round->shared, &blob);
    if (status == MODEX_OK)
        status = take_part(tree->core, gathering,
                           (struct part){tree->core->layout.here, mdx_blob_slice(blob)});
    mdx_blob_drop(blob);
    return status;
}

void mdx_gathering_contribute(struct mdx_tree *tree, struct mdx_round *round)
{
    struct mdx_gathering *gathering = find_or_add(tree, round->group->id, round->sequence);
    modex_status_t status = gathering ? MODEX_OK : mdx_no_memory();
    if (status == MODEX_OK) {
        gathering->round = round;
        check_tag(tree, gathering, round->tag, round->opener);
    }
    if (status == MODEX_OK && mdx_is_healthy(tree->core))
        status = add_own_cards(tree, gathering);
    if (status == MODEX_OK)
        advance(tree, gathering);
    else
        mdx_failure_raise_error(tree->core, status, mdx_error());
}

static bool is_expected(const struct mdx_gathering *gathering, enum mdx_link_message type)
{
    if (type == MDX_LINK_GATHER)
        return gathering->stage == GATHERING && gathering->children_heard < MDX_FAN_OUT;
    return type == MDX_LINK_SPREAD ? gathering->stage == SENT_UP
                                   : gathering->tag.kind == MDX_ALLTOALL;
}

modex_status_t mdx_gathering_receive(struct mdx_tree *tree, const struct mdx_frame *frame,
                                     struct mdx_blob *blob)
{
    struct part part = {frame->type == MDX_LINK_PIECES ? -1 : (int)frame->link.from,
                        {blob, frame->body}};
    struct mdx_tag tag;
    uint32_t witness;
    if (!mdx_is_healthy(tree->core))
        return MODEX_OK;
    if (!mdx_tag_read(&part.entries.span, &tag) || !tag.kind ||
        !mdx_read32(&part.entries.span, &witness))
        return mdx_fail(MODEX_CORRUPT, "it names no round");
    struct mdx_gathering *gathering = find_or_add(tree, mdx_link_group(frame), frame->link.number);
    if (!gathering)
        return mdx_no_memory();
    check_tag(tree, gathering, tag, (int)witness);
    if (!mdx_is_healthy(tree->core))
        return MODEX_OK;
    modex_status_t status = is_expected(gathering, frame->type)
                                ? take_part(tree->core, gathering, part)
                                : mdx_fail(MODEX_CORRUPT, "the round does not expect it");
    if (status != MODEX_OK)
        return status;
    gathering->children_heard += frame->type == MDX_LINK_GATHER;
    gathering->pieces_heard += frame->type == MDX_LINK_PIECES;
    if (frame->type == MDX_LINK_SPREAD)
        spread(tree, gathering);
    advance(tree, gathering);
    return MODEX_OK;
}
