/* What a round is about. Ranks whose tags differ must not see each other's bytes. */
#ifndef MDX_FORMAT_TAG_H
#define MDX_FORMAT_TAG_H

#include "base/buffer.h"
#include "base/text.h"

/* These numbers are on the wire. Ranks ask for the kinds up to MDX_FINALIZE; hubs send the next
 * three. */
enum mdx_kind {
    MDX_FENCE = 1,
    MDX_ALLGATHER = 2,
    MDX_BROADCAST = 3,
    MDX_ALLTOALL = 4,
    MDX_FINALIZE = 5,
    MDX_LEAVE = 6,   /* a rank of the host has ended, so no further round can complete */
    MDX_FAULT = 7,   /* the host has failed */
    MDX_PENDING = 8, /* the host is not ready; it only polls the others for a stall */
    MDX_SHRINK = 9,  /* a rank's too, but never in a bundle */
};

enum mdx_door { MDX_DOOR_NATIVE = 0, MDX_DOOR_PMI = 1, MDX_DOOR_PMIX = 2, MDX_DOOR_COUNT };

enum { MDX_TAG_SIZE = 16 }; /* as written */

struct mdx_tag {
    enum mdx_kind kind;
    enum mdx_door door;
    uint32_t handle; /* counts a process's inits, from 0 */
    uint32_t root;   /* of a broadcast; else 0 */
};

static inline bool mdx_tag_equal(struct mdx_tag a, struct mdx_tag b)
{
    return a.kind == b.kind && a.door == b.door && a.handle == b.handle && a.root == b.root;
}

static inline bool mdx_kind_is_round(enum mdx_kind kind)
{
    return kind >= MDX_FENCE && kind <= MDX_FINALIZE;
}

/* Whether a rank may ask for it. */
static inline bool mdx_kind_is_ranks(enum mdx_kind kind)
{
    return mdx_kind_is_round(kind) || kind == MDX_SHRINK;
}

/* Of a round of the library: whether it can do without members that are lost. */
static inline bool mdx_kind_goes_on(enum mdx_kind kind)
{
    return kind == MDX_FINALIZE || kind == MDX_SHRINK;
}

void mdx_tag_write(struct mdx_buffer *out, struct mdx_tag tag);
MDX_MUST_USE bool mdx_tag_read(struct mdx_span *in, struct mdx_tag *tag);

/* Such as "a fence" or "a broadcast from rank 2 on handle 1". */
struct mdx_phrase mdx_tag_name(struct mdx_tag tag);

#endif
