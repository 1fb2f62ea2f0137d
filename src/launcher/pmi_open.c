/* The opening of PMI-1 and PMI-2, and what each launcher can really take. */
#include "launcher/pmi.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "launcher/loaded_mpi.h"
#include "launcher/pmi_peer.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CLASSIC_LIMIT = 1024,     /* of a value with its NUL; on Slurm's PMI-1, of the whole line */
    PUT_LINE_FIXED = 29,      /* "cmd=put kvsname= key= value=\n" */
    HYDRA5_VALUE_MAX = 30000, /* it advertises 1024, and dies somewhere below 70000 */
    USEFUL_VALUE_MAX = 1 << 20,
    SAFE_WINDOW = 32,
};

/* Where the process at the other end is hidden, the variables are all that we have. */
static enum mdx_pmi_peer guess_peer(void)
{
    bool by_modex = mdx_variable("MODEX_MARK") && !mdx_variable("PMI_PORT");
    if (mdx_variable("MPI_LOCALRANKID") && !by_modex && !mdx_variable("FLUX_JOB_ID"))
        return MDX_PEER_HYDRA;
    bool slurm = mdx_variable("PMI_JOBID") && mdx_variable("SLURM_PROCID") &&
                 mdx_variable_number("SLURM_PROCID") == mdx_variable_number("PMI_RANK");
    return slurm ? MDX_PEER_SLURM : MDX_PEER_OTHER;
}

enum mdx_pmi_server mdx_pmi_server(void)
{
    enum mdx_pmi_peer peer = mdx_pmi_peer();
    if (peer == MDX_PEER_UNSEEN)
        peer = guess_peer();
    if (peer == MDX_PEER_HYDRA)
        return mdx_variable("I_MPI_HYDRA_UUID") ? MDX_INTEL_HYDRA : MDX_HYDRA;
    return peer == MDX_PEER_SLURM ? MDX_SLURM : MDX_UNKNOWN_SERVER;
}

static int number_in(const struct mdx_pmi_message *reply, const char *name, int otherwise)
{
    int value;
    return mdx_parse_int(mdx_pmi_field(reply, name), 0, INT_MAX, &value) ? value : otherwise;
}

static modex_status_t ask(struct mdx_pmi_uplink *pmi, const char *command, const char *expected,
                          struct mdx_pmi_message *reply, struct mdx_wait *wait)
{
    if (pmi->asked_ahead)
        return mdx_pmi_expect(&pmi->channel, expected, reply, wait);
    struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, command);
    return mdx_pmi_call(&pmi->channel, &request, expected, reply, wait);
}

/* All that start_pmi1 asks, in one write: each turn of the proxy polls every rank of its host. */
static modex_status_t ask_ahead(struct mdx_pmi_uplink *pmi, struct mdx_wait *wait)
{
    static const char *const commands[] = {"get_maxes", "get_appnum", "get_my_kvsname"};
    modex_status_t status = MODEX_OK;
    for (size_t i = 0; status == MODEX_OK && i < MDX_COUNT(commands); i++) {
        struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, commands[i]);
        status = i + 1 < MDX_COUNT(commands) ? mdx_pmi_end(&request)
                                             : mdx_pmi_send(&pmi->channel, &request, wait);
    }
    pmi->asked_ahead = true;
    return status;
}

static modex_status_t learn_store(struct mdx_pmi_uplink *pmi, struct mdx_wait *wait)
{
    bool pmi2 = pmi->channel.pmi2;
    struct mdx_pmi_message reply;
    modex_status_t status = pmi2 ? ask(pmi, "job-getid", "job-getid-response", &reply, wait)
                                 : ask(pmi, "get_my_kvsname", "my_kvsname", &reply, wait);
    if (status != MODEX_OK)
        return status;
    struct mdx_span name = mdx_pmi_field(&reply, pmi2 ? "jobid" : "kvsname");
    if (name.size == 0 || name.size >= sizeof pmi->store)
        return mdx_fail(MODEX_LAUNCHER_FAILED, "the launcher's job name has %zu bytes", name.size);
    memcpy(pmi->store, name.data, name.size);
    return MODEX_OK;
}

