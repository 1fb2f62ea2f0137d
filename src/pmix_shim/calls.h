/* The calls of PMIx that the shim serves. Those that only handle a caller's own data, such as
 * PMIx_Info_load, stay libpmix's. */
#ifndef MDX_PMIX_SHIM_CALLS_H
#define MDX_PMIX_SHIM_CALLS_H

#include "launcher/libpmix_compat.h"
#include "launcher/loaded_mpi.h"

/* clang-format off */
#define MDX_SETTINGS const pmix_info_t *settings, size_t setting_count
#define MDX_MEMBERS const pmix_proc_t *members, size_t count

/* Name, parameters, arguments. Each returns a status. */
#define MDX_SERVED_CALLS(X)                                                                        \
    X(Finalize, (MDX_SETTINGS), (settings, setting_count))                                         \
    X(Abort, (int code, const char *message, MDX_MEMBERS), (code, message, members, count))        \
    X(Put, (pmix_scope_t scope, const char *key, const pmix_value_t *value), (scope, key, value))  \
    X(Commit, (void), ())                                                                          \
    X(Store_internal, (const pmix_proc_t *owner, const char *key, const pmix_value_t *value),      \
      (owner, key, value))                                                                         \
    X(Get, (const pmix_proc_t *owner, const char *key, MDX_SETTINGS, pmix_value_t **value),        \
      (owner, key, settings, setting_count, value))                                                \
    X(Fence, (MDX_MEMBERS, MDX_SETTINGS), (members, count, settings, setting_count))               \
    X(Connect, (MDX_MEMBERS, MDX_SETTINGS), (members, count, settings, setting_count))             \
    X(Disconnect, (MDX_MEMBERS, MDX_SETTINGS), (members, count, settings, setting_count))          \
    X(Group_construct,                                                                             \
      (const char *name, MDX_MEMBERS, MDX_SETTINGS, pmix_info_t **results, size_t *result_count),  \
      (name, members, count, settings, setting_count, results, result_count))                      \
    X(Group_destruct, (const char *name, MDX_SETTINGS), (name, settings, setting_count))           \
    X(Publish, (const pmix_info_t *entries, size_t count), (entries, count))                       \
    X(Lookup, (pmix_pdata_t *names, size_t count, MDX_SETTINGS),                                   \
      (names, count, settings, setting_count))                                                     \
    X(Unpublish, (char *const *keys, MDX_SETTINGS), (keys, settings, setting_count))               \
    X(Spawn, (MDX_SETTINGS, const pmix_app_t *apps, size_t count, char *name),                     \
      (settings, setting_count, apps, count, name))                                                \
    X(Log, (const pmix_info_t *entries, size_t count, MDX_SETTINGS),                               \
      (entries, count, settings, setting_count))                                                   \
    X(Log_nb,                                                                                      \
      (const pmix_info_t *entries, size_t count, MDX_SETTINGS, pmix_op_cbfunc_t done,              \
       void *context),                                                                             \
      (entries, count, settings, setting_count, done, context))                                    \
    X(Query_info,                                                                                  \
      (pmix_query_t *queries, size_t count, pmix_info_t **results, size_t *result_count),          \
      (queries, count, results, result_count))                                                     \
    X(Query_info_nb,                                                                               \
      (pmix_query_t *queries, size_t count, pmix_info_cbfunc_t informed, void *context),           \
      (queries, count, informed, context))                                                         \
    X(Job_control_nb, (MDX_MEMBERS, MDX_SETTINGS, pmix_info_cbfunc_t informed, void *context),     \
      (members, count, settings, setting_count, informed, context))                                \
    X(Register_event_handler,                                                                      \
      (pmix_status_t *codes, size_t count, pmix_info_t *settings, size_t setting_count,            \
       pmix_notification_fn_t handler, mdx_registered_fn registered, void *context),               \
      (codes, count, settings, setting_count, handler, registered, context))                       \
    X(Deregister_event_handler, (size_t number, pmix_op_cbfunc_t done, void *context),             \
      (number, done, context))                                                                     \
    X(Notify_event,                                                                                \
      (pmix_status_t code, const pmix_proc_t *source, pmix_data_range_t range,                     \
       pmix_info_t *details, size_t count, pmix_op_cbfunc_t done, void *context),                  \
      (code, source, range, details, count, done, context))                                        \
    X(Data_pack,                                                                                   \
      (const pmix_proc_t *peer, pmix_data_buffer_t *buffer, const void *items, int32_t count,      \
       pmix_data_type_t type),                                                                     \
      (peer, buffer, items, count, type))                                                          \
    X(Data_unpack,                                                                                 \
      (const pmix_proc_t *peer, pmix_data_buffer_t *buffer, void *items, int32_t *count,           \
       pmix_data_type_t type),                                                                     \
      (peer, buffer, items, count, type))                                                          \
    X(Get_cpuset, (void *cpuset, uint8_t whose), (cpuset, whose))                                  \
    X(Compute_distances,                                                                           \
      (void *topology, void *cpuset, MDX_SETTINGS, void *distances, size_t *count),                \
      (topology, cpuset, settings, setting_count, distances, count))                               \
    X(Load_topology, (void *topology), (topology))
/* clang-format on */

typedef void (*mdx_registered_fn)(pmix_status_t status, size_t number, void *context);
typedef pmix_status_t mdx_fence_nb_fn(MDX_MEMBERS, MDX_SETTINGS, pmix_op_cbfunc_t done,
                                      void *context);

/* From Init: the process is to use libpmix, as it would without the shim. No status is positive. */
enum { MDX_STAND_ASIDE = 1 };

struct mdx_pmix_calls {
    pmix_status_t (*Init)(enum mdx_mpi_family family, pmix_proc_t *me);
    bool (*Initialized)(void);
    const char *(*Get_attribute_string)(const char *name);
    mdx_fence_nb_fn *Fence_nb;
    mdx_fence_nb_fn *Fence_nb_of_mpi; /* where the caller is libmpi itself */
    pmix_status_t (*refuse)(const char *what);
// NOLINTNEXTLINE(bugprone-macro-parentheses): a list of parameters
#define MDX_DECLARE(name, parameters, arguments) pmix_status_t(*name) parameters;
    MDX_SERVED_CALLS(MDX_DECLARE)
#undef MDX_DECLARE
};

#endif
