/* The core makes a hub's decisions, and has no socket and no clock. Events and the time go in,
 * actions come out, and so one process can drive thousands of cores through a simulation.
 *
 * A process is a rank of any of the core's jobs: the first job's ranks are processes 0 to size - 1,
 * and a later job's follow. A group is a list of processes, its members, with rounds of its own. */
#ifndef MDX_CORE_STATE_H
#define MDX_CORE_STATE_H

#include "base/identity.h"
#include "base/settings.h"
#include "base/wait.h"
#include "core/store.h"
#include "format/bundle.h"
#include "format/fault.h"
#include "format/frame.h"
#include "format/layout.h"
#include "format/message.h"
#include "format/record.h"
#include "format/spawn.h"

#include <sys/queue.h>

/* Who gets a result or an answer. The core only hands both parts back. */
struct mdx_waiter {
    void *client; /* NULL once it has gone */
    uint32_t ticket;
};

enum mdx_rank_state {
    MDX_RANK_RUNNING,
    MDX_RANK_HUNG_UP, /* has closed an open door, and runs on */
    MDX_RANK_ENDED,
};

/* Of a rank in a job that survives losses. */
enum mdx_standing { MDX_IN_JOB, MDX_LOSS_REPORTED, MDX_LOST };

/* A process that the job goes on without. */
struct mdx_loss {
    int process;
    enum mdx_fault_kind kind;
    struct mdx_ending_of_rank ending; /* not known where its host is lost */
};

/* A process of this host. */
struct mdx_rank {
    TAILQ_ENTRY(mdx_rank) next;
    struct mdx_job *job;
    int process;
    int pid; /* as its supervisor has told; else 0 */
    enum mdx_rank_state state;
    enum mdx_standing standing;
    int64_t since;             /* of the state */
    int64_t since_us;          /* when it hung up, or else when it ended */
    bool joined;               /* has ever come through a door */
    bool open[MDX_DOOR_COUNT]; /* and has not finalized it */
    bool finalized_pmix;       /* at any time */
    bool lost_unjoined;        /* so `joined` is set only to end the wait for it */
    bool signalled;            /* has been asked from outside to end */
    bool noticed;              /* its end has been said, though it is no fault */
    struct mdx_ending_of_rank ending;
    void *exiting; /* the client that waits, in its exit handler, for the other ranks to end */
};

enum mdx_spawned_state {
    MDX_SPAWNED_ANNOUNCED,
    MDX_SPAWNED_CHECKED, /* this host has said whether it can run the programs */
    MDX_SPAWNED_RUNNING,
    MDX_SPAWNED_OVER,    /* on every host */
    MDX_SPAWNED_RESTING, /* no group has its processes any more */
};

/* What a job has that a process asked for. */
struct mdx_spawned {
    uint32_t number; /* from 1 */
    int parent;      /* that process */
    int ancestor;    /* the rank of the first job from which it descends */
    enum mdx_spawned_state state;
    int64_t since; /* of the state */
    bool end_told;
    /* On host 0: */
    uint32_t ticket;
    int hosts_unready, hosts_busy;
    bool *is_busy; /* by host */
    struct mdx_fault refusal;

    struct mdx_spawn request;
    uint32_t bytes[]; /* which the request, the job's hosts and `is_busy` lie in */
};

struct mdx_job {
    TAILQ_ENTRY(mdx_job) next;
    int first, size;         /* its processes */
    const int *hosts;        /* by rank */
    struct mdx_group *world; /* NULL if it has no rank on this host */
    struct mdx_rank *ranks;  /* this host's */
    int local_size, joined, ended;
    char id[MDX_JOB_ID_LENGTH + 1];
    struct mdx_spawned *spawned; /* NULL for the first job */
    int unseen_waiters; /* ranks that may be waiting outside a round: in PMIx, or for a note */
    bool has_losses;
};

