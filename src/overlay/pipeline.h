/* A large round's bundles leave the top of the tree as one stream, in chunks. Each host passes
 * every chunk on to two others as it comes, so that none sends the cards more than twice. */
#ifndef MDX_OVERLAY_PIPELINE_H
#define MDX_OVERLAY_PIPELINE_H

#include "core/group.h"
#include "overlay/tree.h"

enum { MDX_CHUNK_SIZE = 64 * 1024 };

/* One host's part in it. */
struct mdx_pipeline {
    struct mdx_tree *tree;
    const struct mdx_group *group;
    struct mdx_message message; /* of each chunk, with the size of the whole stream */
    struct mdx_blob *stream;    /* as far as it has come; NULL at the top */
};

/* Whether it saves more than its links and its second barrier cost. */
bool mdx_pipeline_pays(int hosts, uint64_t size, size_t chunk_size);
/* From the top. The stream is `parts`, back to back, and they are fewer than a message may have. */
void mdx_pipeline_send(const struct mdx_pipeline *pipeline, const struct mdx_slice *parts,
                       size_t count);
/* Keeps the chunk, and passes it on. Chunks come in order. */
MDX_MUST_USE modex_status_t mdx_pipeline_receive(struct mdx_pipeline *pipeline,
                                                 const struct mdx_message *chunk);
bool mdx_pipeline_is_whole(const struct mdx_pipeline *pipeline);

#endif
