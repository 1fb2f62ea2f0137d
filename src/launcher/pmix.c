/* The PMIx uplink. libpmix honours no time-out across hosts, so every call that can wait for
 * another process is made in its non-blocking form, and we do the waiting. */
#include "launcher/uplink.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/thread.h"
#include "launcher/libpmix.h"
#include "launcher/loaded_mpi.h"

#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum {
    VALUE_MAX = 1 << 20,          /* 4 MiB corrupts the heap of libpmix 4's shared store */
    SLURM_FENCE_BUDGET = 8 << 20, /* much more runs into Slurm's message time-out */
    SLURM_DEFAULT_LIMIT_S = 300,
    RECONNECT_MS = 2000,
};

/* Operations whose callbacks are still due. */
struct pending {
    atomic_size_t count;
    int wakeup;
};

struct reply {
    pmix_proc_t owner;
    pmix_status_t status;
    struct mdx_buffer value;
};

/* libpmix is one per process, and a callback may come after we have stopped waiting for it. */
static struct {
    struct mdx_libpmix lib;
    pmix_proc_t me;
    bool is_sole_client, uncommitted;
    struct pending call, gets;
    pmix_status_t call_status;
    int64_t fence_began;
    struct reply replies[MDX_FETCH_BATCH];
    struct naming {
        enum mdx_request_kind kind;
        struct mdx_buffer strings, found;
        pmix_status_t status;
    } naming;
} client = {.call.wakeup = -1, .gets.wakeup = -1};

static void complete(struct pending *pending)
{
    if (--pending->count == 0)
        mdx_wakeup_post(pending->wakeup);
}

static modex_status_t await(struct pending *pending, struct mdx_wait *wait)
{
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && pending->count > 0) {
        status = mdx_await(pending->wakeup, POLLIN, wait, "the launcher");
        mdx_wakeup_clear(pending->wakeup);
    }
    return status;
}

static modex_status_t checked(pmix_status_t status, const char *call)
{
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED)
        return MODEX_OK;
    return mdx_fail(MODEX_LAUNCHER_FAILED, "the launcher failed %s: %s", call,
                    client.lib.Error_string(status));
}

static bool pmix_detect(bool demanded)
{
    (void)demanded;
    struct mdx_libpmix library;
    if (mdx_variable("PMIX_NAMESPACE") && mdx_variable("PMIX_RANK"))
        return mdx_libpmix_load(&library) == MODEX_OK;
    mdx_set_error("PMIX_NAMESPACE and PMIX_RANK are not set");
    return false;
}

static void call_done(pmix_status_t status, void *unused)
{
    (void)unused;
    client.call_status = status;
    complete(&client.call);
}

