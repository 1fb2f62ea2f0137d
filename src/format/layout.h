/* Which rank is on which host. Each host publishes a roster; from all rosters each builds the
 * layout, which its ranks share as they do a table. */
#ifndef MDX_FORMAT_LAYOUT_H
#define MDX_FORMAT_LAYOUT_H

#include "base/buffer.h"

/* `ranks` ascend. */
void mdx_roster_write(struct mdx_buffer *out, const char *host_name, const int *ranks,
                      size_t count);

/* Reads a roster's ranks. Set `rest` to what follows the name, and zero the others. */
struct mdx_roster_cursor {
    struct mdx_span rest;
    uint32_t rank, step, repeats;
    size_t count; /* of the ranks read so far */
};

/* False at the end, or with bytes left in `rest` if those are malformed. */
MDX_MUST_USE bool mdx_roster_next(struct mdx_roster_cursor *cursor);

struct mdx_layout_builder {
    int size;
    int host_count;
    int next_leader; /* the lowest rank with no host yet; `size` once all have one */
    struct mdx_buffer host_of, hosts;
};

MDX_MUST_USE modex_status_t mdx_layout_begin(struct mdx_layout_builder *builder, int size);
/* The roster must begin with `next_leader`. */
MDX_MUST_USE modex_status_t mdx_layout_add(struct mdx_layout_builder *builder,
                                           struct mdx_span roster);
/* Writes the layout as the host of `own_rank` sees it. */
MDX_MUST_USE modex_status_t mdx_layout_write(struct mdx_buffer *out,
                                             const struct mdx_layout_builder *builder,
                                             const char *job_id, int own_rank);
void mdx_layout_builder_free(struct mdx_layout_builder *builder);
/* The layout of a job that is all on one host. */
MDX_MUST_USE modex_status_t mdx_layout_write_single(struct mdx_buffer *out, const char *job_id,
                                                    const char *host_name, int size);

struct mdx_layout;
/* The layout of a group whose rank i is on the host `hosts_in_job[i]` of `job`, as the host of
 * `job` sees it. Appends to `hosts`, as ints, the job's number for each of the group's hosts. */
MDX_MUST_USE modex_status_t mdx_layout_write_group(struct mdx_buffer *out,
                                                   const struct mdx_layout *job,
                                                   const int *hosts_in_job, int size,
                                                   struct mdx_buffer *hosts);

/* A view of the bytes. Opening it does no work for ranks of other hosts. */
struct mdx_layout {
    int size, host_count, here, local_size;
    const char *job_id;
    const uint8_t *host_of, *hosts, *local_ranks;
};

MDX_MUST_USE modex_status_t mdx_layout_open(struct mdx_span bytes, struct mdx_layout *layout);

/* An index out of range, or a damaged entry, gives -1 or NULL. */
int mdx_layout_host_of(const struct mdx_layout *layout, int rank);
const char *mdx_layout_host_name(const struct mdx_layout *layout, int host);
/* A host's lowest rank, which speaks to the launcher for it. */
int mdx_layout_leader(const struct mdx_layout *layout, int host);
int mdx_layout_local_rank(const struct mdx_layout *layout, int index);
/* The inverse of mdx_layout_local_rank. */
int mdx_layout_local_index(const struct mdx_layout *layout, int rank);
/* A rank's place among those of its host. Linear in its distance from the host's leader. */
int mdx_layout_place_on_host(const struct mdx_layout *layout, int rank);
/* For messages: the name of a rank's host, or "?". */
const char *mdx_layout_where(const struct mdx_layout *layout, int rank);

#endif
