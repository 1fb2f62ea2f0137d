/* The hub: one per host, on one thread. It gives the core its sockets and its clock. This is the
 * hub as its supervisor and its doors see it. */
#ifndef MDX_HUB_HUB_H
#define MDX_HUB_HUB_H

#include "core/state.h"
#include "format/contact.h"

struct event_base;
struct mdx_hub;
struct mdx_hub_config;

/* Whoever started the ranks, and can end them. Called on the hub's thread. */
struct mdx_supervisor {
    void *context;
    bool any_failure_is_fatal; /* also of a rank that took no part in the exchange */
    const char *refusal;       /* why no rank may join; NULL as a rule */
    /* The layout is known. May be NULL. */
    void (*opened)(void *context, struct mdx_hub *hub);
    /* End the ranks. */
    void (*stop)(void *context, struct mdx_hub *hub);
    /* They have ended: remove their files, before any host lets its launcher know. May be NULL. */
    void (*stopped)(void *context, struct mdx_hub *hub);
    /* Every rank has ended, and the other hosts need nothing more. */
    void (*finished)(void *context, struct mdx_hub *hub);
    /* A free port of this host, or 0. That of rank 0's host becomes mdx_hub_master_port. */
    uint16_t master_port;
    /* After each turn of an open hub's core. May be NULL. */
    void (*progressed)(void *context, struct mdx_hub *hub, const struct mdx_core *core);

    /* Where one task of the launcher starts all ranks of its host: a struct mdx_proc for each. The
     * task is then the only wrapper, as the first of them. Otherwise empty. */
    struct mdx_span procs;

    /* Called by the joining wrapper, which has been elected. Both NULL for a hub on a thread. */
    /* Runs mdx_hub_create somewhere. Takes `listener`, also on failure. */
    modex_status_t (*start_hub)(void *context, const struct mdx_hub_config *config, int listener);
    /* That hub has sent its ranks to another of this host, and is not needed. */
    void (*stop_hub)(void *context);

    /* The job goes on without a process of any host. The doors have been told. May be NULL. */
    void (*lost)(void *context, struct mdx_hub *hub, const struct mdx_loss *loss);
    /* As the setting `survive`, unless the job goes through its launcher. Rank 0's host decides. */
    bool survives_if_linked;
};

/* Whoever starts a spawned job's ranks, as in struct mdx_actions. */
struct mdx_spawner_ops {
    void *context;
    modex_status_t (*check)(void *context, const struct mdx_job *);
    void (*start)(void *context, const struct mdx_job *);
    void (*forget)(void *context, const struct mdx_job *);
};

struct mdx_hub_config {
    struct mdx_settings settings;
    const struct mdx_supervisor *supervisor; /* NULL on a rank's own thread */
    int size;
    int own_rank;              /* that was elected to start the hub and to look for rank 0, or -1 */
    bool contact_may_be_stale; /* see bootstrap.h */
    /* Of the launcher; see uplink.h. */
    bool has_launcher, needs_closing_barrier;
    uint32_t barrier_limit_ms;
    bool needs_links; /* there are known to be other hosts, and no launcher to go through */
};

/* Where a host has two hubs, the one that first listens here takes the other's ranks. */
struct mdx_merge_address {
    char text[sizeof "modex-merge-" + MDX_TOKEN_LENGTH];
};
struct mdx_merge_address mdx_hub_merge_address(const struct mdx_identity *identity);

/* Takes `listener`, at which it was elected, also on failure. */
MDX_MUST_USE modex_status_t mdx_hub_create(const struct mdx_hub_config *config, int listener,
                                           struct mdx_hub **hub);
/* For a job on this host alone. `appnums` has one number for each rank, or is NULL for all 0. */
MDX_MUST_USE modex_status_t mdx_hub_create_alone(const struct mdx_settings *settings,
                                                 const struct mdx_supervisor *supervisor, int size,
                                                 const int *appnums, struct mdx_hub **hub);
/* An estimate that may be too high: a host's ranks are not known until all have connected. */
size_t mdx_hub_likely_descriptors(const struct mdx_hub_config *config);
void mdx_hub_free(struct mdx_hub *hub);
struct event_base *mdx_hub_loop(const struct mdx_hub *hub);
/* False before the layout is known, and while it is being freed. */
bool mdx_hub_is_open(const struct mdx_hub *hub);

/* The rest is for a hub that has opened. */

const struct mdx_identity *mdx_hub_identity(const struct mdx_hub *hub);
uint16_t mdx_hub_master_port(const struct mdx_hub *hub);
const struct mdx_settings *mdx_hub_settings(const struct mdx_hub *hub);
const struct mdx_layout *mdx_hub_layout(const struct mdx_hub *hub);
/* Borrowed, and sealed. */
int mdx_hub_layout_fd(const struct mdx_hub *hub);
const char *mdx_hub_host(const struct mdx_hub *hub);
/* What the ranks of that job show in their hello, and are told apart from other jobs' by. */
struct mdx_token {
    char text[MDX_TOKEN_LENGTH + 1];
};
struct mdx_token mdx_hub_token(const struct mdx_hub *hub, const struct mdx_job *job);
/* Borrows `spawner`, which may be NULL. */
void mdx_hub_set_spawner(struct mdx_hub *hub, const struct mdx_spawner_ops *spawner);
/* Of any process. */
int mdx_hub_appnum(const struct mdx_hub *hub, int rank);
/* What a local rank's wrapper has told of it; empty without one. */
struct mdx_span mdx_hub_proc_info(const struct mdx_hub *hub, int rank);
/* Its status is MODEX_OK while there is none. */
const struct mdx_fault *mdx_hub_fault(const struct mdx_hub *hub);
/* Whether every host knows of it. */
bool mdx_hub_fault_is_known(const struct mdx_hub *hub);
/* To a local rank's wrapper, with a borrowed descriptor or -1. False if the wrapper has gone; with
 * no frame, that is all. */
bool mdx_hub_tell_wrapper(struct mdx_hub *hub, int rank, const struct mdx_frame *frame, int passed);

/* For `modex status`. */
void mdx_hub_set_pid(struct mdx_hub *hub, int rank, int pid);
/* The supervisor has started the host's last rank. */
void mdx_hub_started(struct mdx_hub *hub);
/* The rank has been asked from outside to end. When it does, the fault is a `requested` one. */
void mdx_hub_signalled(struct mdx_hub *hub, int rank);
bool mdx_hub_all_are_signalled(const struct mdx_hub *hub);
void mdx_hub_depart(struct mdx_hub *hub, int rank, struct mdx_ending_of_rank ending);
/* Raises a fault that ends the ranks, and the job with `exit_code`. */
void mdx_hub_end_job(struct mdx_hub *hub, modex_status_t status, int exit_code, const char *cause);

#endif
