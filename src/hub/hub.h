/* The hub: one per host, on one thread. It collects its ranks' cards and hands out tables. It never
 * touches the launcher: the host's lowest rank, its leader, carries bundles for it.
 *
 * Events only change the state below and ask for a review. The review then does whatever is due, so
 * no decision depends on the order in which the loop found the events. */
#ifndef MDX_HUB_HUB_H
#define MDX_HUB_HUB_H

#include "base/identity.h"
#include "base/sealed.h"
#include "base/settings.h"
#include "format/bundle.h"
#include "hub/connection.h"
#include "hub/round.h"

/* Whoever started the ranks, and can end them. Called on the hub's thread. */
struct mdx_supervisor {
    void *context;
    bool any_failure_is_fatal; /* also of a rank that took no part in the exchange */
    const char *refusal;       /* why no rank may join; NULL as a rule */
    /* The layout is known. */
    void (*opened)(void *context, struct mdx_hub *hub);
    /* Turns a connection that asked for it into one of the PMI door. */
    modex_status_t (*admit_pmi)(void *context, struct mdx_connection *connection);
    /* End the ranks. */
    void (*stop)(void *context, struct mdx_hub *hub);
    /* Every rank has ended, and the other hosts need nothing more. */
    void (*finished)(void *context, struct mdx_hub *hub);
};

struct mdx_hub_config {
    struct mdx_identity identity;
    struct mdx_settings settings;
    const struct mdx_supervisor *supervisor; /* NULL on a rank's own thread */
    int size;
    int own_rank; /* of the process that runs the hub, or -1 */
    /* Of the launcher; see uplink.h. */
    uint32_t barrier_limit_ms;
    bool needs_closing_barrier;
};

struct mdx_ending_of_rank {
    bool known; /* false where only its socket closed */
    int code, signal;
};

/* As a shell gives it. */
static inline int mdx_ending_status(struct mdx_ending_of_rank ending)
{
    return ending.signal ? 128 + ending.signal : ending.code;
}

struct mdx_member {
    int rank, appnum;
    struct mdx_connection *carrier; /* holds the rank's connection to the launcher */
    struct mdx_connection *waiter;
    bool joined;               /* has ever come through a door */
    bool open[MDX_DOOR_COUNT]; /* and has not finalized it */
    int64_t hung_up_at;        /* closed an open door and runs on; else 0 */
    int64_t left_at;           /* 0 while it runs */
    uint64_t left_time_us;
    struct mdx_ending_of_rank ending;
};

/* The hub's side of the launcher's barriers. */
struct mdx_exchange {
    uint32_t number;
    enum mdx_kind carrying; /* 0 while the leader has no bundle of ours */
    bool closed;            /* there will be no more */
    bool all_left;
    int64_t last_at;
    unsigned probes;  /* since the last round */
    bool share_clock; /* the next bundle tells how long we have waited */
    bool clock_shared;
    struct mdx_codec codec;
};

/* The clock of the current wait. */
struct mdx_stall {
    int64_t since;    /* 0 while nobody waits */
    int64_t deadline; /* the earliest that a rank asked for */
    bool noticed;
};

struct mdx_failure {
    struct mdx_fault fault; /* the first; only a fatal one replaces one that is not */
    int64_t at;
    enum mdx_reach reach;
    bool unprinted;  /* and ours to print */
    bool ends_all;   /* every host knows that it is fatal */
    bool ranks_told; /* some may be handling the error */
    bool stopped;
};

struct mdx_hub {
    struct mdx_hub_config config;
    struct event_base *loop;
    int listener;
    struct event *acceptor, *reviewer;
    int64_t now, next_review;
    bool review_asked;
    TAILQ_HEAD(, mdx_connection) connections;
    TAILQ_HEAD(, mdx_held_request) requests;
    struct mdx_board board;
    struct mdx_buffer roll; /* the carriers' ranks, ascending */

    /* From the moment the layout is known: */
    int layout_fd;
    struct mdx_mapping layout_bytes;
    struct mdx_layout layout;
    struct mdx_member *members; /* by local index */
    int welcomed, joined, departed, hung_up;
    int unseen_waiters; /* ranks that may be waiting outside a round: in PMIx, or for a note */
    uint64_t rounds;
    struct mdx_round round;
    struct mdx_exchange exchange;
    struct mdx_stall stall;
    struct mdx_failure failure;
    bool started, finished; /* all ranks, by the supervisor */
};

/* hub.c */

/* Takes `listener`, also on failure. */
MDX_MUST_USE modex_status_t mdx_hub_create(const struct mdx_hub_config *config, int listener,
                                           struct mdx_hub **hub);