/* On PMI_PORT, PMI-1 is told its rank and size before the init. */
static modex_status_t introduce(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_pmi_channel *channel = &((struct mdx_pmi_uplink *)uplink->state)->channel;
    struct mdx_pmi_writer request = mdx_pmi_request(channel, "initack");
    struct mdx_pmi_message reply;
    mdx_pmi_add_number(&request, "pmiid", mdx_variable_number("PMI_ID"));
    modex_status_t status = mdx_pmi_call(channel, &request, "initack", &reply, wait);
    for (int line = 0; line < 3 && status == MODEX_OK; line++) {
        status = mdx_pmi_expect(channel, "set", &reply, wait);
        if (status == MODEX_OK) {
            uplink->size = number_in(&reply, "size", uplink->size);
            uplink->rank = number_in(&reply, "rank", uplink->rank);
        }
    }
    return status;
}

struct version {
    int major, minor;
    bool accepted;
};

static modex_status_t offer(struct mdx_pmi_uplink *pmi, bool pmi2, struct version *answer,
                            struct mdx_wait *wait)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, "init");
    struct mdx_pmi_message reply;
    mdx_pmi_add_number(&request, "pmi_version", pmi2 ? 2 : 1);
    mdx_pmi_add_number(&request, "pmi_subversion", pmi2 ? 0 : 1);
    modex_status_t status = mdx_pmi_send(&pmi->channel, &request, wait);
    if (status == MODEX_OK)
        status = mdx_pmi_receive(&pmi->channel, "response_to_init", &reply, wait);
    if (status == MODEX_OK)
        *answer =
            (struct version){number_in(&reply, "pmi_version", 0),
                             number_in(&reply, "pmi_subversion", 0), mdx_pmi_succeeded(&reply)};
    else
        mdx_error_append(", after we offered PMI %s", pmi2 ? "2.0" : "1.1");
    return status;
}

/* Any minor version will do, and a server that lacks PMI-2 gets PMI-1. */
static modex_status_t agree(struct mdx_pmi_uplink *pmi, bool pmi2, struct version *version,
                            struct mdx_wait *wait)
{
    modex_status_t status = offer(pmi, pmi2, version, wait);
    if (status == MODEX_OK && pmi2 && !version->accepted)
        status = offer(pmi, false, version, wait);
    if (status == MODEX_OK && (!version->accepted || version->major < 1 || version->major > 2))
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "the launcher refused PMI %s and offers %d.%d; we know 1.1 and 2.0",
                        pmi2 ? "2.0 and 1.1" : "1.1", version->major, version->minor);
    return status;
}

static modex_status_t start_pmi2(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    uplink->value_max = CLASSIC_LIMIT - 1;
    if (!pmi->joined) {
        struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, "fullinit");
        struct mdx_pmi_message reply;
        if (mdx_variable("PMI_JOBID"))
            mdx_pmi_add_prose(&request, "pmijobid", mdx_text(mdx_variable("PMI_JOBID")));
        mdx_pmi_add_number(&request, "pmirank",
                           pmi->channel.inherited ? uplink->rank : mdx_variable_number("PMI_ID"));
        mdx_pmi_add_text(&request, "threaded", "FALSE");
        modex_status_t status =
            mdx_pmi_call(&pmi->channel, &request, "fullinit-response", &reply, wait);
        if (status != MODEX_OK)
            return status;
        uplink->rank = number_in(&reply, "rank", uplink->rank);
        uplink->size = number_in(&reply, "size", uplink->size);
        uplink->appnum = number_in(&reply, "appnum", 0);
    }
    return learn_store(pmi, wait);
}

/* Servers keep one buffer for the whole line, so the line must fit what they say of values. */
static size_t pmi1_value_max(size_t advertised, const char *store)
{
    size_t line = mdx_max(advertised, CLASSIC_LIMIT);
    size_t room = line - PUT_LINE_FIXED - strlen(store) - MDX_LAUNCHER_KEY_ROOM;
    return mdx_min(mdx_min(advertised - 1, room), USEFUL_VALUE_MAX);
}

