/* A hub tells of its ranks in a registration. The node map is every host's registration, in the
 * order of their leaders; from it each hub builds the layout and learns the tree. */
#ifndef MDX_FORMAT_NODE_MAP_H
#define MDX_FORMAT_NODE_MAP_H

#include "format/layout.h"

struct mdx_proc {
    int rank, appnum;
};

/* A hub goes by the rank whose process runs it. The spans borrow from the input. */
struct mdx_registration {
    uint32_t hub, parent;    /* the root is its own parent */
    struct mdx_span reason;  /* why this host has no link, if it knows */
    struct mdx_span appnums; /* a u32 for each rank, or empty for all 0 */
    struct mdx_span roster;
};

/* Sorts `procs`. Takes the hub, its parent and the reason from `head`. */
void mdx_registration_write(struct mdx_buffer *out, const struct mdx_registration *head,
                            const char *host_name, struct mdx_proc *procs, size_t count);
/* Consumes one. Its roster has a name and at least one rank. */
MDX_MUST_USE bool mdx_registration_read(struct mdx_span *in, struct mdx_registration *registration);
const char *mdx_registration_host(const struct mdx_registration *registration);
struct mdx_roster_cursor mdx_registration_ranks(const struct mdx_registration *registration);
/* The next rank. False after the last, and where the registration is malformed. */
MDX_MUST_USE bool mdx_registration_next(const struct mdx_registration *registration,
                                        struct mdx_roster_cursor *cursor, struct mdx_proc *proc);
/* Whether those were all, and each had its application number. */
bool mdx_registration_has_ended(const struct mdx_registration *registration,
                                const struct mdx_roster_cursor *cursor);

/* What a hub makes of the node map. All zero is an empty one. */
struct mdx_node_map {
    struct mdx_buffer layout;
    int *appnums;              /* by rank; NULL for all 0 */
    struct mdx_buffer hosts;   /* of struct mdx_node */
    struct mdx_buffer reasons; /* the first few, as one text */
};

struct mdx_node {
    int hub_rank, parent; /* the parent is a host, and -1 for host 0 */
};

/* As the host of `own_rank` sees it. Free the map after a failure too. */
MDX_MUST_USE modex_status_t mdx_node_map_read(struct mdx_span in, int size, const char *job_id,
                                              int own_rank, struct mdx_node_map *map);
void mdx_node_map_free(struct mdx_node_map *map);

#endif
