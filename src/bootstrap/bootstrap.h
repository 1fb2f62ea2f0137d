/* A bootstrap gives a process its rank and the job's size, and carries one small value, the
 * contact, from rank 0 to the others. The hubs do the rest among themselves. */
#ifndef MDX_BOOTSTRAP_BOOTSTRAP_H
#define MDX_BOOTSTRAP_BOOTSTRAP_H

#include "launcher/uplink.h"

enum { MDX_CONTACT_MAX = 2048 };

struct mdx_bootstrap;

struct mdx_bootstrap_ops {
    const char *name; /* for MODEX_BACKEND and modex_backend() */
    /* Sends nothing. If it cannot be used here, mdx_error() says why. */
    bool (*detect)(bool demanded);
    modex_status_t (*open)(struct mdx_bootstrap *, const struct mdx_uplink_request *,
                           struct mdx_wait *);
    /* On rank 0. The contact info holds the job's secret. */
    modex_status_t (*offer)(struct mdx_bootstrap *, struct mdx_span contact, struct mdx_wait *);
    /* On any other rank: waits for the contact info, and appends it. */
    modex_status_t (*obtain)(struct mdx_bootstrap *, struct mdx_buffer *contact, struct mdx_wait *);

    /* The rest may be NULL. */
    /* On rank 0, once every rank has joined or joining has failed: removes the contact info. */
    void (*withdraw)(struct mdx_bootstrap *);
    /* Also after an open that failed. */
    void (*close)(struct mdx_bootstrap *);
};

struct mdx_bootstrap {
    const struct mdx_bootstrap_ops *ops;
    void *state;

    /* Set by open: */
    int rank, size, appnum;
    bool several_hosts;   /* without an uplink, where the launcher says so */
    const char *launcher; /* for people, such as "torchrun" */
    /* Without an uplink: the same in all tasks of the job, and in no other job of this user. */
    uint64_t job_key;
    /* Other users could read the contact info, and so the job's secret. The same on every rank. */
    bool contact_is_public;
    /* What obtain gives may be that of an earlier attempt, whose rank 0 is gone. A root that
     * refuses, is silent or has another secret is then no failure: call obtain again, which waits
     * for contact info that differs from the last. */
    bool contact_may_be_stale;
    /* Open only where the launcher speaks PMI or PMIx, or the caller has an allgather. Without it
     * there is no barrier, and so no way round the links. */
    struct mdx_uplink uplink;
};

#endif