static modex_status_t start_pmi1(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    struct mdx_pmi_message reply;
    modex_status_t status = pmi->server == MDX_HYDRA ? ask_ahead(pmi, wait) : MODEX_OK;
    if (status == MODEX_OK)
        status = ask(pmi, "get_maxes", "maxes", &reply, wait);
    if (status != MODEX_OK)
        return status;
    int value_room = number_in(&reply, "vallen_max", 0);
    int key_room = number_in(&reply, "keylen_max", 0);
    if (value_room < 2 || key_room < 2)
        return mdx_fail(MODEX_LAUNCHER_FAILED, "the launcher's limits leave no room: \"%.200s\"",
                        mdx_escape(reply.fields).text);
    pmi->key_max = (size_t)key_room - 1;
    status = ask(pmi, "get_appnum", "appnum", &reply, wait);
    if (status != MODEX_OK)
        return status;
    uplink->appnum = number_in(&reply, "appnum", 0);
    status = learn_store(pmi, wait);
    uplink->value_max = pmi1_value_max((size_t)value_room, pmi->store);
    return status;
}

static void apply_quirks(struct mdx_uplink *uplink, struct version version)
{
    static const char *const names[] = {"an unknown launcher", "Slurm", "Hydra", "Intel's Hydra"};
    struct mdx_pmi_uplink *pmi = uplink->state;
    bool pmi2 = pmi->channel.pmi2;
    /* Intel's Hydra and Slurm's PMI-1 hang on a second request before the first is answered. */
    if (pmi2 ? pmi->server == MDX_SLURM : pmi->server == MDX_HYDRA)
        pmi->window = SAFE_WINDOW;
    uplink->needs_goodbye = pmi->server != MDX_SLURM;
    /* Only Hydra 5 answers 1.2 and sets PMI_HOSTNAME. */
    if (!pmi2 && pmi->server == MDX_HYDRA && version.minor == 2 && mdx_variable("PMI_HOSTNAME"))
        uplink->value_max = HYDRA5_VALUE_MAX;
    snprintf(uplink->launcher, sizeof uplink->launcher, "%s, PMI %d.%d on %s%s", names[pmi->server],
             version.major, version.minor, pmi->channel.inherited ? "PMI_FD" : "PMI_PORT",
             pmi->window > 1 ? ", pipelined" : "");
}

/* Launchers' own names for jobs repeat. The process that made our socket is alive, and so unique.
 */
static void name_job(struct mdx_uplink *uplink)
{
    const struct mdx_pmi_uplink *pmi = uplink->state;
    struct ucred daemon = {0};
    struct stat pid_namespace;
    getsockopt(pmi->channel.fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof daemon});
    if (!pmi->channel.inherited)
        snprintf(uplink->job_key, sizeof uplink->job_key, "%s %.200s", pmi->store,
                 mdx_variable("PMI_PORT"));
    else if (daemon.pid > 0 && stat("/proc/self/ns/pid", &pid_namespace) == 0)
        snprintf(uplink->job_key, sizeof uplink->job_key, "%s %d %ju", pmi->store, (int)daemon.pid,
                 (uintmax_t)pid_namespace.st_ino);
}