/* The server's URI ends in its address and port. */
static bool leads_to_server(int fd)
{
    const char *uri = mdx_variable("PMIX_SERVER_URI2");
    const char *server = uri ? strstr(uri, "://") : NULL;
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    char host[INET6_ADDRSTRLEN];
    char port[sizeof "65535"];
    return server && getpeername(fd, (struct sockaddr *)&peer, &size) == 0 &&
           getnameinfo((struct sockaddr *)&peer, size, host, sizeof host, port, sizeof port,
                       NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
           strstr(server, host) && strcmp(strrchr(uri, ':') + 1, port) == 0;
}

static bool is_shared_topology(int fd)
{
    char path[sizeof "/proc/self/fd/2147483647"];
    char target[PATH_MAX] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return readlink(path, target, sizeof target - 1) > 0 &&
           strcmp(basename(target), "hwloc.sm") == 0;
}

/* libpmix leaves these two open across exec. */
static void protect_if_libpmixs(int fd)
{
    if (fcntl(fd, F_GETFD) == 0 && (leads_to_server(fd) || is_shared_topology(fd)))
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

/* From 4.2.3, PMIx_Init discovers the topology unless the launcher shares one, which Slurm does
 * not. Given an empty one, libpmix leaves that to the first call that needs it. */
static pmix_status_t init_library(void)
{
#ifdef PMIX_TOPO
    /* libpmix 4.2.3 to 5 take an empty one; version 6 ignores it, and discovers. */
    static char source[] = "hwloc";
    pmix_topology_t none = {source, NULL};
    pmix_info_t topology =
        mdx_pmix_info(PMIX_TOPOLOGY2, (pmix_value_t){PMIX_TOPO, .data.topo = &none});
    if (client.is_sole_client)
        return client.lib.Init(&client.me, &topology, 1);
#endif
    return client.lib.Init(&client.me, NULL, 0);
}

static void *initialize(void *unused)
{
    pmix_status_t status = init_library();
    mdx_each_descriptor(0, protect_if_libpmixs);
    call_done(status, unused);
    return NULL;
}

/* For a call with no other form than a blocking one. `call` completes `pending`. */
static modex_status_t call_on_thread(void *(*call)(void *), struct pending *pending,
                                     struct mdx_wait *wait)
{
    pthread_t thread;
    pending->count = 1;
    modex_status_t status = mdx_thread_start(&thread, call, NULL);
    if (status != MODEX_OK) {
        pending->count = 0;
        return status;
    }
    pthread_detach(thread);
    return await(pending, wait);
}

/* libpmix's threads inherit the blocked signals of the one that starts it. */
static modex_status_t connect_to_server(struct mdx_wait *wait)
{
    modex_status_t status = mdx_wakeup_create(&client.call.wakeup);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&client.gets.wakeup);
    if (status != MODEX_OK)
        return status;
    status = call_on_thread(initialize, &client.call, wait);
    if (status == MODEX_OK && checked(client.call_status, "PMIx_Init") != MODEX_OK)
        status = MODEX_NO_LAUNCHER;
    const char *server = mdx_variable("PMIX_VERSION");
    if (status != MODEX_OK)
        mdx_error_append("; we loaded %s (%s) and the server has version %s; try another in "
                         "MODEX_LIBPMIX",
                         client.lib.Get_version(), client.lib.path, server ? server : "unknown");
    return status;
}

/* Without PMIX_OPTIONAL or PMIX_IMMEDIATE, the get of an absent key may wait for ever. */
static int get_number(pmix_rank_t rank, const char *key, const pmix_info_t *how, size_t how_count,
                      int otherwise)
{
    pmix_proc_t owner = client.me;
    pmix_value_t *value;
    owner.rank = rank;
    if (client.lib.Get(&owner, key, how, how_count, &value) != PMIX_SUCCESS)
        return otherwise;
    int number = value->type == PMIX_UINT32 ? (int)value->data.uint32 : otherwise;
    client.lib.Value_destruct(value);
    free(value);
    return number;
}

static modex_status_t put_value(const char *key, pmix_value_t value)
{
    client.uncommitted = true;
    return checked(client.lib.Put(PMIX_GLOBAL, key, &value), "PMIx_Put");
}

/* When a rank disconnects, libpmix's server takes it out of the fences that others have entered
 * already, which then end early or never. So a task's second connection is not to be trusted. */
#define ONE_CONNECTION "PMIx launchers cannot reliably serve a task twice"

static modex_status_t check_mpi_order(void)
{
    struct mdx_mpi mpi = mdx_find_mpi();
    if (mpi.family == MDX_OPEN_MPI_5 && !mpi.initialized)
        return mdx_fail(MODEX_UNSUPPORTED, "Open MPI 5 cannot start once PMIx is open, so MPI_Init "
                                           "would fail after modex_init; " MDX_MPI_ORDER_CURE);
    if (mpi.family != MDX_MPICH_FAMILY && mpi.finalized)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "MPI_Finalize has closed PMIx, and " ONE_CONNECTION "; call modex_init "
                        "before MPI_Finalize, or start the program with \"modex exec\"");
    return MODEX_OK;
}

/* Leaves a mark for later programs to find. Rank 0's is enough: its failure ends the job. */
static modex_status_t claim_task(void)
{
    static const char key[] = "mx.process";
    int self = getpid();
    /* On a second connection, libpmix 4's shared store finds only the copy for other hosts. */
    pmix_info_t how[] = {
        mdx_pmix_info(PMIX_IMMEDIATE, mdx_pmix_true()),
        mdx_pmix_info(PMIX_DATA_SCOPE, (pmix_value_t){PMIX_SCOPE, .data.scope = PMIX_REMOTE})};
    if (get_number(client.me.rank, key, how, MDX_COUNT(how), self) != self)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "an earlier program of this task has used PMIx, and " ONE_CONNECTION
                        "; start each program with the launcher");
    return put_value(key, mdx_pmix_u32((uint32_t)self));
}

static bool has_locality(const pmix_info_t *optional)
{
    pmix_value_t *value;
    if (client.lib.Get(&client.me, PMIX_LOCALITY_STRING, optional, 1, &value) != PMIX_SUCCESS)
        return false;
    bool has = value->type == PMIX_STRING && value->data.string && *value->data.string;
    client.lib.Value_destruct(value);
    free(value);
    return has;
}

