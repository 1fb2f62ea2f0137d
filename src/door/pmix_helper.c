/* The PMIx helper: libpmix's upcalls become frames to the hub, and the hub's answers callbacks. */
#include "door/pmix.h"

#include "base/descriptor.h"
#include "client/channel.h"
#include "door/pmix_job.h"
#include "door/pmix_log.h"
#include "format/table.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CLEAN_UP_S = 1, SPARE_DESCRIPTORS = 32 };

/* An upcall that waits for the hub. */
struct upcall {
    STAILQ_ENTRY(upcall) link;
    pmix_modex_cbfunc_t fenced;
    pmix_lookup_cbfunc_t looked_up;
    pmix_op_cbfunc_t done;
    void *context;
    pmix_pdata_t name;
};
STAILQ_HEAD(upcalls, upcall);

/* Upcalls carry no context of ours. */
static struct {
    struct mdx_pmix_server server;
    struct mdx_pmix_job job;
    struct mdx_channel channel;
    pthread_mutex_t lock;
    struct upcalls fences, questions; /* the hub answers each kind in order */
} helper = {.lock = PTHREAD_MUTEX_INITIALIZER,
            .fences = STAILQ_HEAD_INITIALIZER(helper.fences),
            .questions = STAILQ_HEAD_INITIALIZER(helper.questions)};

static pmix_status_t tell(const struct mdx_frame *frame)
{
    struct mdx_wait wait = mdx_wait_for(0);
    return mdx_channel_send(&helper.channel, frame, &wait) == MODEX_OK ? PMIX_SUCCESS : PMIX_ERROR;
}

static pmix_status_t tell_and_wait(struct upcalls *queue, const struct upcall *upcall,
                                   const struct mdx_frame *frame)
{
    struct upcall *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return PMIX_ERR_NOMEM;
    *waiting = *upcall;
    pthread_mutex_lock(&helper.lock);
    STAILQ_INSERT_TAIL(queue, waiting, link);
    pthread_mutex_unlock(&helper.lock);
    return tell(frame);
}

static struct upcall *take_oldest(struct upcalls *queue)
{
    pthread_mutex_lock(&helper.lock);
    struct upcall *oldest = STAILQ_FIRST(queue);
    if (oldest)
        STAILQ_REMOVE_HEAD(queue, link);
    pthread_mutex_unlock(&helper.lock);
    return oldest;
}

