#include "launcher/detection.h"

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "format/fault.h"
#include "launcher/gather.h"

#include <stdio.h>

struct mdx_task mdx_find_task(void)
{
    /* The innermost launcher first. SLURM_NTASKS is no sign: a batch script has it too. */
    static const char *const variables[][2] = {
        {"PMI_RANK", "PMI_SIZE"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"MODEX_RANK", "MODEX_SIZE"},
        {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
        {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    };
    for (size_t i = 0; i < MDX_COUNT(variables); i++) {
        struct mdx_task task = {variables[i][0], variables[i][1],
                                mdx_variable_number(variables[i][0]),
                                mdx_variable_number(variables[i][1])};
        if (task.size > 0)
            return task;
    }
    return (struct mdx_task){.size = 1};
}

static bool native_probe(bool demanded)
{
    /* A launcher started inside our job passes our variables on to ranks of its own. */
    struct mdx_task task = mdx_find_task();
    const char *space = mdx_variable("PMIX_NAMESPACE");
    bool nested = task.rank != mdx_variable_number("MODEX_RANK") ||
                  task.size != mdx_variable_number("MODEX_SIZE") ||
                  (space && strncmp(space, "modex-", strlen("modex-")) != 0);
    if (!mdx_variable("MODEX_HUB"))
        mdx_set_error("MODEX_HUB is not set");
    else if (nested && !demanded)
        mdx_set_error("MODEX_HUB belongs to an outer job");
    else
        return true;
    return false;
}

const struct mdx_uplink_ops mdx_backend_native = {.name = "native", .probe = native_probe};

/* N copies that each say "rank 0 of 1" are the worst outcome, so any doubt is a refusal. */
static bool none_probe(bool demanded)
{
    struct mdx_task task = mdx_find_task();
    if (demanded)
        return true;
    if (task.size > 1)
        mdx_set_error("this is one of several tasks (%s=%d, %s=%d)", task.size_variable, task.size,
                      task.rank_variable, task.rank);
    else if (!task.size_variable && mdx_variable("PMIX_RANK"))
        mdx_set_error("a PMIx launcher started this process (PMIX_RANK is set)");
    else if (!task.size_variable && mdx_variable("PMI_FD"))
        mdx_set_error("a PMI launcher started this process (PMI_FD is set)");
    else
        return true;
    return false;
}

static modex_status_t none_open(struct mdx_uplink *uplink, const struct mdx_uplink_request *request,
                                struct mdx_wait *wait)
{
    (void)request, (void)wait;
    uplink->size = 1;
    snprintf(uplink->launcher, sizeof uplink->launcher, "no launcher");
    return MODEX_OK;
}

/* A job of one rank never reaches for the other operations. */
const struct mdx_uplink_ops mdx_uplink_none = {
    .name = "none", .probe = none_probe, .open = none_open};

/* PMI before PMIx: an open socket is fresh, while PMIx's variables may be an outer launcher's. */
const struct mdx_uplink_ops *const mdx_backends[] = {&mdx_backend_native, &mdx_uplink_pmi2,
                                                     &mdx_uplink_pmi1,    &mdx_uplink_pmix,
                                                     &mdx_uplink_none,    NULL};

modex_status_t mdx_backend_named(const char *source, const char *name,
                                 const struct mdx_uplink_ops **backend)
{
    for (const struct mdx_uplink_ops *const *at = mdx_backends; *at; at++)
        if (strcmp((*at)->name, name) == 0) {
            *backend = *at;
            return MODEX_OK;
        }
    return mdx_fail(MODEX_INVALID, "%s must be native, pmix, pmi2, pmi1 or none, not \"%s\"",
                    source, mdx_escape(mdx_text(name)).text);
}

static modex_status_t try_each(const struct mdx_uplink_ops **backend)
{
    struct mdx_buffer reasons = {0};
    for (const struct mdx_uplink_ops *const *at = mdx_backends; *at; at++) {
        if ((*at)->probe(false)) {
            mdx_buffer_free(&reasons);
            *backend = *at;
            return MODEX_OK;
        }
        mdx_trace("not %s: %s", (*at)->name, mdx_error());
        if (*at == &mdx_uplink_pmi1 || *at == &mdx_uplink_pmix)
            mdx_printf(&reasons, " %s: %s.", *at == &mdx_uplink_pmi1 ? "PMI" : "PMIx", mdx_error());
    }
    mdx_set_error("%s, but its launcher cannot be reached.%.*s %sSet MODEX_BACKEND=none to run "
                  "each task alone",
                  mdx_error(), MDX_SPAN_ARGS(mdx_buffer_span(&reasons)),
                  mdx_variable("SLURM_PROCID") ? "Use srun --mpi=pmi2 or srun --mpi=pmix. " : "");
    mdx_buffer_free(&reasons);
    return MODEX_NO_LAUNCHER;
}

modex_status_t mdx_backend_choose(const struct mdx_uplink_ops *preferred,
                                  const struct mdx_uplink_ops **backend)
{
    const char *name = mdx_variable("MODEX_BACKEND");
    modex_status_t status = name ? mdx_backend_named("MODEX_BACKEND", name, &preferred) : MODEX_OK;
    if (status != MODEX_OK)
        return status;
    if (!preferred)
        status = try_each(backend);
    else if (preferred->probe(true))
        *backend = preferred;
    else
        status = mdx_fail(MODEX_NO_LAUNCHER, "%s asks for %s, but %s",
                          name ? "MODEX_BACKEND" : "the program", preferred->name, mdx_error());
    if (status == MODEX_OK)
        mdx_trace("chose the backend %s", (*backend)->name);
    return status;
}

modex_status_t mdx_uplink_open(struct mdx_uplink *uplink, const struct mdx_uplink_ops *backend,
                               const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    *uplink = (struct mdx_uplink){.ops = backend};
    modex_status_t status = backend->open(uplink, request, wait);
    if (status != MODEX_OK)
        return status;
    if (uplink->size > MDX_RANKS_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a job has at most %d ranks, not %d", MDX_RANKS_MAX,
                        uplink->size);
    if (uplink->rank < 0 || uplink->rank >= uplink->size)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "the launcher gives no usable rank and size (%d of %d); under PMI, look at "
                        "PMI_RANK and PMI_SIZE",
                        uplink->rank, uplink->size);
    mdx_trace("rank %d of %d through %s (%s), values of %zu bytes", uplink->rank, uplink->size,
              uplink->ops->name, uplink->launcher, uplink->value_max);
    return MODEX_OK;
}

void mdx_uplink_close(struct mdx_uplink *uplink, bool goodbye)
{
    if (uplink->state)
        uplink->ops->close(uplink, goodbye);
    uplink->state = NULL;
}

bool mdx_uplink_is_open(const struct mdx_uplink *uplink)
{
    return uplink->state && (!uplink->ops->is_open || uplink->ops->is_open(uplink));
}

bool mdx_uplink_abort(struct mdx_uplink *uplink, int status)
{
    if (!mdx_uplink_is_open(uplink) || !uplink->ops->abort)
        return false;
    uplink->ops->abort(uplink, mdx_exit_code(status));
    return true;
}

/* Launchers disagree on a second publish and on unpublishing nothing, so look first. */
modex_status_t mdx_uplink_ask(struct mdx_uplink *uplink, enum mdx_question question,
                              const char *name, const char *value, struct mdx_buffer *found,
                              struct mdx_wait *wait)
{
    if (!uplink->ops->name_service)
        return mdx_fail(MODEX_UNSUPPORTED, "%s offers no name service", uplink->launcher);
    modex_status_t status = mdx_barrier_finish(uplink, wait);
    if (status == MODEX_OK)
        status = uplink->ops->name_service(uplink, MDX_NAME_LOOKUP, name, value, found, wait);
    if (question == MDX_NAME_PUBLISH && status == MODEX_OK)
        return mdx_name_taken(mdx_text(name));
    if ((question == MDX_NAME_PUBLISH && status == MODEX_NOT_FOUND) ||
        (question == MDX_NAME_UNPUBLISH && status == MODEX_OK))
        status = uplink->ops->name_service(uplink, question, name, value, found, wait);
    return status == MODEX_NOT_FOUND ? mdx_name_absent(mdx_text(name)) : status;
}