void mdx_hub_free(struct mdx_hub *hub);
MDX_MUST_USE modex_status_t mdx_hub_open(struct mdx_hub *hub, struct mdx_span layout);
/* For a job on this host alone. `appnums` has one number for each rank, or is NULL for all 0. */
MDX_MUST_USE modex_status_t mdx_hub_create_alone(const struct mdx_settings *settings,
                                                 const struct mdx_supervisor *supervisor, int size,
                                                 const int *appnums, struct mdx_hub **hub);
struct event_base *mdx_hub_loop(const struct mdx_hub *hub);
const struct mdx_identity *mdx_hub_identity(const struct mdx_hub *hub);
const struct mdx_layout *mdx_hub_layout(const struct mdx_hub *hub);
/* Of any rank of the job. */
int mdx_hub_appnum(const struct mdx_hub *hub, int rank);
/* Its status is MODEX_OK while there is none. */
const struct mdx_fault *mdx_hub_fault(const struct mdx_hub *hub);
/* The supervisor has started the host's last rank. */
void mdx_hub_started(struct mdx_hub *hub);
/* NULL for a rank of another host. */
struct mdx_member *mdx_hub_member(const struct mdx_hub *hub, int rank);
const char *mdx_hub_host(const struct mdx_hub *hub);
void mdx_hub_review_soon(struct mdx_hub *hub);
/* Within a review: whether that time has come. If not, there is another review then. */
bool mdx_hub_is_due(struct mdx_hub *hub, int64_t time);
/* Clears every pointer to a connection that is closing. */
void mdx_hub_forget(struct mdx_connection *connection);

/* exchange.c */

/* Failures of the round go to the whole job. MODEX_BAD_STATE and MODEX_CORRUPT are the caller's. */
MDX_MUST_USE modex_status_t mdx_hub_arrive(struct mdx_connection *connection, int rank,
                                           struct mdx_tag tag, struct mdx_span records,
                                           uint32_t timeout_ms);
void mdx_exchange_review(struct mdx_hub *hub);
void mdx_exchange_follow(struct mdx_hub *hub);
void mdx_exchange_gathered(struct mdx_hub *hub, struct mdx_span bundles);
/* The leader could not carry our bundle; mdx_error() says why. */
void mdx_exchange_broken(struct mdx_hub *hub, modex_status_t status);

/* departure.c */

void mdx_hub_enter_door(struct mdx_hub *hub, int rank, enum mdx_door door);
void mdx_hub_leave_door(struct mdx_hub *hub, int rank, enum mdx_door door);
/* The rank's connection to that door has closed. */
void mdx_hub_hang_up(struct mdx_hub *hub, int rank, enum mdx_door door);
void mdx_hub_depart(struct mdx_hub *hub, int rank, struct mdx_ending_of_rank ending);
/* The fault that the first departure is, should anyone wait for that rank. */
struct mdx_fault mdx_departure_fault(const struct mdx_hub *hub);
void mdx_departure_review(struct mdx_hub *hub);

/* stall.c */

void mdx_stall_begin(struct mdx_hub *hub, int64_t since);
/* Another host has timed out: adds this host's missing ranks to the report. */
void mdx_stall_report_ours(struct mdx_hub *hub);
void mdx_stall_review(struct mdx_hub *hub);

/* failure.c */

/* A fault that happens now, with mdx_error() as its text. */
struct mdx_fault mdx_fault_now(modex_status_t status, bool fatal);
void mdx_hub_raise(struct mdx_hub *hub, const struct mdx_fault *fault);
/* Raises mdx_error(), as an error for the ranks that can handle one. */
void mdx_hub_fail(struct mdx_hub *hub, modex_status_t status);
/* Raises a fault that ends the ranks, and the job with `exit_code`. */
void mdx_hub_end_job(struct mdx_hub *hub, modex_status_t status, int exit_code, const char *cause);
void mdx_hub_abort(struct mdx_hub *hub, int rank, int code, struct mdx_span message);
/* The fault that all hosts have agreed on. */
void mdx_failure_agree(struct mdx_hub *hub, const struct mdx_fault *fault, bool ours);
void mdx_failure_review(struct mdx_hub *hub);

/* request.c */

/* The connection's door gets the answer, now or later. */
void mdx_hub_ask(struct mdx_connection *connection, const struct mdx_request *request);
/* The leader's answer to the oldest question that we passed on. */
void mdx_request_answered(struct mdx_hub *hub, modex_status_t status, struct mdx_span value);
void mdx_request_forget(struct mdx_connection *connection);
void mdx_request_review(struct mdx_hub *hub);
void mdx_request_clear(struct mdx_hub *hub);

#endif
