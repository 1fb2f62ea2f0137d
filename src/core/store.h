/* What ranks leave for each other outside rounds: notes, published cards and names. */
#ifndef MDX_CORE_STORE_H
#define MDX_CORE_STORE_H

#include "core/names.h"

#include <sys/queue.h>

/* All zero is an empty store. */
struct mdx_store {
    struct mdx_stored_scope *scopes;
    struct mdx_names names;
    /* The requests that a core holds, by key; see requests.c. */
    struct mdx_dict queues;
    LIST_HEAD(, mdx_held_request) parked;
};

MDX_MUST_USE modex_status_t mdx_request_check(const struct mdx_request *request);
/* Never waits. `*found` is valid until the next call. */
MDX_MUST_USE modex_status_t mdx_store_serve(struct mdx_store *store,
                                            const struct mdx_request *request,
                                            struct mdx_found *found);
/* The same, for the value alone. */
MDX_MUST_USE modex_status_t mdx_store_ask(struct mdx_store *store,
                                          const struct mdx_request *request,
                                          struct mdx_span *value);
/* Forgets the notes and cards of a handle. */
void mdx_store_drop(struct mdx_store *store, struct mdx_scope_id scope);
/* Forgets what a job with those processes has left. */
void mdx_store_drop_job(struct mdx_store *store, int first, int size);
void mdx_store_clear(struct mdx_store *store);

#endif
