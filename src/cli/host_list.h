/* The host lists and host files of Open MPI, MPICH and Intel MPI. */
#ifndef MDX_CLI_HOST_LIST_H
#define MDX_CLI_HOST_LIST_H

#include "cli/allocation.h"

/* One mention of a host. */
struct mdx_host_entry {
    int host;        /* in the allocation */
    int slots, most; /* each 0 if not given */
    bool means_all;  /* without slots, for Open MPI: in a file, or as "HOST:*" */
};

/* Each adds a struct mdx_host_entry to `entries` for every mention. A list is "HOST[:SLOTS],...".
 */
MDX_MUST_USE modex_status_t mdx_host_list_read(const char *list,
                                               const struct mdx_allocation *allocation,
                                               struct mdx_buffer *entries);
/* A file has lines "HOST[:SLOTS]" or "HOST slots=SLOTS". MODEX_NOT_FOUND if it has none. */
MDX_MUST_USE modex_status_t mdx_host_file_read(const char *path,
                                               const struct mdx_allocation *allocation,
                                               struct mdx_buffer *entries);

/* Up to the next blank or '=', which is a word of its own. Empty at the end. */
struct mdx_span mdx_read_word(struct mdx_span *line);

#endif
