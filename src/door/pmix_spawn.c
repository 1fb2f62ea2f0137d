/* PMIx's spawn, as a request to the hub. */
#include "door/pmix_upcall.h"

#include "base/log.h"
#include "door/pmix_job_spawn.h"

static void end_spawn(const struct mdx_upcall *upcall, pmix_status_t status,
                      struct mdx_buffer *answer)
{
    struct mdx_span rest = mdx_buffer_span(answer);
    pmix_proc_t child = {0};
    uint32_t first;
    bool started = status == PMIX_SUCCESS && mdx_read32(&rest, &first) &&
                   mdx_helper_name((int)first, &child) >= 0;
    upcall->spawned(started ? PMIX_SUCCESS : PMIX_ERROR, child.nspace, upcall->context);
}

static pmix_status_t on_spawn(const pmix_proc_t *parent, const pmix_info_t settings[], size_t count,
                              const pmix_app_t apps[], size_t app_count,
                              pmix_spawn_cbfunc_t spawned, void *context)
{
    struct mdx_buffer body = {0};
    struct mdx_pmix_spawn call = {settings, count, apps, app_count,
                                  .folder = mdx_helper.server.folder};
    if (mdx_pmix_spawn_write(&body, &call) != MODEX_OK) {
        mdx_say("rank %u cannot spawn: %s", parent->rank, mdx_error());
        mdx_buffer_free(&body);
        return PMIX_ERR_NOT_SUPPORTED;
    }
    struct mdx_request request = {MDX_SPAWN, .process = mdx_helper_process(parent),
                                  .key = mdx_text("spawn"), .value = mdx_buffer_span(&body)};
    struct mdx_upcall upcall = {end_spawn, .spawned = spawned, .context = context};
    pmix_status_t status = body.failed ? PMIX_ERR_NOMEM : mdx_helper_request(upcall, request);
    mdx_buffer_free(&body);
    return status;
}

void mdx_pmix_serve_spawn(pmix_server_module_t *upcalls)
{
    upcalls->spawn = on_spawn;
}