static pmix_status_t tell_session(const pmix_proc_t *process, bool open)
{
    tell(&(struct mdx_frame){.type = MDX_SESSION, .session = {process->rank, open}});
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_connect(const pmix_proc_t *process, void *object, pmix_op_cbfunc_t done,
                                void *context)
{
    (void)object, (void)done, (void)context;
    return tell_session(process, true);
}

static pmix_status_t on_finalize(const pmix_proc_t *process, void *object, pmix_op_cbfunc_t done,
                                 void *context)
{
    (void)object, (void)done, (void)context;
    return tell_session(process, false);
}

/* Never answered: the rank is ended with the job, and so cannot exit with a status of its own. */
static pmix_status_t on_abort(const pmix_proc_t *process, void *object, int status,
                              const char message[], pmix_proc_t targets[], size_t target_count,
                              pmix_op_cbfunc_t done, void *context)
{
    (void)object, (void)targets, (void)target_count, (void)done, (void)context;
    bool worded = message && strcmp(message, "N/A") != 0;
    return tell(&(struct mdx_frame){.type = MDX_ABORT,
                                    .abort = {(uint32_t)status, process->rank},
                                    .body = mdx_text(worded ? message : "")});
}

static bool is_whole_job(const pmix_proc_t processes[], size_t count)
{
    size_t size = (size_t)helper.job.layout.size;
    bool *named = calloc(size, sizeof *named);
    size_t distinct = 0;
    for (size_t i = 0; named && i < count && distinct < size; i++) {
        pmix_rank_t rank = processes[i].rank;
        if (strcmp(processes[i].nspace, helper.job.description.name) != 0)
            break;
        if (rank == PMIX_RANK_WILDCARD)
            distinct = size;
        else if (rank < size && !named[rank])
            distinct += named[rank] = true;
    }
    free(named);
    return distinct == size;
}

static pmix_status_t on_fence(const pmix_proc_t processes[], size_t count,
                              const pmix_info_t settings[], size_t setting_count, char *data,
                              size_t size, pmix_modex_cbfunc_t fenced, void *context)
{
    (void)settings, (void)setting_count;
    pmix_status_t status =
        is_whole_job(processes, count)
            ? tell_and_wait(&helper.fences, &(struct upcall){.fenced = fenced, .context = context},
                            &(struct mdx_frame){.type = MDX_ARRIVE, .body = mdx_span(data, size)})
            : PMIX_ERR_NOT_SUPPORTED;
    free(data);
    if (status != PMIX_SUCCESS)
        fenced(status, NULL, 0, context, NULL, NULL);
    return PMIX_SUCCESS;
}

static pmix_status_t ask(enum mdx_question question, const char *name, const char *value,
                         struct upcall *upcall)
{
    struct mdx_buffer body = {0};
    snprintf(upcall->name.key, sizeof upcall->name.key, "%s", name);
    mdx_write_string(&body, mdx_text(name));
    mdx_write(&body, mdx_text(value));
    struct mdx_frame frame = {
        .type = MDX_ASK, .ask.question = question, .body = mdx_buffer_span(&body)};
    pmix_status_t status =
        body.failed ? PMIX_ERR_NOMEM : tell_and_wait(&helper.questions, upcall, &frame);
    mdx_buffer_free(&body);
    return status;
}

/* One string at a time, as MPI_Publish_name needs. Keys that start with "pmix" are settings. */
static pmix_status_t on_publish(const pmix_proc_t *process, const pmix_info_t entries[],
                                size_t count, pmix_op_cbfunc_t done, void *context)
{
    (void)process;
    const pmix_info_t *entry = NULL;
    size_t names = 0;
    for (size_t i = 0; i < count; i++)
        if (strncmp(entries[i].key, "pmix", strlen("pmix")) != 0 && ++names == 1)
            entry = &entries[i];
    if (names != 1 || entry->value.type != PMIX_STRING || !entry->value.data.string)
        return PMIX_ERR_NOT_SUPPORTED;
    return ask(MDX_NAME_PUBLISH, entry->key, entry->value.data.string,
               &(struct upcall){.done = done, .context = context});
}

static pmix_status_t on_lookup(const pmix_proc_t *process, char **names,
                               const pmix_info_t settings[], size_t count,
                               pmix_lookup_cbfunc_t looked_up, void *context)
{
    (void)settings, (void)count;
    if (!names || !names[0] || names[1])
        return PMIX_ERR_NOT_SUPPORTED;
    return ask(MDX_NAME_LOOKUP, names[0], "",
               &(struct upcall){.looked_up = looked_up, .context = context, .name.proc = *process});
}

static pmix_status_t on_unpublish(const pmix_proc_t *process, char **names,
                                  const pmix_info_t settings[], size_t count, pmix_op_cbfunc_t done,
                                  void *context)
{
    (void)process, (void)settings, (void)count;
    if (!names || !names[0] || names[1])
        return PMIX_ERR_NOT_SUPPORTED;
    return ask(MDX_NAME_UNPUBLISH, names[0], "",
               &(struct upcall){.done = done, .context = context});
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
static modex_status_t join_blobs(int table_fd, struct mdx_buffer *blobs)
{
    struct mdx_mapping mapping = {0};
    struct mdx_table table = {0};
    modex_status_t status = mdx_table_map(table_fd, &mapping, &table);
    struct mdx_record record;
    for (size_t at = MDX_TABLE_HEADER;
         status == MODEX_OK && mdx_record_read(table.records, MDX_ALLGATHER, &at, &record);)
        mdx_write(blobs, record.card);
    mdx_unmap(&mapping);
    return status == MODEX_OK ? mdx_buffer_status(blobs) : status;
}

static modex_status_t end_fence(struct upcall *fence)
{
    struct mdx_buffer blobs = {0};
    int table = mdx_channel_take_descriptor(&helper.channel);
    modex_status_t status = table < 0 ? MODEX_OK : join_blobs(table, &blobs);
    mdx_close(&table);
    if (status == MODEX_OK)
        fence->fenced(PMIX_SUCCESS, (const char *)blobs.data, blobs.size, fence->context, free,
                      blobs.data);
    else
        mdx_buffer_free(&blobs);
    return status;
}

static void end_question(struct upcall *question, const struct mdx_frame *answer)
{
    uint32_t code = answer->answer.status;
    pmix_status_t status = code == MODEX_OK          ? PMIX_SUCCESS
                           : code == MODEX_NOT_FOUND ? PMIX_ERR_NOT_FOUND
                           : code == MODEX_EXISTS    ? PMIX_ERR_DUPLICATE_KEY
                                                     : PMIX_ERR_NOT_SUPPORTED;
    if (question->done) {
        question->done(status, question->context);
        return;
    }
    char *value = strndup((const char *)answer->body.data, answer->body.size);
    question->name.value = mdx_pmix_string(value);
    question->looked_up(value ? status : PMIX_ERR_NOMEM, &question->name,
                        value && status == PMIX_SUCCESS, question->context);
    free(value);
}

static modex_status_t relay_answers(void)
{
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame frame;
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && mdx_channel_receive(&helper.channel, &frame, &wait) == MODEX_OK) {
        struct upcall *upcall =
            take_oldest(frame.type == MDX_RESULT ? &helper.fences : &helper.questions);
        if (!upcall)
            status = mdx_channel_unexpected(&frame);
        else if (frame.type == MDX_RESULT)
            status = end_fence(upcall);
        else
            end_question(upcall, &frame);
        free(upcall);
    }
    return status;
}

static modex_status_t learn_job(struct mdx_pmix_job *job)
{
    static struct mdx_mapping layout_bytes;
    static char folder[PATH_MAX];
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame welcome;
    modex_status_t status = mdx_channel_expect(&helper.channel, MDX_WELCOME, &welcome, &wait);
    if (status != MODEX_OK)
        return status;
    struct mdx_span rest = welcome.body;
    struct mdx_span place = mdx_read_token(&rest, '\0');
    snprintf(folder, sizeof folder, "%.*s", MDX_SPAN_ARGS(place));
    helper.server.folder = folder;
    status = mdx_map(helper.channel.passed, &layout_bytes);
    mdx_close(&helper.channel.passed);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_mapping_span(&layout_bytes), &job->layout);
    return status == MODEX_OK ? mdx_description_read(&job->description, &job->layout, rest)
                              : status;
}