struct mdx_group {
    uint64_t id;        /* the same on every host */
    uint32_t completed; /* rounds; also the sequence of the next one */
    uint32_t finalized; /* of those: tells a subset from earlier ones with its members */
    int newest;         /* its highest process */
    /* See loss.h; they are counted on demand. */
    size_t losses_counted;
    int lost, surviving_hosts;
    /* Between a finalize and the next use, only the counts above are kept. */
    struct mdx_layout layout; /* in the group's own numbers for members and hosts */
    struct mdx_buffer layout_bytes;
    struct mdx_buffer members,
        hosts;               /* ints: processes and the job's hosts; empty for the first job */
    struct mdx_rank **local; /* by local index */
};

enum mdx_round_state {
    MDX_ROUND_FILLING,     /* some member of this host has yet to arrive */
    MDX_ROUND_CONTRIBUTED, /* the transport has this host's part */
};

/* Why the hosts are swept. These numbers are on the wire. */
enum mdx_sweep_purpose {
    MDX_FOR_DEPARTURES, /* a member may have ended, or be in its last finalize */
    MDX_FOR_NOTICE,
    MDX_FOR_TIME_OUT,
    MDX_FOR_BLAME, /* about no round */
};

struct mdx_round {
    TAILQ_ENTRY(mdx_round) next;
    struct mdx_group *group;
    uint32_t sequence;
    enum mdx_round_state state;
    bool awaited_elsewhere;
    struct {
        int64_t since;    /* 0 while nobody is known to wait */
        int64_t deadline; /* the earliest that a member asked for */
        bool queried[MDX_FOR_BLAME];
        bool noticed;
    } stall;

    int arrived;
    int lost, excused; /* members, and those of this host among them that have not arrived */
    /* Once a member has arrived: */
    struct mdx_tag tag;
    bool goes_on;
    int opener;                /* a process */
    struct mdx_records shared; /* for the other hosts */
    struct mdx_records kept;   /* what never leaves this one */
    struct mdx_place {
        bool present;
        struct mdx_waiter waiter;
    } places[]; /* by local index */
};

enum mdx_failure_state {
    MDX_HEALTHY,
    MDX_REPORTED, /* the hosts have yet to agree on which fault counts */
    MDX_SETTLED,
};

struct mdx_failure {
    enum mdx_failure_state state;
    struct mdx_fault fault; /* the likeliest cause; a fatal one replaces one that is not */
    int64_t at;
    enum mdx_reach reach;
    char error[MDX_ERROR_MAX]; /* the words of one that was not fatal */
    bool unprinted;            /* and ours to print */
    bool ranks_told;           /* some may be handling the error */
};

enum mdx_life {
    MDX_STARTING, /* a supervisor has ranks left to start */
    MDX_SERVING,
    MDX_STOPPING, /* after a fatal fault: the ranks are being ended */
    MDX_STOPPED,  /* they have ended, and their files are gone */
    MDX_FINISHED,
};

enum mdx_supervision {
    MDX_UNSUPERVISED, /* nobody can end the ranks, so they get errors */
    MDX_UNDER_WRAPPERS,
    MDX_UNDER_RUN, /* any rank's failure is fatal, also of one that took no part in the exchange */
};

/* What the core has its hub do. */
struct mdx_actions {
    void *context;
    /* The round is complete: its cards are those of `bundles`, and then its kept ones. */
    modex_status_t (*deliver)(void *context, struct mdx_round *, const struct mdx_bundle *bundles,
                              size_t count);
    /* With a failure, `value` is the sentence about it. */
    void (*answer)(void *context, struct mdx_waiter, const struct mdx_request *, modex_status_t,
                   struct mdx_span value);
    /* Gives the error to every client that can handle one and has not had it; true if any rank has.
     */
    bool (*fail)(void *context, const struct mdx_fault *, enum mdx_reach);
    void (*say)(void *context, const char *line);
    /* The life of the host has become one of the last three. */
    void (*enter)(void *context, enum mdx_life);
    /* Puts a request to this host's PMIx server; the answer goes to mdx_request_answered. */
    modex_status_t (*consult)(void *context, uint32_t number, const struct mdx_request *);
    /* Of a spawned job. Only a host with ranks of it checks that it can run them. */
    modex_status_t (*check_job)(void *context, const struct mdx_job *);
    void (*start_job)(void *context, const struct mdx_job *);
    void (*forget_job)(void *context, const struct mdx_job *);
    /* These two only where the job survives losses. */
    void (*lose)(void *context, const struct mdx_loss *);
    void (*fail_round)(void *context, struct mdx_waiter, const char *why);
};

