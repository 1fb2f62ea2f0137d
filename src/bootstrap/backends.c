#include "bootstrap/backends.h"

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "bootstrap/rendezvous.h"
#include "launcher/detection.h"
#include "launcher/nesting.h"
#include "launcher/pmi_peer.h"

static bool detect_native(bool demanded)
{
    /* A launcher started inside our job passes our variables on to ranks of its own. */
    struct mdx_task task = mdx_find_task();
    const char *space = mdx_variable("PMIX_NAMESPACE");
    bool nested = task.rank != mdx_variable_number("MODEX_RANK") ||
                  task.size != mdx_variable_number("MODEX_SIZE") ||
                  (space && strncmp(space, "modex-", strlen("modex-")) != 0);
    if (!mdx_variable("MODEX_HUB"))
        mdx_set_error("MODEX_HUB is not set");
    else if (!demanded &&
             (nested || mdx_pmi_launcher_is_inner() || mdx_slurm_step_is_inside_modex()))
        mdx_set_error("MODEX_HUB belongs to an outer job");
    else
        return true;
    return false;
}

const struct mdx_bootstrap_ops mdx_backend_native = {.name = "native", .detect = detect_native};

/* N copies that each say "rank 0 of 1" are the worst outcome, so any doubt is a refusal. */
static bool detect_none(bool demanded)
{
    return demanded || mdx_is_only_task();
}

static modex_status_t none_open(struct mdx_bootstrap *bootstrap,
                                const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    (void)request, (void)wait;
    bootstrap->size = 1;
    bootstrap->launcher = "no launcher";
    return MODEX_OK;
}

/* A job of one rank never reaches for the other operations. */
const struct mdx_bootstrap_ops mdx_backend_none = {
    .name = "none", .detect = detect_none, .open = none_open};

/* PMI before PMIx: an open socket is fresh, while PMIx's variables may be an outer launcher's. */
const struct mdx_bootstrap_ops *const mdx_backends[] = {
    &mdx_backend_native,     &mdx_bootstrap_pmi2,
    &mdx_bootstrap_pmi1,     &mdx_bootstrap_pmix,
    &mdx_bootstrap_slurm,    &mdx_bootstrap_pals,
    &mdx_bootstrap_torchrun, &mdx_bootstrap_rendezvous,
    &mdx_backend_none,       NULL};

modex_status_t mdx_backend_named(const char *source, const char *name,
                                 const struct mdx_bootstrap_ops **backend)
{
    for (const struct mdx_bootstrap_ops *const *at = mdx_backends; *at; at++)
        if (strcmp((*at)->name, name) == 0) {
            *backend = *at;
            return MODEX_OK;
        }
    return mdx_fail(MODEX_INVALID,
                    "%s must be native, pmix, pmi2, pmi1, slurm, pals, torchrun, rendezvous or "
                    "none, not \"%s\"",
                    source, mdx_escape(mdx_text(name)).text);
}

/* The name under which a backend's refusal is worth showing, or NULL. */
static const char *label_of(const struct mdx_bootstrap_ops *backend)
{
    if (backend == &mdx_bootstrap_pmi1 || backend == &mdx_bootstrap_pmix)
        return backend == &mdx_bootstrap_pmi1 ? "PMI" : "PMIx";
    if (backend == &mdx_bootstrap_slurm && mdx_variable("SLURM_PROCID"))
        return "Slurm";
    if (backend == &mdx_bootstrap_pals && mdx_variable("PALS_RANKID"))
        return "PALS";
    return backend == &mdx_bootstrap_torchrun && mdx_variable("TORCHELASTIC_RUN_ID") ? "torchrun"
                                                                                     : NULL;
}

/* A rendezvous set by hand and torchrun are tried first: both often run inside another launcher,
 * whose variables the other backends would take for their own. */
static modex_status_t try_each(const struct mdx_bootstrap_ops **backend)
{
    struct mdx_buffer reasons = {0};
    *backend = mdx_rendezvous_is_by_hand()            ? &mdx_bootstrap_rendezvous
               : mdx_bootstrap_torchrun.detect(false) ? &mdx_bootstrap_torchrun
                                                      : NULL;
    if (!*backend && mdx_slurm_step_hides_exchange())
        *backend = mdx_bootstrap_slurm.detect(true) ? &mdx_bootstrap_slurm : &mdx_backend_none;
    if (*backend)
        return MODEX_OK;
    for (const struct mdx_bootstrap_ops *const *at = mdx_backends; *at; at++) {
        if ((*at)->detect(false)) {
            mdx_buffer_free(&reasons);
            *backend = *at;
            return MODEX_OK;
        }
        mdx_trace("not %s: %s", (*at)->name, mdx_error());
        if (label_of(*at))
            mdx_printf(&reasons, " %s: %s.", label_of(*at), mdx_error());
    }
    mdx_error_append(", but its launcher cannot be reached.%.*s Set MODEX_RENDEZVOUS to a place "
                     "where the tasks can meet, or MODEX_BACKEND=none to run each task alone",
                     MDX_SPAN_ARGS(mdx_buffer_span(&reasons)));
    mdx_buffer_free(&reasons);
    return MODEX_NO_LAUNCHER;
}

modex_status_t mdx_backend_choose(const struct mdx_bootstrap_ops *preferred,
                                  const struct mdx_bootstrap_ops **backend)
{
    const char *name = mdx_variable("MODEX_BACKEND");
    modex_status_t status = name ? mdx_backend_named("MODEX_BACKEND", name, &preferred) : MODEX_OK;
    if (status != MODEX_OK)
        return status;
    if (!preferred)
        status = try_each(backend);
    else if (preferred->detect(true))
        *backend = preferred;
    else
        status = MODEX_NO_LAUNCHER;
    if (preferred && status != MODEX_OK)
        mdx_error_prepend("%s asks for %s, but ", name ? "MODEX_BACKEND" : "the program",
                          preferred->name);
    if (status == MODEX_OK)
        mdx_trace("chose the backend %s", (*backend)->name);
    return status;
}

modex_status_t mdx_bootstrap_open(struct mdx_bootstrap *bootstrap,
                                  const struct mdx_bootstrap_ops *backend,
                                  const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    *bootstrap = (struct mdx_bootstrap){.ops = backend};
    return backend->open(bootstrap, request, wait);
}

void mdx_bootstrap_close(struct mdx_bootstrap *bootstrap, bool goodbye)
{
    if (bootstrap->state && bootstrap->ops->close)
        bootstrap->ops->close(bootstrap);
    bootstrap->state = NULL;
    mdx_uplink_close(&bootstrap->uplink, goodbye);
}
