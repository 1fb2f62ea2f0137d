/* PMIx's spawn, as a request of format/spawn.h. */
#include "door/pmix_upcall.h"

#include "base/log.h"
#include "format/spawn.h"

static struct mdx_span text_or_none(const char *text)
{
    return mdx_text(text ? text : "");
}

static modex_status_t take_setting(struct mdx_spawn_program *program, struct mdx_buffer *variables,
                                   const pmix_info_t *setting)
{
    static const char *const keys[][2] = {
        {PMIX_WDIR, "wdir"},         {PMIX_PREFIX, "path"},
        {PMIX_HOST, "host"},         {PMIX_HOSTFILE, "hostfile"},
        {PMIX_ADD_HOST, "add-host"}, {PMIX_ADD_HOSTFILE, "add-hostfile"}};
    const pmix_value_t *value = &setting->value;
    for (size_t i = 0; value->type == PMIX_STRING && i < MDX_COUNT(keys); i++)
        if (strcmp(setting->key, keys[i][0]) == 0)
            return mdx_spawn_take_info(program, mdx_text(keys[i][1]),
                                       text_or_none(value->data.string));
    bool replaces = strcmp(setting->key, PMIX_SET_ENVAR) == 0;
    if (value->type == PMIX_ENVAR && (replaces || strcmp(setting->key, PMIX_ADD_ENVAR) == 0)) {
        mdx_printf(variables, "%s%.*s=", replaces ? "" : "?",
                   MDX_SPAN_ARGS(text_or_none(value->data.envar.envar)));
        mdx_write_string(variables, text_or_none(value->data.envar.value));
    } else if (value->type == PMIX_ENVAR || strcmp(setting->key, PMIX_UNSET_ENVAR) == 0) {
        return mdx_fail(MODEX_UNSUPPORTED, "modex does not take \"%s\"; set the whole variable",
                        setting->key);
    }
    return MODEX_OK;
}

/* Open MPI asks that its children get all its OMPI_MCA_ variables. Of those that we gave it, some
 * name a folder of its host and job, and one says that it is bound. */
static bool is_only_for_parent(const char *variable)
{
    struct mdx_span value = mdx_text(variable);
    struct mdx_span name = mdx_read_token(&value, '=');
    return mdx_skip(&name, "OMPI_MCA_") &&
           (mdx_skip(&value, mdx_helper.server.folder) || mdx_is(name, "orte_bound_at_launch"));
}

/* A program's own settings come last, and so win over the job's. */
static modex_status_t add_program(struct mdx_buffer *out, const pmix_app_t *app,
                                  const pmix_info_t settings[], size_t count)
{
    struct mdx_buffer words = {0};
    struct mdx_buffer variables = {0};
    struct mdx_spawn_program program = {(uint32_t)app->maxprocs, .folder = text_or_none(app->cwd)};
    bool has_words = app->argv && app->argv[0];
    mdx_write_string(&words, text_or_none(!app->cmd && has_words ? app->argv[0] : app->cmd));
    for (size_t i = 1; has_words && app->argv[i]; i++)
        mdx_write_string(&words, mdx_text(app->argv[i]));
    for (char *const *variable = app->env; variable && *variable; variable++)
        if (!is_only_for_parent(*variable))
            mdx_write_string(&variables, mdx_text(*variable));
    modex_status_t status = MODEX_OK;
    for (size_t i = 0; status == MODEX_OK && i < count + app->ninfo; i++)
        status =
            take_setting(&program, &variables, i < count ? &settings[i] : &app->info[i - count]);
    program.words = mdx_buffer_span(&words);
    program.variables = mdx_buffer_span(&variables);
    mdx_spawn_add_program(out, &program);
    out->failed |= words.failed || variables.failed;
    mdx_buffer_free(&words);
    mdx_buffer_free(&variables);
    return status;
}

/* Open MPI goes on to wait for its children, unless it has been told that they are no MPI's. */
static bool is_awaited(const pmix_app_t *app, const pmix_info_t settings[], size_t count)
{
    static const char port[] = "OMPI_PARENT_PORT=";
    for (char *const *variable = app->env; variable && *variable; variable++)
        if (strncmp(*variable, port, strlen(port)) == 0 && (*variable)[strlen(port)])
            return !mdx_pmix_setting(settings, count, "pmix.nonpmi");
    return false;
}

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
    mdx_spawn_begin(&body, app_count > 0 && is_awaited(apps, settings, count), mdx_span(NULL, 0));
    for (size_t i = 0; i < app_count; i++)
        if (add_program(&body, &apps[i], settings, count) != MODEX_OK) {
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
