#include "door/pmix_job_spawn.h"

#include "base/error.h"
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
static bool is_only_for_parent(const char *variable, const char *folder)
{
    struct mdx_span value = mdx_text(variable);
    struct mdx_span name = mdx_read_token(&value, '=');
    return mdx_skip(&name, "OMPI_MCA_") &&
           (mdx_skip(&value, folder) || mdx_is(name, "orte_bound_at_launch"));
}

/* A program's own settings come last, and so win over the job's. */
static modex_status_t add_program(struct mdx_buffer *out, const pmix_app_t *app,
                                  const struct mdx_pmix_spawn *call)
{
    struct mdx_buffer words = {0};
    struct mdx_buffer variables = {0};
    struct mdx_spawn_program program = {(uint32_t)app->maxprocs, .folder = text_or_none(app->cwd)};
    bool has_words = app->argv && app->argv[0];
    mdx_write_string(&words, text_or_none(!app->cmd && has_words ? app->argv[0] : app->cmd));
    for (size_t i = 1; has_words && app->argv[i]; i++)
        mdx_write_string(&words, mdx_text(app->argv[i]));
    mdx_write(&variables, call->variables);
    for (char *const *variable = app->env; variable && *variable; variable++)
        if (!is_only_for_parent(*variable, call->folder))
            mdx_write_string(&variables, mdx_text(*variable));
    modex_status_t status = MODEX_OK;
    size_t count = call->setting_count;
    for (size_t i = 0; status == MODEX_OK && i < count + app->ninfo; i++)
        status = take_setting(&program, &variables,
                              i < count ? &call->settings[i] : &app->info[i - count]);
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

modex_status_t mdx_pmix_spawn_write(struct mdx_buffer *out, const struct mdx_pmix_spawn *call)
{
    bool awaited =
        call->app_count > 0 && is_awaited(call->apps, call->settings, call->setting_count);
    modex_status_t status = MODEX_OK;
    mdx_spawn_begin(out, awaited, mdx_span(NULL, 0));
    for (size_t i = 0; status == MODEX_OK && i < call->app_count; i++)
        status = add_program(out, &call->apps[i], call);
    return status;
}
