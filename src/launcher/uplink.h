/* An uplink is a process's connection to the job's launcher. It only moves values and reports its
 * limits; envelopes and segments are built once, above it, in gather.h. */
#ifndef MDX_LAUNCHER_UPLINK_H
#define MDX_LAUNCHER_UPLINK_H

#include "base/buffer.h"
#include "base/wait.h"
#include "format/request.h"

enum { MDX_LAUNCHER_KEY_ROOM = 32, MDX_FETCH_BATCH = 64 };

struct mdx_uplink;

struct mdx_fetch {
    struct mdx_buffer value;
    int sender;
    bool found;
    char key[MDX_LAUNCHER_KEY_ROOM];
};

/* What the caller tells an uplink that it opens. */
struct mdx_uplink_request {
    bool sole_client;
    /* For the callback uplink: */
    modex_allgather_fn allgather;
    void *context;
    int rank, size;
};

struct mdx_uplink_ops {
    const char *name;
    /* Sends nothing. If it cannot be used here, mdx_error() says why. */
    bool (*detect)(bool demanded);
    modex_status_t (*open)(struct mdx_uplink *, const struct mdx_uplink_request *,
                           struct mdx_wait *);
    modex_status_t (*put)(struct mdx_uplink *, const char *key, struct mdx_span value,
                          struct mdx_wait *);
    /* A barrier in two halves. Afterwards every earlier put can be fetched. */
    modex_status_t (*enter)(struct mdx_uplink *, struct mdx_wait *);
    modex_status_t (*finish)(struct mdx_uplink *, struct mdx_wait *);
    /* At most MDX_FETCH_BATCH values that should exist. */
    modex_status_t (*get)(struct mdx_uplink *, struct mdx_fetch *, size_t count, struct mdx_wait *);

    /* The rest may be NULL. */
    /* Where a barrier leaves its waiting to the next get: waits for all to have entered. */
    modex_status_t (*confirm)(struct mdx_uplink *, struct mdx_wait *);
    /* False once another library of the process has closed the connection. */
    bool (*is_open)(const struct mdx_uplink *);
    modex_status_t (*name_service)(struct mdx_uplink *, enum mdx_request_kind, const char *name,
                                   const char *value, struct mdx_buffer *found, struct mdx_wait *);
    void (*abort)(struct mdx_uplink *, int status);
    /* Connects once more after a release, only to abort. */
    bool (*reconnect)(void);
    /* A launcher takes a goodbye for success, so a failed process leaves without one. */
    void (*close)(struct mdx_uplink *, bool goodbye);
};

struct mdx_uplink {
    const struct mdx_uplink_ops *ops;
    void *state;

    /* Set by open: */
    int rank, size, appnum;
    int universe; /* 0 if the launcher does not say */
    bool bound;   /* it says that it has chosen our CPUs */
    char launcher[128];
    /* The same for the ranks that one daemon of the launcher has started for this job, and for no
     * other process of this machine. Empty where that cannot be assured. */
    char job_key[512];
    bool has_replaced_pmi_fd;
    bool text_only;
    bool resends_keys; /* every barrier carries all that was ever put */
    size_t value_max;
    size_t barrier_budget;     /* bytes that one barrier can carry from all hosts; 0 for any */
    uint32_t barrier_limit_ms; /* after which the launcher may give a barrier up; 0 for never */
    bool gave_up;
    bool needs_goodbye;         /* or the launcher kills the other ranks when this one ends */
    bool needs_closing_barrier; /* a get hangs once the value's owner has gone */

    /* By rank, where one task stands for several: `rank` and `size` then count ranks. Or NULL. */
    const int *task_of;

    bool released; /* closed with a goodbye while the process stays in the job */

    /* Kept by gather.h: */
    bool in_barrier;
    uint32_t sequence;
    size_t segments_put[2]; /* by the last two gathers, the older first */
    uint64_t operations;
};

extern const struct mdx_uplink_ops mdx_uplink_pmi1, mdx_uplink_pmi2, mdx_uplink_pmix,
    mdx_uplink_callback;

#endif
