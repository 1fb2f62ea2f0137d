/* Frames built from the choices. Most are nearly right, so that they get past the first checks. */
#ifndef MDX_FUZZ_FORGE_H
#define MDX_FUZZ_FORGE_H

#include "format/bundle.h"
#include "format/frame.h"

/* Small, as a rule. */
uint32_t forge_number(struct mdx_span *choices);
struct mdx_tag forge_tag(struct mdx_span *choices);
void forge_records(struct mdx_span *choices, enum mdx_kind kind, uint32_t rank,
                   struct mdx_buffer *out);
/* With a right checksum, and behind its 64-bit length. */
void forge_bundle(struct mdx_span *choices, struct mdx_bundle head, struct mdx_buffer *out);
/* Processes as u32. */
void forge_members(struct mdx_span *choices, struct mdx_buffer *out);
void forge_registration(struct mdx_span *choices, struct mdx_buffer *out);
/* One of the types of format/message.h. */
void forge_message(struct mdx_span *choices, uint32_t to, struct mdx_buffer *out);
/* Appends `frame` with `body`, which may be damaged first, and which it frees. */
void write_frame(struct mdx_span *choices, struct mdx_frame frame, struct mdx_buffer *body,
                 struct mdx_buffer *out);

#endif
