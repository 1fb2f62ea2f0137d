/* PMIx_Log, by which Open MPI 5 prints its errors. */
#ifndef MDX_DOOR_PMIX_LOG_H
#define MDX_DOOR_PMIX_LOG_H

#include "launcher/libpmix.h"

/* The `log` upcall. It serves standard output and standard error. */
void mdx_pmix_log(const pmix_proc_t *process, const pmix_info_t entries[], size_t count,
                  const pmix_info_t settings[], size_t setting_count, pmix_op_cbfunc_t done,
                  void *context);

#endif