static modex_status_t pmix_open(struct mdx_uplink *uplink, const struct mdx_uplink_request *request,
                                struct mdx_wait *wait)
{
    client.is_sole_client = request->sole_client;
    modex_status_t status = request->sole_client ? MODEX_OK : check_mpi_order();
    if (status == MODEX_OK)
        status = mdx_libpmix_load(&client.lib);
    if (status == MODEX_OK)
        status = connect_to_server(wait);
    if (status != MODEX_OK)
        return status;
    uplink->state = &client;
    uplink->rank = (int)client.me.rank;
    uplink->size = get_number(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, NULL, 0, -1);
    pmix_info_t optional = mdx_pmix_info(PMIX_OPTIONAL, mdx_pmix_true());
    uplink->appnum = get_number(client.me.rank, PMIX_APPNUM, &optional, 1, 0);
    if (request->sole_client) {
        uplink->universe = get_number(PMIX_RANK_WILDCARD, PMIX_UNIV_SIZE, &optional, 1, 0);
        uplink->bound = has_locality(&optional);
    }
    uplink->value_max = VALUE_MAX;
    uplink->needs_goodbye = uplink->needs_closing_barrier = uplink->resends_keys = true;
    /* A namespace may come again on another server; the server's address is its own. */
    if (mdx_variable("PMIX_SERVER_URI2"))
        snprintf(uplink->job_key, sizeof uplink->job_key, "%.255s %.255s", client.me.nspace,
                 mdx_variable("PMIX_SERVER_URI2"));
    bool slurm = strncmp(client.me.nspace, "slurm.pmix.", strlen("slurm.pmix.")) == 0;
    if (slurm) {
        int limit = mdx_variable_number("SLURM_PMIX_TIMEOUT");
        limit = limit > 0 ? limit : SLURM_DEFAULT_LIMIT_S;
        uplink->barrier_limit_ms = (uint32_t)mdx_min((size_t)limit * 1000, INT32_MAX);
        uplink->barrier_budget = SLURM_FENCE_BUDGET;
    }
    snprintf(uplink->launcher, sizeof uplink->launcher, "%s, PMIx",
             slurm                                  ? "Slurm"
             : mdx_variable("PRTE_LAUNCHED")        ? "PRRTE"
             : mdx_variable("OMPI_MCA_orte_launch") ? "Open MPI's mpirun"
                                                    : "an unknown launcher");
    return uplink->rank == 0 && uplink->size > 1 ? claim_task() : MODEX_OK;
}

static modex_status_t pmix_put(struct mdx_uplink *uplink, const char *key, struct mdx_span value,
                               struct mdx_wait *wait)
{
    (void)uplink, (void)wait;
    return put_value(key, mdx_pmix_bytes(value.data, value.size));
}

static modex_status_t pmix_enter(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    (void)uplink, (void)wait;
    /* Slurm's fence only waits if it collects. */
    static const pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
                                        .value = {.type = PMIX_BOOL, .data.flag = true}};
    modex_status_t status =
        client.uncommitted ? checked(client.lib.Commit(), "PMIx_Commit") : MODEX_OK;
    client.uncommitted = false;
    if (status != MODEX_OK)
        return status;
    client.call.count = 1;
    client.fence_began = mdx_now_ms();
    pmix_status_t started = client.lib.Fence_nb(NULL, 0, &collect, 1, call_done, NULL);
    if (started != PMIX_SUCCESS)
        call_done(started, NULL);
    return MODEX_OK;
}

/* Slurm's limit may be set where we cannot read it, so only Slurm says when it has run out. */
static modex_status_t pmix_finish(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = await(&client.call, wait);
    uplink->gave_up =
        status == MODEX_OK && uplink->barrier_limit_ms && client.call_status == PMIX_ERR_TIMEOUT;
    if (uplink->gave_up)
        return mdx_fail(
            MODEX_TIMED_OUT,
            "Slurm gave up a PMIx fence after %jd s of waiting for other hosts; if they "
            "are only slow, raise SLURM_PMIX_TIMEOUT",
            (intmax_t)((mdx_now_ms() - client.fence_began + 500) / 1000));
    return status == MODEX_OK ? checked(client.call_status, "a PMIx fence") : status;
}

static void get_done(pmix_status_t status, pmix_value_t *value, void *context)
{
    struct reply *reply = context;
    bool usable = status == PMIX_SUCCESS && value && value->type == PMIX_BYTE_OBJECT;
    reply->status = usable || status != PMIX_SUCCESS ? status : PMIX_ERR_NOT_FOUND;
    if (usable)
        mdx_write(&reply->value, mdx_span(value->data.bo.bytes, value->data.bo.size));
    complete(&client.gets);
}

