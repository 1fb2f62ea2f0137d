/* The host lists and host files of Open MPI, MPICH and Intel MPI. */
#ifndef MDX_CLI_HOST_LIST_H
#define MDX_CLI_HOST_LIST_H

#include "cli/allocation.h"

/* One mention of a host. */
struct mdx_host_entry {
    int host;        /* in the allocation */
    int slots, most; /* each 0 if not given */
    bool is_from_file;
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

/* The bytes of a file that is text. Free them after a failure too. */
MDX_MUST_USE modex_status_t mdx_host_file_load(const char *path, struct mdx_buffer *text);
/* Up to the next blank or '=', which is a word of its own. Empty at the end. */
struct mdx_span mdx_read_word(struct mdx_span *line);

#endif
