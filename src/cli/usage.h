/* Mistakes on the command line. */
#ifndef MDX_CLI_USAGE_H
#define MDX_CLI_USAGE_H

#include "base/attributes.h"

#include <modex.h>

/* For what getopt returned in place of an option, with ':' first in its option string. */
MDX_MUST_USE modex_status_t mdx_bad_option(int option, char *const *argv);
/* A number from 1 to `most`. */
MDX_MUST_USE modex_status_t mdx_parse_count(const char *flag, const char *text, int most,
                                            int *count);
/* Prints the mistake and where to find help. Returns the exit status. */
int mdx_usage_error(const char *command, const char *mistake);

#endif
