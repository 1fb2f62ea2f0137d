/* PMI-1 lines and PMI-2 frames. Both are lists of name=value fields; they differ in how a message
 * and a field end. */
#ifndef MDX_FORMAT_PMI_H
#define MDX_FORMAT_PMI_H

#include "base/buffer.h"

enum { MDX_PMI2_PREFIX = 6, MDX_PMI2_BODY_MAX = 999999 };

enum mdx_pmi_dialect {
    /* `value` and `message` run to the end of the line: Open MPI's values hold spaces. */
    MDX_PMI1_REQUEST,
    /* Every field ends at a space: Hydra 4.2 puts a field behind `value`. */
    MDX_PMI1_REPLY,
    MDX_PMI2,
};

/* Borrows from the input. */
struct mdx_pmi_message {
    enum mdx_pmi_dialect dialect;
    struct mdx_span fields;
};

/* Consumes one whole message or nothing. `most` limits it, without its newline or prefix. */
enum mdx_step mdx_pmi_step(struct mdx_span *in, enum mdx_pmi_dialect dialect, size_t most,
                           struct mdx_pmi_message *message);

/* Consumes one field. One without '=' has a value whose data is NULL. */
MDX_MUST_USE bool mdx_pmi_next_field(struct mdx_pmi_message *message, struct mdx_span *name,
                                     struct mdx_span *value);
/* The value of the first field with this name. Its data is NULL if there is none. */
struct mdx_span mdx_pmi_field(const struct mdx_pmi_message *message, const char *name);
/* No `rc` means success, since Hydra omits it. */
bool mdx_pmi_succeeded(const struct mdx_pmi_message *message);

/* Whether a last field can hold these bytes. */
bool mdx_pmi_can_carry(enum mdx_pmi_dialect dialect, struct mdx_span value);

struct mdx_pmi_writer {
    struct mdx_buffer *out;
    enum mdx_pmi_dialect dialect;
    size_t start;
};

/* Appends one message to `out`: begin, any fields, end. */
struct mdx_pmi_writer mdx_pmi_begin(struct mdx_buffer *out, enum mdx_pmi_dialect dialect,
                                    const char *command);
void mdx_pmi_add(struct mdx_pmi_writer *writer, const char *name, struct mdx_span value);
void mdx_pmi_add_text(struct mdx_pmi_writer *writer, const char *name, const char *value);
void mdx_pmi_add_number(struct mdx_pmi_writer *writer, const char *name, long value);
/* For sentences: whatever would end the field becomes '_'. */
void mdx_pmi_add_prose(struct mdx_pmi_writer *writer, const char *name, struct mdx_span prose);
/* A message too long for PMI-2 is taken back and gives MODEX_TOO_BIG. */
MDX_MUST_USE modex_status_t mdx_pmi_end(struct mdx_pmi_writer *writer);

#endif
