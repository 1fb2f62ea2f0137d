/* The bootstraps that have an uplink. The contact info crosses it in one barrier, which the caller
 * passes between `offer` and `obtain`. */
#ifndef MDX_BOOTSTRAP_LAUNCHER_H
#define MDX_BOOTSTRAP_LAUNCHER_H

#include "bootstrap/bootstrap.h"

extern const struct mdx_bootstrap_ops mdx_bootstrap_pmi1, mdx_bootstrap_pmi2, mdx_bootstrap_pmix,
    mdx_bootstrap_callback;

#endif
