#include "client/process.h"

#include "base/descriptor.h"
#include "client/farewell.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock; /* over opening and closing the session */
    struct mdx_session session;
    uint32_t handles_made;
    pthread_key_t main_thread;
    bool hooked, forked, main_has_ended;
    int exit_code;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

modex_status_t mdx_process_check(void)
{
    if (!process.forked)
        return MODEX_OK;
    return mdx_fail(MODEX_BAD_STATE, "a forked child cannot use modex; only its parent is a rank");
}

static void after_fork(void)
{
    process.forked = true;
    mdx_close_marked();
}

static void note_exit_code(int code, void *unused)
{
    (void)unused;
    process.exit_code = code;
}

/* Later than any atexit handler or C++ destructor, since those may still call modex_finalize. */
__attribute__((destructor(101))) static void before_exit(void)
{
    if (process.forked || pthread_mutex_trylock(&process.lock) != 0)
        return;
    struct mdx_session *session = &process.session;
    if (session->backend && mdx_session_has_launcher(session)) {
        if (!atomic_exchange(&session->busy, true))
            mdx_farewell(session, process.exit_code);
        else if (session->seat.layout.size > 1)
            mdx_abort_job(session, process.exit_code ? process.exit_code : EXIT_FAILURE,
                          "it exited inside a round");
    }
    pthread_mutex_unlock(&process.lock);
}

/* After pthread_exit in main, a process ends with its last thread, and the hub's and libpmix's
 * never would. So the launcher is left as soon as no handle is open. Call with the lock held. */
static void leave_if_orphaned(void)
{
    struct mdx_session *session = &process.session;
    if (!process.main_has_ended || session->handles > 0 || !session->backend ||
        !mdx_session_has_launcher(session))
        return;
    mdx_farewell(session, 0);
    mdx_session_break(session, mdx_fail(MODEX_BAD_STATE, "this process has left the job, since its "
                                                         "main thread has ended"));
}

static void after_main_thread(void *unused)
{
    (void)unused;
    if (process.forked)
        return;
    pthread_mutex_lock(&process.lock);
    process.main_has_ended = true;
    leave_if_orphaned();
    pthread_mutex_unlock(&process.lock);
}

static modex_status_t install_hooks(void)
{
    if (!process.hooked &&
        (pthread_key_create(&process.main_thread, after_main_thread) != 0 ||
         pthread_atfork(NULL, NULL, after_fork) != 0 || on_exit(note_exit_code, NULL) != 0))
        return mdx_no_memory();
    process.hooked = true;
    bool is_main = syscall(SYS_gettid) == getpid();
    bool failed = is_main && pthread_setspecific(process.main_thread, &process) != 0;
    return failed ? mdx_no_memory() : MODEX_OK;
}

static modex_status_t attach_to_own(const struct modex_options *options,
                                    struct mdx_session **session)
{
    *session = calloc(1, sizeof **session);
    modex_status_t status = *session ? mdx_session_open(*session, options) : mdx_no_memory();
    if (status == MODEX_OK)
        (*session)->handles = 1;
    else
        free(*session);
    return status;
}

modex_status_t mdx_process_attach(const struct modex_options *options, struct mdx_session **session,
                                  uint32_t *handle)
{
    pthread_mutex_lock(&process.lock);
    modex_status_t status = install_hooks();
    if (status == MODEX_OK && !options->request.allgather) {
        *session = &process.session;
        status =
            (*session)->backend ? mdx_session_check(*session) : mdx_session_open(*session, options);
        if (status == MODEX_OK) {
            (*session)->handles++;
            *handle = process.handles_made++;
        }
    }
    pthread_mutex_unlock(&process.lock);
    if (status != MODEX_OK || !options->request.allgather)
        return status;
    *handle = 0;
    return attach_to_own(options, session);
}

void mdx_process_detach(struct mdx_session *session)
{
    pthread_mutex_lock(&process.lock);
    if (--session->handles == 0 && !mdx_session_has_launcher(session))
        mdx_session_close(session, false);
    leave_if_orphaned();
    pthread_mutex_unlock(&process.lock);
    if (session != &process.session)
        free(session);
}

void mdx_process_abort(struct mdx_session *session, int status, const char *message)
{
    if (!session)
        session = &process.session;
    mdx_abort_job(session->backend && !process.forked ? session : NULL, status, message);
}
