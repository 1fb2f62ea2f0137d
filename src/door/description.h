/* One job (a namespace, to PMIx) as one host knows it, beyond its layout. The doors make the ranks'
 * variables from it, and the PMIx helper gets the same bytes. They never leave one installation. */
#ifndef MDX_DOOR_DESCRIPTION_H
#define MDX_DOOR_DESCRIPTION_H

#include "door/proc_info.h"
#include "format/layout.h"

struct mdx_description_source {
    const char *name; /* the namespace */
    int universe;     /* how many ranks there is room for; 0 for the job's size */
    int (*appnum)(const void *context, int rank);                /* of any rank */
    struct mdx_span (*proc_info)(const void *context, int rank); /* of a local one */
    const void *context;
};

/* The ranks that share an application number. */
struct mdx_application {
    uint32_t number, size, leader;
};

struct mdx_member {
    uint32_t application; /* an index, and not its number */
    uint32_t rank_in_application;
};

struct mdx_local_rank {
    struct mdx_proc_info proc_info;
};

struct mdx_description {
    const char *name;
    uint32_t universe, application_count;
    struct mdx_application *applications; /* by their leaders */
    struct mdx_member *members;           /* by rank */
    struct mdx_local_rank *ranks;         /* by local index */
    bool oversubscribed;                  /* some ranks of this host must share a CPU */
    struct mdx_buffer bytes;
};

/* Free the description after a failure of either, too. */
MDX_MUST_USE modex_status_t mdx_description_make(struct mdx_description *description,
                                                 const struct mdx_layout *layout,
                                                 const struct mdx_description_source *source);
/* From the `bytes` of another, which it copies. */
MDX_MUST_USE modex_status_t mdx_description_read(struct mdx_description *description,
                                                 const struct mdx_layout *layout,
                                                 struct mdx_span bytes);
void mdx_description_free(struct mdx_description *description);

/* Each application's size, or each one's leader, with spaces between as Open MPI has them. */
void mdx_description_list(struct mdx_buffer *out, const struct mdx_description *description,
                          bool leaders);

#endif
