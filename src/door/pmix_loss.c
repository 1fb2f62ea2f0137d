#include "door/pmix_loss.h"

#include "base/error.h"
#include "base/log.h"
#include "door/pmix.h"
#include "door/pmix_upcall.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* libpmix would hold the news of a broken connection back for a second. */
void mdx_pmix_prepare_for_losses(void)
{
    setenv("PMIX_MCA_pmix_event_caching_window", "0", true);
}

static void ignore(pmix_status_t status, void *nothing)
{
    (void)status, (void)nothing;
}

/* A collective over a whole job stops waiting for a client when libpmix sees its connection break,
 * and one that lists its members when we deregister it. That must come second: it closes the
 * connection unseen. */
static void forget_client(const pmix_proc_t *name)
{
    int process = mdx_helper_process(name);
    if (process < 0)
        return;
    mdx_helper.server.lib.server_deregister_client(name, ignore, NULL);
    mdx_helper_tell((struct mdx_pmix_message){MDX_PMIX_HUNG_UP, .process = process});
}

/* Connections that break together make one event, with all but the first in its details. */
static void on_broken_connection(size_t handler, pmix_status_t code, const pmix_proc_t *source,
                                 pmix_info_t details[], size_t count, pmix_info_t results[],
                                 size_t result_count, pmix_event_notification_cbfunc_fn_t done,
                                 void *context)
{
    (void)handler, (void)code, (void)results, (void)result_count;
    forget_client(source);
    for (size_t i = 0; i < count; i++)
        if (strcmp(details[i].key, PMIX_PROCID) == 0 && details[i].value.type == PMIX_PROC)
            forget_client(details[i].value.data.proc);
    if (done)
        done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

static void check_registration(pmix_status_t status, size_t handler, void *nothing)
{
    (void)handler, (void)nothing;
    if (mdx_pmix_check(&mdx_helper.server, status, "PMIx_Register_event_handler") != MODEX_OK)
        mdx_helper_tell((struct mdx_pmix_message){MDX_PMIX_FAILED, .body = mdx_text(mdx_error())});
}

/* Version 3.2 gives its result only to a callback. */
void mdx_pmix_watch_clients(void)
{
    static pmix_status_t code = PMIX_ERR_LOST_CONNECTION;
    mdx_helper.server.lib.Register_event_handler(&code, 1, NULL, 0, on_broken_connection,
                                                 check_registration, NULL);
}

/* PMIx_Init never returns if its server ends meanwhile, and we would hold the job's output open. */
int mdx_pmix_stand_in_main(void)
{
    struct mdx_libpmix library;
    pmix_proc_t name;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    bool connected =
        mdx_libpmix_load(&library) == MODEX_OK && library.Init(&name, NULL, 0) == PMIX_SUCCESS;
    _exit(connected ? EXIT_SUCCESS : EXIT_FAILURE);
}

static modex_status_t run_stand_in(char *const *variables)
{
    char name[] = "modex";
    char command[] = MDX_PMIX_HELPER_COMMAND;
    char argument[] = MDX_PMIX_STAND_IN;
    pid_t child;
    int status;
    errno = posix_spawn(&child, "/proc/self/exe", NULL, NULL,
                        (char *[]){name, command, argument, NULL}, variables);
    if (errno != 0 || waitpid(child, &status, 0) != child)
        return mdx_fail_system("start a stand-in for a lost rank");
    return status == 0 ? MODEX_OK
                       : mdx_fail(MODEX_SYSTEM, "a stand-in for a lost rank could not connect to "
                                                "the PMIx server");
}

/* libpmix offers no call that ends its wait for a rank that has never connected. So a process
 * connects in that rank's name, and breaks the connection. */
static modex_status_t stand_in_for(const pmix_proc_t *name)
{
    const struct mdx_pmix_server *server = &mdx_helper.server;
    struct mdx_buffer library = {0};
    struct mdx_buffer variables = {0}; /* of char *; the first with a name counts */
    char **own = NULL;
    modex_status_t status =
        mdx_pmix_check(server, server->lib.server_setup_fork(name, &own), "PMIx_server_setup_fork");
    mdx_printf(&library, "MODEX_LIBPMIX=%s", server->lib.path);
    mdx_write(&variables, mdx_span(&library.data, sizeof library.data));
    for (char **at = own; at && *at; at++)
        mdx_write(&variables, mdx_span(at, sizeof *at));
    for (char **at = environ; *at; at++)
        mdx_write(&variables, mdx_span(at, sizeof *at));
    mdx_write(&variables, mdx_span(&(char *){NULL}, sizeof(char *)));
    if (status == MODEX_OK)
        status = library.failed || variables.failed ? mdx_no_memory()
                                                    : run_stand_in((void *)variables.data);
    for (char **at = own; at && *at; at++)
        free(*at);
    free(own);
    mdx_buffer_free(&variables);
    mdx_buffer_free(&library);
    return status;
}

/* libpmix reads it until it calls back. */
struct event_of_loss {
    pmix_proc_t lost;
    pmix_info_t details[2];
};

static void end_event(pmix_status_t status, void *event)
{
    (void)status;
    free(event);
}

/* For a status other than 0, PRRTE sends PMIX_ERR_EXIT_NONZERO_TERM. Open MPI does not listen for
 * that, and its survivors would wait for ever. PRRTE also addresses one job; libpmix then forgets
 * the event when any client of that job goes, and one that registers its handler late misses it. */
static modex_status_t notify(const pmix_proc_t *lost, const struct mdx_pmix_message *loss)
{
    struct event_of_loss *event = malloc(sizeof *event);
    if (!event)
        return mdx_no_memory();
    *event = (struct event_of_loss){
        *lost,
        {mdx_pmix_info(PMIX_EVENT_AFFECTED_PROC,
                       (pmix_value_t){PMIX_PROC, .data.proc = &event->lost}),
         mdx_pmix_info(PMIX_EXIT_CODE, (pmix_value_t){PMIX_INT, .data.integer = loss->status})}};
    pmix_status_t status = mdx_helper.server.lib.Notify_event(
        loss->ticket & MDX_PMIX_BY_SIGNAL ? PMIX_ERR_PROC_ABORTED_BY_SIG
                                          : PMIX_ERR_PROC_TERM_WO_SYNC,
        &event->lost, PMIX_RANGE_LOCAL, event->details, loss->status < 0 ? 1 : 2, end_event, event);
    if (status != PMIX_SUCCESS)
        free(event);
    return mdx_pmix_check(&mdx_helper.server, status, "PMIx_Notify_event");
}

modex_status_t mdx_pmix_take_loss(const struct mdx_pmix_message *loss)
{
    pmix_proc_t lost;
    if (mdx_helper_name(loss->process, &lost) < 0)
        return MODEX_OK;
    modex_status_t status = loss->ticket & MDX_PMIX_NEVER_CAME ? stand_in_for(&lost) : MODEX_OK;
    return status == MODEX_OK ? notify(&lost, loss) : status;
}