/* No attributes: with PMIX_OPTIONAL or PMIX_IMMEDIATE, PRRTE misses keys that exist. */
static modex_status_t pmix_get(struct mdx_uplink *uplink, struct mdx_fetch *fetches, size_t count,
                               struct mdx_wait *wait)
{
    (void)uplink;
    static char keys[MDX_FETCH_BATCH][MDX_LAUNCHER_KEY_ROOM];
    modex_status_t status = await(&client.gets, wait);
    if (status != MODEX_OK)
        return status;
    client.gets.count = count;
    for (size_t i = 0; i < count; i++) {
        struct reply *reply = &client.replies[i];
        mdx_buffer_free(&reply->value);
        reply->owner = client.me;
        reply->owner.rank = (pmix_rank_t)fetches[i].sender;
        memcpy(keys[i], fetches[i].key, sizeof keys[i]);
        pmix_status_t started = client.lib.Get_nb(&reply->owner, keys[i], NULL, 0, get_done, reply);
        if (started != PMIX_SUCCESS)
            get_done(started, NULL, reply);
    }
    status = await(&client.gets, wait);
    for (size_t i = 0; status == MODEX_OK && i < count; i++) {
        struct reply *reply = &client.replies[i];
        mdx_buffer_free(&fetches[i].value);
        fetches[i].value = reply->value;
        reply->value = (struct mdx_buffer){0};
        fetches[i].found = reply->status != PMIX_ERR_NOT_FOUND;
        status = fetches[i].found ? checked(reply->status, "PMIx_Get") : MODEX_OK;
        if (status == MODEX_OK)
            status = mdx_buffer_status(&fetches[i].value);
    }
    return status;
}

static pmix_status_t look_up(const char *name, struct mdx_buffer *found)
{
    pmix_pdata_t answer = {.value.type = PMIX_UNDEF};
    snprintf(answer.key, sizeof answer.key, "%s", name);
    pmix_status_t status = client.lib.Lookup(&answer, 1, NULL, 0);
    if (status == PMIX_SUCCESS && answer.value.type != PMIX_STRING)
        status = PMIX_ERR_NOT_FOUND;
    else if (status == PMIX_SUCCESS && answer.value.data.string)
        mdx_write(found, mdx_text(answer.value.data.string));
    client.lib.Value_destruct(&answer.value);
    return status;
}

static void *call_name_service(void *unused)
{
    struct naming *naming = &client.naming;
    const char *name = (const char *)naming->strings.data;
    pmix_info_t entry = mdx_pmix_info(name, mdx_pmix_string(name + strlen(name) + 1));
    naming->status = naming->kind == MDX_NAME_PUBLISH ? client.lib.Publish(&entry, 1)
                     : naming->kind == MDX_NAME_LOOKUP
                         ? look_up(name, &naming->found)
                         : client.lib.Unpublish((char *[]){entry.key, NULL}, NULL, 0);
    complete(&client.gets);
    return unused;
}

/* On a thread, which keeps its own copies in case we stop waiting for it. */
static modex_status_t pmix_name_service(struct mdx_uplink *uplink, enum mdx_request_kind kind,
                                        const char *name, const char *value,
                                        struct mdx_buffer *found, struct mdx_wait *wait)
{
    (void)uplink;
    struct naming *naming = &client.naming;
    modex_status_t status = await(&client.gets, wait);
    if (status != MODEX_OK)
        return status;
    mdx_buffer_clear(&naming->strings);
    mdx_buffer_clear(&naming->found);
    mdx_write_string(&naming->strings, mdx_text(name));
    mdx_write_string(&naming->strings, mdx_text(value));
    naming->kind = kind;
    status = naming->strings.failed ? mdx_no_memory()
                                    : call_on_thread(call_name_service, &client.gets, wait);
    if (status != MODEX_OK || naming->status == PMIX_ERR_NOT_FOUND)
        return status == MODEX_OK ? MODEX_NOT_FOUND : status;
    if (naming->status != PMIX_SUCCESS)
        return mdx_fail(MODEX_UNSUPPORTED, "the launcher offers no name service (%s)",
                        client.lib.Error_string(naming->status));
    mdx_write(found, mdx_buffer_span(&naming->found));
    return naming->found.failed ? mdx_no_memory() : mdx_buffer_status(found);
}

static void pmix_abort(struct mdx_uplink *uplink, int status)
{
    (void)uplink;
    client.lib.Abort(status, "modex ends the job", NULL, 0);
}

static bool pmix_reconnect(void)
{
    struct mdx_wait wait = mdx_wait_for(RECONNECT_MS);
    return call_on_thread(initialize, &client.call, &wait) == MODEX_OK &&
           client.call_status == PMIX_SUCCESS;
}

static void pmix_close(struct mdx_uplink *uplink, bool goodbye)
{
    (void)uplink;
    if (goodbye)
        client.lib.Finalize(NULL, 0);
}

const struct mdx_uplink_ops mdx_uplink_pmix = {
    .name = "pmix",
    .detect = pmix_detect,
    .open = pmix_open,
    .put = pmix_put,
    .enter = pmix_enter,
    .finish = pmix_finish,
    .get = pmix_get,
    .name_service = pmix_name_service,
    .abort = pmix_abort,
    .reconnect = pmix_reconnect,
    .close = pmix_close,
};
