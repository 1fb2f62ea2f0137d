#include "pmix_shim/ending.h"

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "client/private.h"
#include "pmix_shim/cleanup.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    modex_t *idle; /* its socket brings nothing but the job's failure */
    int stop;
    pthread_t thread;
    pid_t rank; /* the process, as opposed to its forked children */
} watch = {.stop = -1};

/* Whoever holds an address that is named after the job speaks for the host. */
static bool speaks_for_host(void)
{
    char address[sizeof "modex-last-words-" + PMIX_MAX_NSLEN];
    int listener;
    snprintf(address, sizeof address, "modex-last-words-%.64s", mdx_pmix.me.nspace);
    return mdx_listen(address, &listener) != MODEX_EXISTS;
}

/* The launcher has the first word, since it knows the status of a rank that has died. */
void mdx_pmix_end_job(const char *why)
{
    char cause[MDX_ERROR_MAX];
    snprintf(cause, sizeof cause, "%s", why);
    mdx_pmix_clean_up_host();
    mdx_sleep_ms(MDX_LAUNCHER_MS);
    if (speaks_for_host())
        modex_abort(NULL, EXIT_FAILURE, cause);
    mdx_sleep_ms(MDX_LAUNCHER_MS);
    _exit(EXIT_FAILURE);
}

static void *await_failure(void *unused)
{
    struct pollfd both[] = {{watch.stop, POLLIN, 0},
                            {modex_private_hub_socket(watch.idle), POLLIN, 0}};
    modex_status_t status = MODEX_NOT_FOUND;
    while (status == MODEX_NOT_FOUND) {
        if (poll(both, MDX_COUNT(both), -1) > 0 && both[0].revents)
            return unused;
        status = modex_note_read(watch.idle, "absent", false, &(modex_bytes_t){0});
    }
    mdx_pmix_end_job(modex_error());
}

modex_status_t mdx_pmix_start_watching(void)
{
    watch.rank = getpid();
    if (mdx_pmix.is_supervised || modex_size(mdx_pmix.job) == 1)
        return MODEX_OK;
    modex_status_t status = mdx_from_libmodex(mdx_pmix_open_side_handle(&watch.idle));
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&watch.stop);
    return status == MODEX_OK ? mdx_thread_start(&watch.thread, await_failure, NULL) : status;
}

void mdx_pmix_stop_watching(void)
{
    if (!watch.idle)
        return;
    mdx_wakeup_post(watch.stop);
    pthread_join(watch.thread, NULL);
    mdx_close(&watch.stop);
    modex_finalize(watch.idle);
    watch.idle = NULL;
}

pmix_status_t mdx_serve_Abort(int code, const char *message, MDX_MEMBERS)
{
    (void)members, (void)count;
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    mdx_pmix_clean_up_host();
    modex_abort(mdx_pmix.job, code, message);
}

/* libmodex would wait at exit for the other ranks, which may wait for this one inside their MPI. */
__attribute__((destructor)) static void before_exit(void)
{
    if (watch.rank != getpid())
        return;
    mdx_pmix_clean_up_rank();
    if (!mdx_pmix.job)
        return;
    if (modex_size(mdx_pmix.job) == 1) {
        mdx_pmix_remove_folder();
        return;
    }
    mdx_pmix_clean_up_host();
    if (pthread_mutex_trylock(&mdx_pmix.lock) != 0)
        return;
    if (mdx_pmix.background == 0) {
        if (watch.idle)
            mdx_wakeup_post(watch.stop);
        fflush(NULL);
        modex_leave(mdx_pmix.job, "it exited without MPI_Finalize");
        mdx_pmix.job = NULL;
    }
    pthread_mutex_unlock(&mdx_pmix.lock);
}
