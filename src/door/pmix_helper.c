/* The PMIx helper: libpmix's upcalls become messages to the hub, and the hub's answers callbacks.
 */
#include "door/pmix.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/site_defaults.h"
#include "door/pmix_log.h"
#include "door/pmix_loss.h"
#include "door/pmix_port.h"
#include "door/pmix_upcall.h"
#include "hub/assembly.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CLEAN_UP_S = 1, SPARE_DESCRIPTORS = 32 };

static pmix_status_t tell_of_client(const pmix_proc_t *name, enum mdx_pmix_message_type type)
{
    mdx_helper_tell((struct mdx_pmix_message){type, .process = mdx_helper_process(name)});
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_connect(const pmix_proc_t *process, void *object, pmix_op_cbfunc_t done,
                                void *context)
{
    (void)object, (void)done, (void)context;
    return tell_of_client(process, MDX_PMIX_CONNECTED);
}

static pmix_status_t on_finalize(const pmix_proc_t *process, void *object, pmix_op_cbfunc_t done,
                                 void *context)
{
    (void)object, (void)done, (void)context;
    return tell_of_client(process, MDX_PMIX_FINALIZED);
}

/* A newer client cannot read an older server's answer about a group. The server does not learn of
 * that, and Open MPI then aborts with an unknown error. */
static void explain_abort(void)
{
    const struct mdx_pmix_server *server = &mdx_helper.server;
    if (mdx_helper.has_served_group && !server->programs_library && !mdx_setting("MODEX_LIBPMIX"))
        mdx_say("the job's PMIx groups were served by %s, since the program's own libpmix was not "
                "found; if that is newer, name it in MODEX_LIBPMIX",
                server->lib.path);
    mdx_helper.has_served_group = false;
}

/* Never answered: the rank is ended with the job, and so cannot exit with a status of its own. */
static pmix_status_t on_abort(const pmix_proc_t *process, void *object, int status,
                              const char message[], pmix_proc_t targets[], size_t target_count,
                              pmix_op_cbfunc_t done, void *context)
{
    (void)object, (void)targets, (void)target_count, (void)done, (void)context;
    explain_abort();
    bool worded = message && strcmp(message, "N/A") != 0;
    return mdx_helper_tell(
        (struct mdx_pmix_message){MDX_PMIX_ABORTED, .process = mdx_helper_process(process),
                                  .status = status, .body = mdx_text(worded ? message : "")});
}

/* libpmix keeps the files that ranks register for removal only if this upcall exists. */
static pmix_status_t on_job_control(const pmix_proc_t *process, const pmix_proc_t targets[],
                                    size_t target_count, const pmix_info_t orders[], size_t count,
                                    pmix_info_cbfunc_t done, void *context)
{
    (void)process, (void)targets, (void)target_count, (void)orders, (void)count, (void)done,
        (void)context;
    return PMIX_ERR_NOT_SUPPORTED;
}

/* libpmix wants all hosts' bytes back to back, in any order. */
static modex_status_t join_blobs(int table_fd, struct mdx_buffer *blobs, pmix_status_t *verdict)
{
    struct mdx_mapping mapping = {0};
    struct mdx_table table = {0};
    modex_status_t status = mdx_table_map(table_fd, &mapping, &table);
    struct mdx_record record;
    for (size_t at = MDX_TABLE_HEADER;
         status == MODEX_OK && mdx_record_read(table.records, MDX_ALLGATHER, &at, &record);)
        if (mdx_is(record.card, MDX_PMIX_TIMED_OUT_MARK))
            *verdict = PMIX_ERR_TIMEOUT;
        else
            mdx_write(blobs, record.card);
    mdx_unmap(&mapping);
    return status == MODEX_OK ? mdx_buffer_status(blobs) : status;
}

static pmix_status_t as_pmix(int status)
{
    return status == MODEX_OK            ? PMIX_SUCCESS
           : status == MODEX_NOT_FOUND   ? PMIX_ERR_NOT_FOUND
           : status == MODEX_EXISTS      ? PMIX_ERR_DUPLICATE_KEY
           : status == MODEX_TIMED_OUT   ? PMIX_ERR_TIMEOUT
           : status == MODEX_UNSUPPORTED ? PMIX_ERR_NOT_SUPPORTED
                                         : PMIX_ERROR;
}

static modex_status_t unexpected(const struct mdx_pmix_message *message)
{
    return mdx_fail(MODEX_CORRUPT, "the hub sent an unexpected message of type %d", message->type);
}

static modex_status_t end_upcall(const struct mdx_pmix_message *message)
{
    pmix_status_t verdict = as_pmix(message->status);
    struct mdx_upcall *upcall = mdx_helper_take_upcall(message->ticket);
    if (upcall)
        upcall->publisher = message->process;
    struct mdx_buffer answer = {0};
    if (verdict == PMIX_SUCCESS)
        mdx_write(&answer, message->body);
    int table = mdx_channel_take_descriptor(&mdx_helper.channel);
    modex_status_t status = !upcall     ? unexpected(message)
                            : table < 0 ? mdx_buffer_status(&answer)
                                        : join_blobs(table, &answer, &verdict);
    if (verdict != PMIX_SUCCESS)
        mdx_buffer_free(&answer);
    if (upcall && status == MODEX_OK)
        upcall->end(upcall, verdict, &answer);
    mdx_close(&table);
    mdx_buffer_free(&answer);
    free(upcall);
    return status;
}

static modex_status_t admit_ranks(const struct mdx_pmix_job *job)
{
    struct mdx_buffer variables = {0};
    modex_status_t status = MODEX_OK;
    for (int i = 0; status == MODEX_OK && i < job->layout.local_size; i++) {
        int rank = mdx_layout_local_rank(&job->layout, i);
        variables.size = 0;
        status = mdx_pmix_job_admit(&mdx_helper.server, job, rank, &variables);
        if (status == MODEX_OK)
            mdx_helper_tell((struct mdx_pmix_message){MDX_PMIX_READY, .process = job->first + rank,
                                                      .body = mdx_buffer_span(&variables)});
    }
    mdx_buffer_free(&variables);
    return status;
}

static modex_status_t open_job(struct mdx_pmix_job *job)
{
    static uint16_t *node_ranks;
    if (!node_ranks)
        node_ranks = calloc((size_t)mdx_helper.layout.host_count, sizeof *node_ranks);
    pthread_mutex_lock(&mdx_helper.lock);
    LIST_INSERT_HEAD(&mdx_helper.jobs, job, link);
    pthread_mutex_unlock(&mdx_helper.lock);
    modex_status_t status =
        mdx_reserve_descriptors((size_t)job->layout.local_size + SPARE_DESCRIPTORS);
    if (status == MODEX_OK)
        status = node_ranks ? mdx_pmix_job_register(&mdx_helper.server, job, node_ranks)
                            : mdx_no_memory();
    return status == MODEX_OK ? admit_ranks(job) : status;
}

static void free_job(struct mdx_pmix_job *job)
{
    mdx_description_free(&job->description);
    mdx_job_layout_free(&job->memory);
    free(job);
}

static modex_status_t add_job(const struct mdx_pmix_message *message)
{
    struct mdx_span rest = message->body;
    struct mdx_span hosts;
    struct mdx_span id;
    if (!mdx_read_sized(&rest, &hosts) || !mdx_read_until(&rest, '\0', &id))
        return unexpected(message);
    if (!mdx_helper.hosts)
        mdx_helper.hosts = mdx_pmix_name_hosts(&mdx_helper.layout);
    struct mdx_pmix_job *job = mdx_helper.hosts ? calloc(1, sizeof *job) : NULL;
    if (!job)
        return mdx_no_memory();
    job->first = message->process;
    job->names = mdx_helper.hosts;
    mdx_helper_name(message->parent, &job->parent);
    modex_status_t status = mdx_job_layout_make(&job->memory, &mdx_helper.layout,
                                                (const char *)id.data, hosts, &job->layout);
    if (status == MODEX_OK)
        status = mdx_description_read(&job->description, &job->layout, rest);
    if (status == MODEX_OK)
        return open_job(job);
    free_job(job);
    return status;
}

static void remove_job(int first)
{
    struct mdx_pmix_job *job;
    pthread_mutex_lock(&mdx_helper.lock);
    LIST_FOREACH (job, &mdx_helper.jobs, link)
        if (job->first == first)
            break;
    if (job)
        LIST_REMOVE(job, link);
    pthread_mutex_unlock(&mdx_helper.lock);
    if (job) {
        pmix_proc_t name = mdx_pmix_job_process(job, 0);
        mdx_helper.server.lib.server_deregister_nspace(name.nspace, NULL, NULL);
        free_job(job);
    }
}

static void replace_stream(int stream)
{
    dup2(mdx_helper.channel.passed, stream);
    mdx_close(&mdx_helper.channel.passed);
}

static modex_status_t handle(struct mdx_pmix_message message)
{
    struct mdx_request request;
    if (message.type == MDX_PMIX_SPAWNED_JOB)
        return add_job(&message);
    if (message.type == MDX_PMIX_FENCED || message.type == MDX_PMIX_ANSWER)
        return end_upcall(&message);
    if (message.type == MDX_PMIX_LOST)
        return mdx_pmix_take_loss(&message);
    if (message.type == MDX_PMIX_JOB_GONE)
        remove_job(message.process);
    else if (message.type == MDX_PMIX_STREAM)
        replace_stream((int)message.ticket);
    else if (message.type != MDX_PMIX_REQUEST || !mdx_request_read(message.body, &request))
        return unexpected(&message);
    else if (request.kind == MDX_PMIX_EVENT)
        mdx_pmix_take_event(&request);
    else
        mdx_pmix_serve_data(message.ticket, &request);
    return MODEX_OK;
}

/* Until the hub closes its end. */
static modex_status_t serve_hub(void)
{
    for (;;) {
        struct mdx_wait wait = mdx_wait_for(mdx_pmix_look_for_awaited_keys());
        struct mdx_frame frame;
        modex_status_t status = mdx_channel_receive(&mdx_helper.channel, &frame, &wait);
        if (status == MODEX_TIMED_OUT)
            continue;
        if (status != MODEX_OK)
            return MODEX_OK;
        status = handle(mdx_pmix_message_of(&frame));
        if (status != MODEX_OK)
            return status;
    }
}

static modex_status_t learn_first_job(struct mdx_pmix_job *job, bool *survives)
{
    static struct mdx_mapping layout_bytes;
    static char folder[PATH_MAX];
    static char library[PATH_MAX];
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame welcome;
    modex_status_t status = mdx_channel_receive(&mdx_helper.channel, &welcome, &wait);
    if (status != MODEX_OK)
        return status;
    *survives = mdx_pmix_message_of(&welcome).survives;
    struct mdx_span rest = welcome.body;
    struct mdx_span place = mdx_read_token(&rest, '\0');
    struct mdx_span file = mdx_read_token(&rest, '\0');
    snprintf(folder, sizeof folder, "%.*s", MDX_SPAN_ARGS(place));
    snprintf(library, sizeof library, "%.*s", MDX_SPAN_ARGS(file));
    mdx_helper.server.folder = folder;
    mdx_helper.server.programs_library = *library ? library : NULL;
    status = mdx_map(mdx_helper.channel.passed, &layout_bytes);
    mdx_close(&mdx_helper.channel.passed);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_mapping_span(&layout_bytes), &job->layout);
    mdx_helper.layout = job->layout;
    return status == MODEX_OK ? mdx_description_read(&job->description, &job->layout, rest)
                              : status;
}

