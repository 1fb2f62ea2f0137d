/* The site's file of defaults for the variables that tune a job: /etc/modex.conf, or the one that
 * MODEX_DEFAULTS names. A process reads it once. */
#ifndef MDX_BASE_SITE_DEFAULTS_H
#define MDX_BASE_SITE_DEFAULTS_H

#include "base/attributes.h"

#include <modex.h>

/* The variables that the file may set. The last is NULL. */
extern const char *const mdx_setting_names[];

/* Whether the file is absent or well-formed. Its values are checked by those who use them. */
MDX_MUST_USE modex_status_t mdx_site_defaults_check(void);
/* NULL if there is none. */
const char *mdx_site_defaults_file(void);
/* In words, the file's MODEX_ names that are no settings in this release. NULL if it has none. */
const char *mdx_site_defaults_ignored(void);

/* The variable, even an empty one, or else the site's default. NULL if that is unset or empty. */
const char *mdx_setting(const char *name);
/* The line of the file from which mdx_setting takes it, or 0. */
int mdx_setting_line(const char *name);

#endif