/* Decides whether to speak PMI-2, and whether the init has been sent for us already. */
static modex_status_t mind_loaded_mpi(struct mdx_pmi_uplink *pmi, bool *pmi2)
{
    if (pmi->sole_client)
        return MODEX_OK;
    if (mdx_variable("PMI_FD") && mdx_libpmi2_is_initialized()) {
        pmi->joined = *pmi2 = true;
        return MODEX_OK;
    }
    struct mdx_mpi mpi = mdx_find_mpi();
    if (mpi.family != MDX_MPICH_FAMILY)
        return MODEX_OK;
    *pmi2 = false;
    if (!mdx_variable("PMI_FD"))
        return mdx_fail(MODEX_UNSUPPORTED,
                        "this program's MPI and modex cannot share PMI_PORT; give modex the MPI's "
                        "allgather with modex_options_set_allgather, or use \"modex exec\"");
    if (pmi->server != MDX_SLURM)
        return MODEX_OK;
    if (!mpi.initialized)
        return mdx_fail(MODEX_UNSUPPORTED, "Slurm answers one PMI init per task, so MPI_Init would "
                                           "hang after modex_init; " MDX_MPI_ORDER_CURE);
    /* With a PMI library that is not libpmi2, Intel MPI has left the descriptor alone. */
    pmi->joined = !mdx_variable("I_MPI_PMI_LIBRARY");
    return MODEX_OK;
}

/* Slurm never answers a task's second init, so an MPI that is loaded later would hang. It finds a
 * socket at PMI_FD that refuses it instead, and closing the uplink then says why. */
static modex_status_t refuse_later_clients(struct mdx_uplink *uplink)
{
    static const char refusal[] = "cmd=response_to_init rc=-1 pmi_version=0 pmi_subversion=0\n";
    struct mdx_pmi_uplink *pmi = uplink->state;
    int pair[2] = {-1, -1};
    int moved = fcntl(pmi->channel.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    bool done = moved >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0 &&
                send(pair[0], refusal, strlen(refusal), MSG_NOSIGNAL) > 0 &&
                shutdown(pair[0], SHUT_WR) == 0 && dup2(pair[1], pmi->channel.fd) >= 0;
    modex_status_t status =
        done ? MODEX_OK : mdx_fail_system("take the launcher's connection over");
    pmi->decoy = pair[0];
    mdx_close(&pair[1]);
    if (done)
        pmi->channel.fd = moved;
    else
        mdx_close(&moved);
    uplink->has_replaced_pmi_fd = done;
    return status;
}

modex_status_t mdx_pmi_open(struct mdx_uplink *uplink, const struct mdx_uplink_request *request,
                            struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = malloc(sizeof *pmi);
    if (!pmi)
        return mdx_no_memory();
    *pmi = (struct mdx_pmi_uplink){.channel.fd = -1,
                                   .decoy = -1,
                                   .server = mdx_pmi_server(),
                                   .sole_client = request->sole_client,
                                   .key_max = MDX_LAUNCHER_KEY_ROOM,
                                   .window = 1};
    uplink->state = pmi;
    uplink->text_only = true;
    uplink->rank = mdx_variable_number("PMI_RANK");
    uplink->size = mdx_variable_number("PMI_SIZE");

    /* Intel's Hydra kills a job that so much as asks for PMI-2. */
    bool pmi2 = uplink->ops == &mdx_uplink_pmi2 && pmi->server != MDX_INTEL_HYDRA;
    modex_status_t status = mind_loaded_mpi(pmi, &pmi2);
    if (status == MODEX_OK)
        status = mdx_pmi_connect(&pmi->channel, wait);
    if (status == MODEX_OK && !pmi->channel.inherited && !pmi2)
        status = introduce(uplink, wait);
    struct version version = {pmi2 ? 2 : 1, pmi2 ? 0 : 1, true};
    if (status == MODEX_OK && !pmi->joined)
        status = agree(pmi, pmi2, &version, wait);
    if (status != MODEX_OK)
        return status;
    pmi->channel.pmi2 = version.major == 2;
    uplink->ops = pmi->channel.pmi2 ? &mdx_uplink_pmi2 : &mdx_uplink_pmi1;
    status = pmi->channel.pmi2 ? start_pmi2(uplink, wait) : start_pmi1(uplink, wait);
    apply_quirks(uplink, version);
    name_job(uplink);
    if (status == MODEX_OK && pmi->server == MDX_SLURM && pmi->channel.inherited &&
        !pmi->sole_client && !pmi->joined && !mdx_find_mpi().initialized)
        status = refuse_later_clients(uplink);
    return status;
}
