/* libpmix, loaded at run time so that one binary serves versions 3.2 to 6.
 * Use none of its helper macros: newer headers turn them into calls that older libraries lack. */
#ifndef MDX_LAUNCHER_LIBPMIX_H
#define MDX_LAUNCHER_LIBPMIX_H

#include "base/attributes.h"
#include "launcher/libpmix_compat.h"

#include <modex.h>

/* clang-format off */
#define MDX_PMIX_FUNCTIONS(X)                                                                  \
    X(Init) X(Finalize) X(Abort) X(Put) X(Commit) X(Fence) X(Fence_nb) X(Get) X(Get_nb)        \
    X(Publish) X(Lookup) X(Unpublish) X(Get_version) X(Error_string)                           \
    X(server_init) X(server_finalize)                                                          \
    X(server_register_nspace) X(server_deregister_nspace) X(server_register_client)            \
    X(server_deregister_client) X(server_setup_fork) X(server_dmodex_request)                  \
    X(Data_pack) X(Data_unpack) X(Notify_event)                                                \
    X(Initialized) X(Job_control_nb) X(Query_info_nb)

/* Those that 3.2 lacks, or declares without a result: name, result, parameters. NULL where
 * absent. */
#define MDX_PMIX_OPTIONAL_FUNCTIONS(X)                                                         \
    X(Register_event_handler, pmix_status_t, pmix_status_t *, size_t, pmix_info_t *, size_t,   \
      pmix_notification_fn_t, void (*)(pmix_status_t, size_t, void *), void *)                 \
    X(Deregister_event_handler, pmix_status_t, size_t, pmix_op_cbfunc_t, void *)               \
    X(Query_info, pmix_status_t, pmix_query_t *, size_t, pmix_info_t **, size_t *)             \
    X(Value_destruct, void, pmix_value_t *)                                                    \
    X(Compute_distances, pmix_status_t, void *, void *, const pmix_info_t *, size_t, void *,   \
      size_t *)                                                                                \
    X(Parse_cpuset_string, pmix_status_t, const char *, pmix_cpuset_t *)                       \
    X(server_generate_locality_string, pmix_status_t, const pmix_cpuset_t *, char **)
/* clang-format on */

struct mdx_libpmix {
#define MDX_DECLARE(name) __typeof__(PMIx_##name) *(name);
    MDX_PMIX_FUNCTIONS(MDX_DECLARE)
#undef MDX_DECLARE
#define MDX_DECLARE(name, result, ...) result (*(name))(__VA_ARGS__);
    MDX_PMIX_OPTIONAL_FUNCTIONS(MDX_DECLARE)
#undef MDX_DECLARE
    const char *path;
};

/* A copy that is already in the process wins, since two cannot live together. Then comes the file
 * that MODEX_LIBPMIX names, else libpmix.so.2. It is never unloaded.
 * Value_destruct is never NULL: before 4.2 it is ours, which frees only strings and bytes. */
MDX_MUST_USE modex_status_t mdx_libpmix_load(struct mdx_libpmix *library);

pmix_info_t mdx_pmix_info(const char *key, pmix_value_t value);
/* Borrows `text`: libpmix only reads what it is given. */
pmix_value_t mdx_pmix_string(const char *text);
pmix_value_t mdx_pmix_bytes(const void *data, size_t size);
pmix_value_t mdx_pmix_u32(uint32_t number);
pmix_value_t mdx_pmix_true(void);

/* The last with that key, or NULL. */
const pmix_value_t *mdx_pmix_setting(const pmix_info_t settings[], size_t count, const char *key);
/* Of a number or a flag; `otherwise` for NULL. */
uint32_t mdx_pmix_number(const pmix_value_t *value, uint32_t otherwise);
uint32_t mdx_pmix_timeout_ms(const pmix_info_t settings[], size_t count);

#endif