static modex_status_t serve(void)
{
    static struct mdx_pmix_job job;
    static struct mdx_pmix_upcalls upcalls = {.module = {.client_connected = on_connect,
                                                         .client_finalized = on_finalize,
                                                         .abort = on_abort,
                                                         .direct_modex = mdx_pmix_direct_modex,
                                                         .log = mdx_pmix_log,
                                                         .job_control = on_job_control}};
    mdx_pmix_serve_rounds(&upcalls);
    mdx_pmix_serve_names(&upcalls.module);
    mdx_pmix_serve_queries(&upcalls.module);
    mdx_pmix_serve_spawn(&upcalls.module);
    mdx_pmix_serve_events(&upcalls.module);
    bool survives = false;
    modex_status_t status = learn_first_job(&job, &survives);
    if (survives)
        mdx_pmix_prepare_for_losses();
    if (status == MODEX_OK)
        status = mdx_pmix_guard_port();
    if (status == MODEX_OK)
        status = mdx_pmix_server_start(&mdx_helper.server, &job.layout, &upcalls.module);
    if (status == MODEX_OK && survives)
        mdx_pmix_watch_clients();
    if (status == MODEX_OK)
        status = open_job(&job);
    return status == MODEX_OK ? serve_hub() : status;
}

int mdx_pmix_helper_main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], MDX_PMIX_STAND_IN) == 0)
        return mdx_pmix_stand_in_main();
    mdx_close_from(MDX_PMIX_HELPER_FD + 1);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGALRM);
    sigprocmask(SIG_SETMASK, &others, NULL);
    signal(SIGALRM, SIG_DFL);
    mdx_helper.channel = MDX_NO_CHANNEL;
    mdx_helper.channel.fd = MDX_PMIX_HELPER_FD;
    if (serve() != MODEX_OK) {
        mdx_helper_tell((struct mdx_pmix_message){MDX_PMIX_FAILED, .body = mdx_text(mdx_error())});
        _exit(EXIT_FAILURE);
    }
    alarm(CLEAN_UP_S); /* libpmix can hang on its way out */
    mdx_helper.server.lib.server_finalize();
    _exit(EXIT_SUCCESS);
}
