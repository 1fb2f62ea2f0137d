/* The host lists of MPICH and Open MPI, which for `modex run` may name only this host. */
#ifndef MDX_CLI_HOST_LIST_H
#define MDX_CLI_HOST_LIST_H

#include "base/attributes.h"

#include <modex.h>

/* Each adds the slots that it finds to `*slots`. A list is "HOST[:SLOTS],...". */
MDX_MUST_USE modex_status_t mdx_host_list_read(const char *list, int *slots);
/* A file has lines "HOST[:SLOTS]" or "HOST slots=SLOTS". */
MDX_MUST_USE modex_status_t mdx_host_file_read(const char *path, int *slots);

#endif
