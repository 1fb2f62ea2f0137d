#include "door/pmix_upcall.h"

#include <stdlib.h>

struct mdx_pmix_helper mdx_helper = {.lock = PTHREAD_MUTEX_INITIALIZER};

pmix_status_t mdx_helper_tell(struct mdx_pmix_message message)
{
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame frame = mdx_pmix_frame(message);
    return mdx_channel_send(&mdx_helper.channel, &frame, &wait) == MODEX_OK ? PMIX_SUCCESS
                                                                            : PMIX_ERROR;
}

pmix_status_t mdx_helper_call(struct mdx_upcall upcall, struct mdx_pmix_message message,
                              struct mdx_buffer *body)
{
    pmix_status_t status = PMIX_ERR_NOMEM;
    struct mdx_upcall *waiting = body->failed ? NULL : malloc(sizeof *waiting);
    if (waiting) {
        *waiting = upcall;
        pthread_mutex_lock(&mdx_helper.lock);
        message.ticket = waiting->ticket = ++mdx_helper.tickets;
        LIST_INSERT_HEAD(&mdx_helper.upcalls, waiting, link);
        pthread_mutex_unlock(&mdx_helper.lock);
        message.body = mdx_buffer_span(body);
        status = mdx_helper_tell(message);
    }
    mdx_buffer_free(body);
    return status;
}

pmix_status_t mdx_helper_request(struct mdx_upcall upcall, struct mdx_request request)
{
    struct mdx_buffer body = {0};
    mdx_request_write(&body, &request);
    return mdx_helper_call(upcall, (struct mdx_pmix_message){.type = MDX_PMIX_REQUEST}, &body);
}

void mdx_pmix_end_with_data(const struct mdx_upcall *upcall, pmix_status_t status,
                            struct mdx_buffer *data)
{
    struct mdx_buffer taken = *data;
    *data = (struct mdx_buffer){0};
    upcall->fetched(status, (const char *)taken.data, taken.size, upcall->context, free,
                    taken.data);
}

struct mdx_upcall *mdx_helper_take_upcall(uint32_t ticket)
{
    struct mdx_upcall *upcall;
    pthread_mutex_lock(&mdx_helper.lock);
    LIST_FOREACH (upcall, &mdx_helper.upcalls, link)
        if (upcall->ticket == ticket)
            break;
    if (upcall)
        LIST_REMOVE(upcall, link);
    pthread_mutex_unlock(&mdx_helper.lock);
    return upcall;
}

/* Under the lock. */
static const struct mdx_pmix_job *job_of(const pmix_proc_t *name)
{
    const struct mdx_pmix_job *job;
    LIST_FOREACH (job, &mdx_helper.jobs, link)
        if (strcmp(job->description.name, name->nspace) == 0)
            break;
    return job;
}

int mdx_helper_count_local(const pmix_proc_t *name)
{
    int count = 0;
    pthread_mutex_lock(&mdx_helper.lock);
    const struct mdx_pmix_job *job = job_of(name);
    if (job && name->rank == PMIX_RANK_WILDCARD)
        count = job->layout.local_size;
    else if (job && name->rank < (uint32_t)job->layout.size)
        count = mdx_layout_host_of(&job->layout, (int)name->rank) == job->layout.here;
    pthread_mutex_unlock(&mdx_helper.lock);
    return count;
}

struct mdx_run mdx_helper_find(const pmix_proc_t *name)
{
    struct mdx_run run = {0};
    pthread_mutex_lock(&mdx_helper.lock);
    const struct mdx_pmix_job *job = job_of(name);
    if (job && name->rank == PMIX_RANK_WILDCARD)
        run = (struct mdx_run){(uint32_t)job->first, (uint32_t)job->layout.size};
    else if (job && name->rank < (uint32_t)job->layout.size)
        run = (struct mdx_run){(uint32_t)job->first + name->rank, 1};
    pthread_mutex_unlock(&mdx_helper.lock);
    return run;
}

int mdx_helper_process(const pmix_proc_t *name)
{
    struct mdx_run run = mdx_helper_find(name);
    return run.count == 1 && name->rank != PMIX_RANK_WILDCARD ? (int)run.first : -1;
}

int mdx_helper_name(int process, pmix_proc_t *name)
{
    int host = -1;
    const struct mdx_pmix_job *job;
    *name = (pmix_proc_t){.rank = PMIX_RANK_UNDEF};
    pthread_mutex_lock(&mdx_helper.lock);
    LIST_FOREACH (job, &mdx_helper.jobs, link)
        if (process >= job->first && process - job->first < job->layout.size) {
            *name = mdx_pmix_job_process(job, process - job->first);
            host = mdx_pmix_job_host(job, mdx_layout_host_of(&job->layout, process - job->first));
        }
    pthread_mutex_unlock(&mdx_helper.lock);
    return host;
}

static const char packed_mark[] = "\0pmix";

pmix_status_t mdx_pmix_write_value(struct mdx_buffer *out, pmix_value_t value)
{
    if (value.type == PMIX_STRING && value.data.string) {
        mdx_write(out, mdx_text(value.data.string));
        return PMIX_SUCCESS;
    }
    pmix_data_buffer_t packed = {0};
    pmix_status_t status = mdx_helper.server.lib.Data_pack(NULL, &packed, &value, 1, PMIX_VALUE);
    mdx_write(out, mdx_span(packed_mark, sizeof packed_mark));
    mdx_write(out, mdx_span(packed.base_ptr, packed.bytes_used));
    free(packed.base_ptr);
    return status;
}

pmix_status_t mdx_pmix_read_value(struct mdx_span in, pmix_value_t *value)
{
    char *copy = calloc(in.size + 1, 1);
    if (!copy)
        return PMIX_ERR_NOMEM;
    if (in.size > 0)
        memcpy(copy, in.data, in.size);
    if (in.size < sizeof packed_mark || memcmp(copy, packed_mark, sizeof packed_mark) != 0) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the value owns the copy
        *value = mdx_contains(in, '\0') ? mdx_pmix_bytes(copy, in.size) : mdx_pmix_string(copy);
        return PMIX_SUCCESS;
    }
    pmix_data_buffer_t packed = {copy, copy + in.size, copy + sizeof packed_mark, in.size, in.size};
    pmix_status_t status =
        mdx_helper.server.lib.Data_unpack(NULL, &packed, value, &(int32_t){1}, PMIX_VALUE);
    free(copy);
    return status;
}
