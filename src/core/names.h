/* The job's names, which host 0 keeps. A name from the PMIx door may be for some processes only;
 * any other is for all, through every door. Where PMIx has a part in it, only a name's publisher
 * can unpublish it. */
#ifndef MDX_CORE_NAMES_H
#define MDX_CORE_NAMES_H

#include "base/dict.h"
#include "format/request.h"

/* All zero is none. */
struct mdx_names {
    struct mdx_dict entries;
    struct mdx_buffer spent; /* the last value that was for one reader */
};

struct mdx_found {
    struct mdx_span value;
    /* Of a name: */
    int publisher;
    bool is_spent; /* it was for one reader */
};

/* Never waits. `*found` is valid until the next call. The caller has checked the key's size. */
MDX_MUST_USE modex_status_t mdx_names_serve(struct mdx_names *names,
                                            const struct mdx_request *request,
                                            struct mdx_found *found);
/* Forgets those that were to end with the job of these processes. */
void mdx_names_drop_job(struct mdx_names *names, int first, int size);
void mdx_names_clear(struct mdx_names *names);

#endif
