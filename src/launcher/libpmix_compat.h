/* PMIx's headers, with what those of 3.2 to 4.1 lack. The PMIx Standard fixes these keys, numbers
 * and types, so a modex built with old headers serves in full through a newer library.
 * An old library passes on or ignores a key that it does not know. */
#ifndef MDX_LAUNCHER_LIBPMIX_COMPAT_H
#define MDX_LAUNCHER_LIBPMIX_COMPAT_H

#include <pmix.h>
#include <pmix_server.h>

/* Before 4.1 a key is declared as an array of 512 bytes, though it is read only up to its NUL. */
#if PMIX_NUMERIC_VERSION < 0x40100 && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif

#if PMIX_VERSION_MAJOR < 4

#define PMIX_APP_ARGV "pmix.app.argv"
#define PMIX_DEVICE_DISTANCES "pmix.dev.dist"
#define PMIX_GROUP_ASSIGN_CONTEXT_ID "pmix.grp.actxid"
#define PMIX_GROUP_CONTEXT_ID "pmix.grp.ctxid"
#define PMIX_GROUP_ENDPT_DATA "pmix.grp.endpt"
#define PMIX_GROUP_ID "pmix.grp.id"
#define PMIX_GROUP_LOCAL_ONLY "pmix.grp.lcl"
#define PMIX_GROUP_MEMBERSHIP "pmix.grp.mbrs"
#define PMIX_PACKAGE_RANK "pmix.pkgrank"
#define PMIX_PROC_INFO_ARRAY "pmix.pdata"
#define PMIX_PSET_NAME "pmix.pset.nm"
#define PMIX_QUERY_NUM_PSETS "pmix.qry.psetnum"
#define PMIX_QUERY_PSET_NAMES "pmix.qry.psets"
#define PMIX_REINCARNATION "pmix.reinc"
#define PMIX_SERVER_SHARE_TOPOLOGY "pmix.srvr.share"
#define PMIX_TOPOLOGY2 "pmix.topo2"

#define PMIX_ERR_DUPLICATE_KEY (-53)
#define PMIX_ERR_LOST_CONNECTION (-61)
#define PMIX_ERR_PROC_TERM_WO_SYNC (-200)
#define PMIX_TOPO 56

typedef struct {
    char *source;
    void *bitmap;
} pmix_cpuset_t;

typedef enum { PMIX_GROUP_CONSTRUCT, PMIX_GROUP_DESTRUCT } pmix_group_operation_t;
typedef pmix_status_t (*pmix_server_grp_fn_t)(pmix_group_operation_t operation, char group[],
                                              const pmix_proc_t members[], size_t member_count,
                                              const pmix_info_t settings[], size_t setting_count,
                                              pmix_info_cbfunc_t done, void *context);

#define MDX_PMIX_GROUP_UPCALL later[0]
#else
#define MDX_PMIX_GROUP_UPCALL module.group
#endif

#ifndef PMIX_REQUIRED_KEY
#define PMIX_REQUIRED_KEY "pmix.req.key"
#endif

/* New in 4.1. */
#ifndef PMIX_NODE_OVERSUBSCRIBED
#define PMIX_NODE_OVERSUBSCRIBED "pmix.ndosub"
#endif

/* New in 4.2. */
#ifndef PMIX_ERR_PROC_ABORTED_BY_SIG
#define PMIX_ERR_PROC_ABORTED_BY_SIG (-402)
#endif
#ifndef PMIX_LOG_AGG
#define PMIX_LOG_AGG "pmix.log.agg"
#define PMIX_LOG_KEY "pmix.log.key"
#define PMIX_LOG_VAL "pmix.log.val"
#endif

#ifndef PMIX_DEBUG_STOP_IN_APP
#define PMIX_DEBUG_STOP_IN_APP "pmix.dbg.notify"
#endif

#ifndef PMIX_QUERY_RESOLVE_NODE
#define PMIX_QUERY_RESOLVE_NODE "pmix.qry.node"
#endif

#ifndef PMIX_GROUP_INFO
#define PMIX_GROUP_INFO "pmix.grp.info"
#endif
#ifndef PMIX_GROUP_ADD_MEMBERS
#define PMIX_GROUP_ADD_MEMBERS "pmix.grp.add"
#endif
#ifndef PMIX_GROUP_BOOTSTRAP
#define PMIX_GROUP_BOOTSTRAP "pmix.grp.btstrp"
#endif

/* A library reads as long a table as its own headers declare. MDX_PMIX_GROUP_UPCALL designates
 * the first upcall that version 4 added. */
struct mdx_pmix_upcalls {
    pmix_server_module_t module;
    pmix_server_grp_fn_t later[96];
};

#endif