/* How bundles and faults get to other hosts. Every function but `free` is called by the core, with
 * the transport's own state. A group on one host needs no transport for its rounds. */
struct mdx_transport_ops {
    enum mdx_transport_kind kind;
    /* This host's members are all in. It ends in mdx_round_complete, or in a fault. */
    void (*contribute)(void *, struct mdx_round *);
    /* Somebody waits in the round: sees to its stall notice and its time-out. */
    void (*watch)(void *, struct mdx_round *);
    /* This host has a fault. It ends in mdx_failure_settle. */
    void (*report)(void *, const struct mdx_fault *);
    /* Passes a request to `host`; the answer goes to mdx_request_answered. MODEX_BAD_STATE means
     * "later", and any other failure is the answer. */
    modex_status_t (*forward)(void *, int host, uint32_t number, const struct mdx_request *);
    /* Answers a request that another host has passed to us. */
    void (*reply)(void *, int host, uint32_t number, modex_status_t, struct mdx_span value);
    /* Does what is due; calls mdx_core_release once no other host needs this one. */
    void (*progress)(void *);
    void (*free)(void *);
    /* For mdx_spawn_receive: from host 0 to every other, or from another to host 0. */
    void (*post)(void *, struct mdx_message);
    /* A process of this host has gone. It ends in mdx_loss_take_process, on every host. */
    void (*lose)(void *, int process, const struct mdx_fault *);
};

struct mdx_transport {
    const struct mdx_transport_ops *ops;
    void *state;
};

struct mdx_core {
    struct mdx_settings settings;
    enum mdx_supervision supervision;
    struct mdx_actions actions;
    struct mdx_transport transport;
    struct mdx_layout layout; /* of the first job, whose hosts are all that there are */

    int64_t now;    /* in ms, above 0 */
    int64_t now_us; /* for ordering faults; no other host knows this clock */
    int64_t next_due;
    bool changed; /* since the last look at what is due */

    TAILQ_HEAD(, mdx_job) jobs;
    TAILQ_HEAD(, mdx_rank) ranks;
    int rank_count, ended, hung_up;
    struct mdx_dict groups; /* id to pointer */
    TAILQ_HEAD(, mdx_round) rounds;
    struct mdx_store store;
    TAILQ_HEAD(, mdx_held_request) requests;
    uint32_t requests_forwarded;
    struct {
        uint32_t jobs, last_host;
        int processes;
    } spawning; /* so far */

    struct {
        struct mdx_buffer list;           /* struct mdx_loss */
        struct mdx_dict processes, hosts; /* sets of ints */
    } losses;
    struct mdx_failure failure;
    struct {
        struct mdx_rank *rank; /* NULL as a rule */
        int64_t at;
        struct mdx_fault fault;
    } abandoned; /* a rank that has left the job and is about to end */
    enum mdx_life life;
    bool is_leaving; /* once its ranks have ended, whatever other hosts may need later */
    bool released;   /* no other host needs this one any more */
};

/* Within mdx_core_progress: whether that time has come. If not, there is more progress then. */
static inline bool mdx_is_due(struct mdx_core *core, int64_t time)
{
    if (time > core->now && time < core->next_due)
        core->next_due = time;
    return time <= core->now;
}

static inline bool mdx_is_healthy(const struct mdx_core *core)
{
    return core->failure.state == MDX_HEALTHY;
}

/* Whether the job would now go on without a rank. Once it has failed, it ends as any other does. */
static inline bool mdx_survives(const struct mdx_core *core)
{
    return core->settings.survive && mdx_is_healthy(core);
}

static inline bool mdx_is_supervised(const struct mdx_core *core)
{
    return core->supervision != MDX_UNSUPERVISED;
}

static inline const char *mdx_core_host_name(const struct mdx_core *core, int host)
{
    return mdx_layout_host_name(&core->layout, host);
}

static inline void mdx_core_release(struct mdx_core *core)
{
    core->changed |= !core->released;
    core->released = true;
}

#endif