static modex_status_t admit_ranks(const struct mdx_pmix_job *job)
{
    struct mdx_buffer variables = {0};
    modex_status_t status = MODEX_OK;
    for (int i = 0; status == MODEX_OK && i < job->layout.local_size; i++) {
        int rank = mdx_layout_local_rank(&job->layout, i);
        variables.size = 0;
        status = mdx_pmix_job_admit(&helper.server, job, rank, &variables);
        if (status == MODEX_OK)
            tell(&(struct mdx_frame){.type = MDX_START,
                                     .start.rank = (uint32_t)rank,
                                     .body = mdx_buffer_span(&variables)});
    }
    mdx_buffer_free(&variables);
    return status;
}

static modex_status_t serve(struct mdx_pmix_job *job)
{
    /* Later versions of libpmix read a longer table. */
    static union {
        pmix_server_module_t module;
        char room[4 * sizeof(pmix_server_module_t)];
    } upcalls = {.module = {.client_connected = on_connect,
                            .client_finalized = on_finalize,
                            .abort = on_abort,
                            .fence_nb = on_fence,
                            .publish = on_publish,
                            .lookup = on_lookup,
                            .unpublish = on_unpublish,
                            .log = mdx_pmix_log,
                            .job_control = on_job_control}};
    modex_status_t status = learn_job(job);
    if (status == MODEX_OK)
        status = mdx_reserve_descriptors((size_t)job->layout.local_size + SPARE_DESCRIPTORS);
    if (status == MODEX_OK)
        status = mdx_pmix_server_start(&helper.server, &job->layout, &upcalls.module);
    if (status == MODEX_OK)
        status = mdx_pmix_job_register(&helper.server, job);
    if (status == MODEX_OK)
        status = admit_ranks(job);
    return status == MODEX_OK ? relay_answers() : status;
}

int mdx_pmix_helper_main(int argc, char **argv)
{
    (void)argc, (void)argv;
    mdx_close_from(MDX_PMIX_HELPER_FD + 1);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGALRM);
    sigprocmask(SIG_SETMASK, &others, NULL);
    signal(SIGALRM, SIG_DFL);
    helper.channel = MDX_NO_CHANNEL;
    helper.channel.fd = MDX_PMIX_HELPER_FD;
    if (serve(&helper.job) != MODEX_OK) {
        tell(&(struct mdx_frame){.type = MDX_FAIL, .body = mdx_text(mdx_error())});
        _exit(EXIT_FAILURE);
    }
    alarm(CLEAN_UP_S); /* libpmix can hang on its way out */
    helper.server.lib.server_finalize();
    _exit(EXIT_SUCCESS);
}
