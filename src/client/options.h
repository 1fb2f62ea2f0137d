#ifndef MDX_CLIENT_OPTIONS_H
#define MDX_CLIENT_OPTIONS_H

#include "base/settings.h"
#include "bootstrap/bootstrap.h"

/* All zero is the default. */
struct modex_options {
    bool has_timeout, survive;
    uint32_t timeout_ms;
    const struct mdx_bootstrap_ops *backend;
    struct mdx_interrupt interrupt;
    struct mdx_uplink_request request;
};

static inline uint32_t mdx_options_timeout(const struct modex_options *options,
                                           const struct mdx_settings *settings)
{
    return options->has_timeout ? options->timeout_ms : settings->timeout_ms;
}

#endif
