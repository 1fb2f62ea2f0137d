/* Finding out who started this process, and opening the bootstrap for it. */
#ifndef MDX_BOOTSTRAP_BACKENDS_H
#define MDX_BOOTSTRAP_BACKENDS_H

#include "bootstrap/launcher.h"

/* Not a bootstrap: a hub that `modex run` or `modex exec` started for us. It can only be detected.
 */
extern const struct mdx_bootstrap_ops mdx_backend_native;
/* A job of one rank. */
extern const struct mdx_bootstrap_ops mdx_backend_none;

/* In the order in which they are tried; NULL at the end. */
extern const struct mdx_bootstrap_ops *const mdx_backends[];

MDX_MUST_USE modex_status_t mdx_backend_named(const char *source, const char *name,
                                              const struct mdx_bootstrap_ops **backend);
/* MODEX_BACKEND wins over `preferred`, which may be NULL. Sends nothing. */
MDX_MUST_USE modex_status_t mdx_backend_choose(const struct mdx_bootstrap_ops *preferred,
                                               const struct mdx_bootstrap_ops **backend);

/* Close the bootstrap after a failure too. */
MDX_MUST_USE modex_status_t mdx_bootstrap_open(struct mdx_bootstrap *bootstrap,
                                               const struct mdx_bootstrap_ops *backend,
                                               const struct mdx_uplink_request *request,
                                               struct mdx_wait *wait);
/* A launcher takes a goodbye for success, so a failed process leaves without one. */
void mdx_bootstrap_close(struct mdx_bootstrap *bootstrap, bool goodbye);

#endif
