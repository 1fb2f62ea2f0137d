#include "shim/shim.h"

#include "base/log.h"
#include "format/mapping.h"

struct mdx_shim mdx_shim;

/* An MPI that has loaded us is our caller, and no rival for the launcher. */
static int join(modex_t **job)
{
    modex_options_t *options = NULL;
    modex_status_t status = modex_options_create(&options);
    if (status == MODEX_OK)
        status = modex_options_set_sole_client(options, true);
    if (status == MODEX_OK)
        status = modex_init_with(job, options);
    int code = mdx_shim_code(status);
    modex_options_free(options);
    return code;
}

int mdx_shim_open(void)
{
    int code = mdx_shim.job ? PMI_SUCCESS : join(&mdx_shim.job);
    mdx_shim.users += code == PMI_SUCCESS;
    return code;
}

int mdx_shim_close(void)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (--mdx_shim.users > 0)
        return PMI_SUCCESS;
    int code = mdx_shim_code(modex_finalize(mdx_shim.job));
    mdx_kvs_clear(&mdx_shim.kvs);
    mdx_shim = (struct mdx_shim){0};
    return code;
}

int mdx_shim_code(modex_status_t status)
{
    if (status == MODEX_OK)
        return PMI_SUCCESS;
    if (status != MODEX_NOT_FOUND && status != MODEX_EXISTS)
        mdx_say("%s", modex_error());
    return status == MODEX_NO_MEMORY ? PMI_ERR_NOMEM : PMI_FAIL;
}

void mdx_shim_refuse(const char *function)
{
    mdx_say("%s is not supported", function);
}

int mdx_shim_give_number(int *out, int number)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (!out)
        return PMI_ERR_INVALID_ARG;
    *out = number;
    return PMI_SUCCESS;
}

int mdx_shim_give_text(char *out, int size, struct mdx_span text)
{
    if (!out)
        return PMI_ERR_INVALID_ARG;
    if (size <= 0 || text.size >= (size_t)size)
        return PMI_ERR_INVALID_LENGTH;
    if (text.size > 0)
        memcpy(out, text.data, text.size);
    out[text.size] = '\0';
    return PMI_SUCCESS;
}

int mdx_shim_give_id(char *out, int size)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    return mdx_shim_give_text(out, size, mdx_text(modex_job_id(mdx_shim.job)));
}

static int host_of(const void *job, int rank)
{
    return modex_host_of(job, rank);
}

void mdx_shim_mapping(struct mdx_buffer *out)
{
    mdx_mapping_offer(out, modex_size(mdx_shim.job), host_of, mdx_shim.job);
}

int mdx_shim_publish(const char *service, const char *port)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (!service || !port)
        return PMI_ERR_INVALID_ARG;
    return mdx_shim_code(modex_name_publish(mdx_shim.job, service, port));
}

int mdx_shim_lookup(const char *service, char *port, int size)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (!service)
        return PMI_ERR_INVALID_ARG;
    const char *found;
    int code = mdx_shim_code(modex_name_lookup(mdx_shim.job, service, &found));
    return code == PMI_SUCCESS ? mdx_shim_give_text(port, size, mdx_text(found)) : code;
}

int mdx_shim_unpublish(const char *service)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (!service)
        return PMI_ERR_INVALID_ARG;
    return mdx_shim_code(modex_name_unpublish(mdx_shim.job, service));
}
