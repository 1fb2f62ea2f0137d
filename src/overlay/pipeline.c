#include "overlay/pipeline.h"

#include "core/puts.h"
#include "format/bundle.h"

enum {
    FOLLOWERS = 2,
    /* What the top of the tree would otherwise send: 2 MiB, or 2 ms at 10 Gb/s. */
    PAYS_FROM_CHUNKS = 32,
    ENTRY_OVERHEAD = 2 * MDX_BUNDLE_HEADER,
};

bool mdx_pipeline_pays(int hosts, uint64_t size, size_t chunk_size)
{
    size_t children = mdx_min((size_t)hosts - 1, MDX_FAN_OUT);
    return children > FOLLOWERS + 1 && size >= PAYS_FROM_CHUNKS * chunk_size / children;
}

/* Host 0 is the top. That of a group with members on every host is the job's root. */
static void pass_on(const struct mdx_pipeline *pipeline, const struct mdx_slice *parts,
                    size_t count)
{
    const struct mdx_layout *job = &pipeline->tree->core->layout;
    const struct mdx_layout *layout = &pipeline->group->layout;
    bool is_whole = mdx_group_spans_job(pipeline->tree->core, pipeline->group);
    int first = FOLLOWERS * (is_whole ? job : layout)->here + 1;
    for (int host = first; host < first + FOLLOWERS && host < layout->host_count; host++)
        mdx_tree_send_cards(pipeline->tree, is_whole ? host : mdx_group_host(pipeline->group, host),
                            pipeline->message, parts, count);
}

void mdx_pipeline_send(const struct mdx_pipeline *pipeline, const struct mdx_slice *parts,
                       size_t count)
{
    struct mdx_slice chunk[MDX_MESSAGE_PARTS_MAX];
    size_t used = 0;
    size_t room = pipeline->tree->links.chunk_size;
    for (size_t i = 0; i < count; i++) {
        struct mdx_span rest = parts[i].span;
        for (struct mdx_span piece;
             rest.size > 0 && mdx_read_span(&rest, mdx_min(rest.size, room), &piece);) {
            chunk[used++] = (struct mdx_slice){parts[i].blob, piece};
            room -= piece.size;
            if (room > 0)
                continue;
            pass_on(pipeline, chunk, used);
            used = 0;
            room = pipeline->tree->links.chunk_size;
        }
    }
    if (used > 0)
        pass_on(pipeline, chunk, used);
}

/* The stream has all its room from the start, since the links borrow from it while it grows. */
static modex_status_t begin(struct mdx_pipeline *pipeline, const struct mdx_message *chunk)
{
    uint64_t overhead = ENTRY_OVERHEAD * (uint64_t)pipeline->group->layout.host_count;
    uint64_t size = chunk->round.size;
    modex_status_t status = mdx_check_round_size(size > overhead ? size - overhead : 0,
                                                 pipeline->tree->core->settings.round_max);
    if (status != MODEX_OK)
        return status;
    pipeline->message = (struct mdx_message){MDX_MSG_CHUNK, .round = chunk->round};
    pipeline->stream = mdx_blob_new();
    return pipeline->stream && mdx_buffer_reserve(&pipeline->stream->bytes, (size_t)size)
               ? MODEX_OK
               : mdx_no_memory();
}

modex_status_t mdx_pipeline_receive(struct mdx_pipeline *pipeline, const struct mdx_message *chunk)
{
    if (chunk->body.size == 0 || chunk->body.size > chunk->round.size)
        return mdx_fail(MODEX_CORRUPT, "it is no part of a round");
    modex_status_t status = pipeline->stream ? MODEX_OK : begin(pipeline, chunk);
    if (status != MODEX_OK)
        return status;
    struct mdx_buffer *stream = &pipeline->stream->bytes;
    if (chunk->body.size > pipeline->message.round.size - stream->size)
        return mdx_fail(MODEX_CORRUPT, "it goes past the end of the round");
    struct mdx_slice kept = {pipeline->stream, {stream->data + stream->size, chunk->body.size}};
    mdx_write(stream, chunk->body);
    pass_on(pipeline, &kept, 1);
    return MODEX_OK;
}

bool mdx_pipeline_is_whole(const struct mdx_pipeline *pipeline)
{
    return pipeline->stream && pipeline->stream->bytes.size == pipeline->message.round.size;
}
