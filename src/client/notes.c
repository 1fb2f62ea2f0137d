/* Notes and names: the calls outside rounds. */
#include "client/job.h"

/* The old answer stays until there is a new one, since the arguments may point into it. */
static modex_status_t ask(modex_t *job, enum mdx_question question, const char *key,
                          struct mdx_span value)
{
    struct mdx_request request = {question, MDX_DOOR_NATIVE, job->number, job->timeout_ms,
                                  .value = value};
    modex_status_t status = mdx_check_key(key, &request.key);
    if (status == MODEX_OK)
        status = mdx_check_card(value.data, value.size);
    if (status == MODEX_OK)
        status = mdx_session_claim(job->session);
    if (status != MODEX_OK)
        return status;
    struct mdx_buffer found = {0};
    status = mdx_session_ask(job->session, &request, &found);
    mdx_session_release(job->session);
    mdx_write_zeros(&found, 1);
    mdx_buffer_free(&job->answer);
    job->answer = found;
    return status == MODEX_OK ? mdx_buffer_status(&found) : status;
}

modex_status_t modex_note_post(modex_t *job, const char *key, const void *data, size_t size)
{
    modex_status_t status = mdx_job_check(job, true, "");
    return status == MODEX_OK ? ask(job, MDX_NOTE_POST, key, mdx_span(data, size)) : status;
}

modex_status_t modex_note_read(modex_t *job, const char *key, bool wait, modex_bytes_t *note)
{
    modex_status_t status = mdx_job_check(job, note, "note");
    if (status == MODEX_OK)
        status = ask(job, wait ? MDX_NOTE_AWAIT : MDX_NOTE_READ, key, mdx_text(""));
    if (status == MODEX_OK)
        *note = (modex_bytes_t){job->answer.data, job->answer.size - 1};
    return status;
}

modex_status_t modex_name_publish(modex_t *job, const char *name, const char *value)
{
    modex_status_t status = mdx_job_check(job, value, "value");
    return status == MODEX_OK ? ask(job, MDX_NAME_PUBLISH, name, mdx_text(value)) : status;
}

modex_status_t modex_name_lookup(modex_t *job, const char *name, const char **value)
{
    modex_status_t status = mdx_job_check(job, value, "value");
    if (status == MODEX_OK)
        status = ask(job, MDX_NAME_LOOKUP, name, mdx_text(""));
    if (status == MODEX_OK)
        *value = (const char *)job->answer.data;
    return status;
}

modex_status_t modex_name_unpublish(modex_t *job, const char *name)
{
    modex_status_t status = mdx_job_check(job, true, "");
    return status == MODEX_OK ? ask(job, MDX_NAME_UNPUBLISH, name, mdx_text("")) : status;
}
