/* What the files of the PMIx shim's client share. PMIx's calls carry no context, so there is one
 * client in a process. Any thread may make them. */
#ifndef MDX_PMIX_SHIM_CLIENT_H
#define MDX_PMIX_SHIM_CLIENT_H

#include "base/buffer.h"
#include "base/error.h"
#include "launcher/libpmix.h"
#include "pmix_shim/calls.h"

#include <pthread.h>

extern struct mdx_pmix_client {
    /* These change only in the first init and the last finalize: */
    struct mdx_libpmix lib; /* the program's */
    modex_t *job;           /* NULL outside them */
    pmix_proc_t me;
    uint32_t timeout_ms; /* the user's */
    bool is_supervised;  /* by "modex run" or "modex exec" */
    bool has_server;     /* libpmix is connected to the launcher, for libmodex */
    bool is_debugged;    /* that launcher is to hold the ranks in MPI_Init for a debugger */

    pthread_mutex_t lock; /* of the rest, of the cards, and of calls on `job` */
    pthread_cond_t changed;
    bool round_is_open;
    unsigned background; /* calls that have yet to call back */
} mdx_pmix;

// NOLINTNEXTLINE(bugprone-macro-parentheses): a list of parameters
#define MDX_DECLARE(name, parameters, arguments) pmix_status_t mdx_serve_##name parameters;
MDX_SERVED_CALLS(MDX_DECLARE)
#undef MDX_DECLARE
mdx_fence_nb_fn mdx_serve_Fence_nb, mdx_serve_Fence_nb_of_mpi;
const char *mdx_serve_Get_attribute_string(const char *name);

/* With the lock held: waits until `job` can take a round or a request. */
void mdx_pmix_await_turn(void);
/* A handle of this rank alone, on which a request may wait without holding up other threads. */
MDX_MUST_USE modex_status_t mdx_pmix_open_side_handle(modex_t **side);
/* Runs `work` on a thread, which finalize waits for. Call without the lock. */
MDX_MUST_USE pmix_status_t mdx_pmix_in_background(void (*work)(void *context), void *context);

/* The address of a variable of Open MPI, or NULL. */
const void *mdx_pmix_find_in_mpi(const char *variable);

/* For a status of libmodex. A code cannot carry its explanation, so this prints that, unless the
 * answer is a mere no. */
pmix_status_t mdx_pmix_status(modex_status_t status, const char *call);
/* Says that the shim does not serve `what`. */
pmix_status_t mdx_pmix_refuse(const char *what);

/* libmodex keeps its errors apart from those of our own copy of base/. */
MDX_MUST_USE static inline modex_status_t mdx_from_libmodex(modex_status_t status)
{
    return status == MODEX_OK ? status : mdx_fail(status, "%s", modex_error());
}

static inline bool mdx_pmix_is_ours(const pmix_proc_t *process)
{
    return strncmp(process->nspace, mdx_pmix.me.nspace, sizeof process->nspace) == 0;
}

static inline bool mdx_pmix_flag(const pmix_info_t *settings, size_t count, const char *key)
{
    return mdx_pmix_number(mdx_pmix_setting(settings, count, key), 0);
}

static inline bool mdx_pmix_has_links(void)
{
    return strcmp(modex_transport(mdx_pmix.job), "launcher") != 0;
}

#endif
