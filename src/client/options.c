#include "client/options.h"

#include "bootstrap/backends.h"
#include "client/handle.h"

#include <stdlib.h>

modex_status_t modex_options_create(modex_options_t **options)
{
    modex_status_t status = mdx_require(options, "options");
    if (status != MODEX_OK)
        return status;
    modex_options_t *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    *options = made;
    return MODEX_OK;
}

void modex_options_free(modex_options_t *options)
{
    free(options);
}

modex_status_t modex_options_set_timeout(modex_options_t *options, double seconds)
{
    modex_status_t status = mdx_require(options, "options");
    if (status == MODEX_OK)
        status = mdx_seconds_to_ms(seconds, &options->timeout_ms);
    if (status == MODEX_OK)
        options->has_timeout = true;
    return status;
}

modex_status_t modex_options_set_backend(modex_options_t *options, const char *name)
{
    modex_status_t status = mdx_require(options && name, "options or name");
    return status == MODEX_OK ? mdx_backend_named("the backend", name, &options->backend) : status;
}

modex_status_t modex_options_set_allgather(modex_options_t *options, int rank, int size,
                                           modex_allgather_fn allgather, void *context)
{
    modex_status_t status = mdx_require(options && allgather, "options or allgather");
    if (status != MODEX_OK)
        return status;
    if (rank < 0 || rank >= size)
        return mdx_fail(MODEX_INVALID, "there is no rank %d in a job of %d", rank, size);
    if (size > MDX_RANKS_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a job has at most %d ranks, not %d", MDX_RANKS_MAX, size);
    options->request =
        (struct mdx_uplink_request){options->request.sole_client, allgather, context, rank, size};
    return MODEX_OK;
}

modex_status_t modex_options_set_sole_client(modex_options_t *options, bool sole)
{
    modex_status_t status = mdx_require(options, "options");
    if (status == MODEX_OK)
        options->request.sole_client = sole;
    return status;
}

modex_status_t modex_options_set_survive(modex_options_t *options, bool survive)
{
    modex_status_t status = mdx_require(options, "options");
    if (status == MODEX_OK)
        options->survive = survive;
    return status;
}

modex_status_t modex_options_set_interrupt(modex_options_t *options, modex_interrupt_fn interrupt,
                                           void *context)
{
    modex_status_t status = mdx_require(options, "options");
    if (status == MODEX_OK)
        options->interrupt = (struct mdx_interrupt){interrupt, context};
    return status;
}
