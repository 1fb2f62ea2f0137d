/* What the bootstraps without PMI share. Each learns the rank and the size from variables, and
 * picks a rendezvous: a folder, a socket or torchrun's store. Rank 0 publishes the contact info
 * there once, and removes it when all have joined. */
#ifndef MDX_BOOTSTRAP_RENDEZVOUS_H
#define MDX_BOOTSTRAP_RENDEZVOUS_H

#include "base/error.h"
#include "bootstrap/bootstrap.h"
#include "format/encrypted_contact.h"

#include <limits.h>

enum { MDX_ENCRYPTED_CONTACT_MAX = MDX_CONTACT_MAX + MDX_CONTACT_OVERHEAD };

struct mdx_rendezvous;

struct mdx_rendezvous_ops {
    const char *where;    /* for people: stands before the address */
    bool outlives_rank_0; /* so what is found there may be an earlier attempt's */
    /* On rank 0: publishes `value`. */
    modex_status_t (*publish)(struct mdx_rendezvous *, struct mdx_wait *);
    /* On another rank: one try to fill `value`. MODEX_NOT_FOUND if another try may do better. */
    modex_status_t (*fetch)(struct mdx_rendezvous *, struct mdx_wait *);
    /* Frees `state`, which is not NULL, and removes what was published. */
    void (*release)(struct mdx_rendezvous *);
};

extern const struct mdx_rendezvous_ops mdx_rendezvous_folder, mdx_rendezvous_host,
    mdx_rendezvous_port, mdx_rendezvous_store;

/* What a launcher's variables say. */
struct mdx_rendezvous_spec {
    const char *launcher;
    const char *rank_variable;
    int rank, size;
    bool several_hosts; /* false also where that is not known */
    /* The variables that name the job; NULL at the end. */
    const char *const *job_variables;
    bool name_is_unique; /* among this user's jobs on all hosts; else a folder needs a secret */
    /* Unless MODEX_RENDEZVOUS says otherwise. A folder with no address is the user's home. */
    const struct mdx_rendezvous_ops *ops;
    const char *address;
};

struct mdx_rendezvous {
    const struct mdx_rendezvous_ops *ops;
    char address[PATH_MAX];
    uint64_t name; /* a hash of the job's variables and the secret */
    bool has_secret, is_home;
    struct mdx_contact_key key;
    struct mdx_buffer value;    /* the contact info, encrypted */
    struct mdx_buffer obtained; /* the value that obtain has given last */
    int64_t since;              /* when obtain was first called; 0 before */
    int claim;
    void *state; /* belongs to `ops` */
};

MDX_MUST_USE modex_status_t mdx_rendezvous_open(struct mdx_bootstrap *bootstrap,
                                                const struct mdx_rendezvous_spec *spec);
modex_status_t mdx_rendezvous_offer(struct mdx_bootstrap *bootstrap, struct mdx_span contact,
                                    struct mdx_wait *wait);
modex_status_t mdx_rendezvous_obtain(struct mdx_bootstrap *bootstrap, struct mdx_buffer *contact,
                                     struct mdx_wait *wait);
void mdx_rendezvous_withdraw(struct mdx_bootstrap *bootstrap);
void mdx_rendezvous_close(struct mdx_bootstrap *bootstrap);

#define MDX_RENDEZVOUS_OPS                                          \
    .offer = mdx_rendezvous_offer, .obtain = mdx_rendezvous_obtain, \
    .withdraw = mdx_rendezvous_withdraw, .close = mdx_rendezvous_close

/* Sleeps until the next try of a wait that began at `since`: the longer the wait, the longer the
 * pause. Fails as mdx_await does, but a time-out keeps the error of the last try. */
MDX_MUST_USE modex_status_t mdx_back_off(int64_t since, struct mdx_wait *wait);

extern const struct mdx_bootstrap_ops mdx_bootstrap_slurm, mdx_bootstrap_pals,
    mdx_bootstrap_torchrun, mdx_bootstrap_rendezvous;

/* Whether the user has given the rendezvous and the rank, which override a launcher's. */
bool mdx_rendezvous_is_by_hand(void);

#endif
