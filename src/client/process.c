#include "client/process.h"

#include "base/descriptor.h"
#include "base/library.h"
#include "client/exit_handler.h"
#include "core/group.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma weak _DYNAMIC /* a static program has none */

static struct {
    pthread_mutex_t lock; /* over opening and closing the context */
    struct mdx_context context;
    uint32_t handles_made;
    struct mdx_dict subsets; /* that are open: their top, and what the hub knows them by */
    pthread_key_t main_thread;
    bool hooked, forked, main_has_ended, has_left;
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

static void keep_exit_code(int code, void *unused)
{
    (void)unused;
    process.exit_code = code;
}

static bool holds_a_place(void)
{
    return process.context.is_open && mdx_context_is_for_good(&process.context) &&
           !process.has_left;
}

/* Later than any atexit handler or C++ destructor, since those may still call modex_finalize. */
__attribute__((destructor(101))) static void before_exit(void)
{
    if (process.forked || pthread_mutex_trylock(&process.lock) != 0)
        return;
    struct mdx_context *context = &process.context;
    if (holds_a_place()) {
        if (!atomic_exchange(&context->busy, true))
            mdx_handle_exit(context, process.exit_code);
        else if (context->client.layout.size > 1 && !context->client.survives)
            mdx_abort_job(context, process.exit_code ? process.exit_code : EXIT_FAILURE,
                          "it exited inside a round");
    }
    pthread_mutex_unlock(&process.lock);
}

/* Does now what exit would. Call with the lock held, and no handle open. */
static void leave_for_good(const char *cause)
{
    if (!holds_a_place())
        return;
    mdx_handle_exit(&process.context, 0);
    process.has_left = true;
    mdx_context_break(&process.context, MODEX_BAD_STATE, cause);
}

/* After pthread_exit in main, a process ends with its last thread, and the hub's and libpmix's
 * never would. Call with the lock held. */
static void leave_if_orphaned(void)
{
    if (process.main_has_ended && process.context.handles == 0)
        leave_for_good("this process has left the job, since its main thread has ended");
}

modex_status_t modex_release_launcher(void)
{
    modex_status_t status = mdx_process_check();
    if (status != MODEX_OK)
        return status;
    pthread_mutex_lock(&process.lock);
    if (process.context.handles > 0)
        status = mdx_fail(MODEX_BAD_STATE, "this process has a handle open; finalize that first");
    else
        leave_for_good("this process has left the job, since it has called modex_release_launcher");
    pthread_mutex_unlock(&process.lock);
    return status;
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

/* As libmodex.so is. Asking the loader costs a search of every library of the process. */
static bool is_linked_to_stay(void)
{
    for (const ElfW(Dyn) *entry = _DYNAMIC; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_FLAGS_1)
            return entry->d_un.d_val & DF_1_NODELETE;
    return false;
}

/* Our hooks and threads outlive a dlclose, so a plug-in that holds libmodex.a must too. */
static void stay_loaded(void)
{
    if (!is_linked_to_stay() && *mdx_own_object())
        dlopen(mdx_own_object(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static modex_status_t install_hooks(void)
{
    if (!process.hooked)
        stay_loaded();
    if (!process.hooked &&
        (pthread_key_create(&process.main_thread, after_main_thread) != 0 ||
         pthread_atfork(NULL, NULL, after_fork) != 0 || on_exit(keep_exit_code, NULL) != 0))
        return mdx_no_memory();
    process.hooked = true;
    bool is_main = syscall(SYS_gettid) == getpid();
    bool failed = is_main && pthread_setspecific(process.main_thread, &process) != 0;
    return failed ? mdx_no_memory() : MODEX_OK;
}

static modex_status_t attach_to_own(const struct modex_options *options,
                                    struct mdx_context **context)
{
    *context = calloc(1, sizeof **context);
    modex_status_t status = *context ? mdx_context_open(*context, options) : mdx_no_memory();
    if (status == MODEX_OK)
        (*context)->handles = 1;
    else
        free(*context);
    return status;
}

modex_status_t mdx_process_attach(const struct modex_options *options, struct mdx_context **context,
                                  uint32_t *handle)
{
    pthread_mutex_lock(&process.lock);
    modex_status_t status = install_hooks();
    if (status == MODEX_OK && !options->request.allgather) {
        *context = &process.context;
        status =
            (*context)->is_open ? mdx_context_check(*context) : mdx_context_open(*context, options);
        if (status == MODEX_OK)
            status = mdx_context_suits(*context, options);
        if (status == MODEX_OK) {
            (*context)->handles++;
            *handle = process.handles_made++;
        }
    }
    pthread_mutex_unlock(&process.lock);
    if (status != MODEX_OK || !options->request.allgather)
        return status;
    *handle = 0;
    return attach_to_own(options, context);
}

void mdx_process_detach(struct mdx_context *context)
{
    pthread_mutex_lock(&process.lock);
    bool unused = --context->handles == 0;
    if (unused && !mdx_context_is_for_good(context))
        mdx_context_close(context, false);
    else if (unused)
        mdx_say_goodbye_early(context);
    leave_if_orphaned();
    pthread_mutex_unlock(&process.lock);
    if (unused && context != &process.context)
        free(context);
}

/* The hub could not tell two apart. */
static modex_status_t register_subset(const struct mdx_context *top, struct mdx_span request,
                                      bool open)
{
    uintptr_t owner = (uintptr_t)top;
    uint64_t key[] = {owner, mdx_group_id(request, mdx_text(""))};
    struct mdx_entry entry = {.key = mdx_span(key, sizeof key)};
    modex_status_t status = MODEX_OK;
    pthread_mutex_lock(&process.lock);
    if (!open)
        mdx_dict_remove(&process.subsets, entry.key);
    else if (mdx_dict_find(&process.subsets, entry.key))
        status = mdx_fail(MODEX_EXISTS, "this process has a subset with these ranks and this name; "
                                        "give the new one another name");
    else
        status = mdx_dict_set(&process.subsets, entry);
    pthread_mutex_unlock(&process.lock);
    return status;
}

modex_status_t mdx_process_attach_subset(struct mdx_context *top, struct mdx_span request,
                                         struct mdx_wait *wait, struct mdx_context **context)
{
    *context = calloc(1, sizeof **context);
    modex_status_t status = *context ? register_subset(top, request, true) : mdx_no_memory();
    if (status != MODEX_OK) {
        free(*context);
        return status;
    }
    top->handles++;
    top->subsets++;
    status = mdx_context_open_subset(*context, top, request, wait);
    if (status != MODEX_OK)
        mdx_process_detach_subset(*context, request);
    return status;
}

void mdx_process_detach_subset(struct mdx_context *context, struct mdx_span request)
{
    struct mdx_context *top = context->top;
    mdx_context_close(context, false);
    free(context);
    register_subset(top, request, false);
    top->subsets--;
    mdx_process_detach(top);
}

void mdx_process_abort(struct mdx_context *context, int status, const char *message)
{
    if (!context)
        context = &process.context;
    mdx_abort_job(context->is_open && !process.forked ? context : NULL, status, message);
}
