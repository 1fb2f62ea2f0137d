/* What the bootstraps without PMI share. Each learns the rank and the size from variables, and
 * picks a place where rank 0 posts the contact info. Rank 0 tends that place from a thread until
 * all have joined, so that nobody takes the contact info of a rank 0 that has died. */
#ifndef MDX_BOOTSTRAP_MEETING_H
#define MDX_BOOTSTRAP_MEETING_H

#include "base/error.h"
#include "bootstrap/bootstrap.h"
#include "format/posting.h"

#include <limits.h>
#include <pthread.h>

enum { MDX_POSTING_MAX = MDX_CONTACT_MAX + MDX_POSTING_OVERHEAD };

struct mdx_meeting;

struct mdx_place {
    const char *kind; /* for people: stands before the address */
    /* On rank 0. If it sets `listener`, tend runs for each visitor; otherwise at every beat. */
    modex_status_t (*post)(struct mdx_meeting *, struct mdx_wait *);
    /* On the thread, which a failure ends. */
    modex_status_t (*tend)(struct mdx_meeting *, struct mdx_wait *);
    /* After the thread, and also after a post that failed. May be NULL. */
    void (*remove)(struct mdx_meeting *);
    /* On the other ranks: replaces `posting` with that of a live rank 0. */
    modex_status_t (*fetch)(struct mdx_meeting *, struct mdx_wait *);
};

extern const struct mdx_place mdx_place_folder, mdx_place_host, mdx_place_port, mdx_place_store;

struct mdx_meeting_plan {
    const char *launcher;
    const char *rank_variable;
    int rank, size;
    bool several_hosts; /* false also where that is not known */
    /* The variables that tell this job from all others of the user; NULL at the end. */
    const char *const *job_variables;
    /* Where to meet unless MODEX_RENDEZVOUS says. A folder with no address is the user's home. */
    const struct mdx_place *place;
    const char *address;
};

struct mdx_meeting {
    const struct mdx_place *place;
    char address[PATH_MAX];
    uint64_t job; /* a hash of the user and the job's variables */
    bool has_secret;
    bool anonymous; /* nothing but the place tells this job from another */
    struct mdx_posting_key key;
    struct mdx_buffer contact, posting;
    int64_t since; /* when the post or the fetch began */
    int claim, listener;
    void *state; /* the place's */

    bool posted, tended;
    pthread_t thread;
    int wakeup; /* stops the thread */
    int alarm;  /* the thread has failed, which ends the wait that offer was given */
    char failure[MDX_ERROR_MAX];
};

MDX_MUST_USE modex_status_t mdx_meeting_open(struct mdx_bootstrap *bootstrap,
                                             const struct mdx_meeting_plan *plan);
modex_status_t mdx_meeting_offer(struct mdx_bootstrap *bootstrap, struct mdx_span contact,
                                 struct mdx_wait *wait);
modex_status_t mdx_meeting_obtain(struct mdx_bootstrap *bootstrap, struct mdx_buffer *contact,
                                  struct mdx_wait *wait);
void mdx_meeting_withdraw(struct mdx_bootstrap *bootstrap);
void mdx_meeting_close(struct mdx_bootstrap *bootstrap);

/* For places: makes `posting` anew. Each differs from the last, which shows that rank 0 lives. */
MDX_MUST_USE modex_status_t mdx_meeting_renew(struct mdx_meeting *meeting);

#define MDX_MEETING_OPS                                                                         \
    .offer = mdx_meeting_offer, .obtain = mdx_meeting_obtain, .withdraw = mdx_meeting_withdraw, \
    .close = mdx_meeting_close

extern const struct mdx_bootstrap_ops mdx_bootstrap_slurm, mdx_bootstrap_pals,
    mdx_bootstrap_torchrun, mdx_bootstrap_rendezvous;

/* Whether the user has given the place and the rank, which no launcher's variables override. */
bool mdx_rendezvous_is_by_hand(void);

#endif
