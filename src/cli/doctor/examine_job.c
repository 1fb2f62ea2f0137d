#include "cli/doctor/findings.h"

#include "bootstrap/backends.h"
#include "cli/made_up.h"
#include "client/handle.h"
#include "launcher/ancestry.h"
#include "launcher/detection.h"
#if MDX_HAVE_PMIX
#include "launcher/libpmix.h"
#endif

#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* One status has several causes, which only the message tells apart. The first that fits counts. */
static const struct {
    const char *words, *cure;
} cures[] = {
    {"is not an open socket", "let the wrapper or container pass that descriptor on"},
    {"cannot load libpmix",
     "install libpmix, or name the launcher's libpmix.so.2 in MODEX_LIBPMIX"},
    {"try another in MODEX_LIBPMIX", "name the launcher's libpmix.so.2 in MODEX_LIBPMIX, and let a "
                                     "container use the host's network"},
    {"asks for", "unset MODEX_BACKEND, or start the job with the launcher that it names"},
    {"MODEX_TRANSPORT is tcp", "let the hosts reach each other by TCP (MODEX_INTERFACE and "
                               "MODEX_PORTS choose where), or unset MODEX_TRANSPORT"},
    {"reach each other by TCP",
     "let the hosts reach each other by TCP (MODEX_INTERFACE and "
     "MODEX_PORTS choose where): no firewall and no NAT may be between them"},
    {"another process is rank", "start modex doctor with the launcher, not from a rank"},
    {"another job",
     "give each job a port of its own in MODEX_RENDEZVOUS, and all its tasks one MODEX_SECRET"},
    {"no entry in the user database", "set HOME to a folder that exists"},
    {"the port is taken", "name a free port in MODEX_RENDEZVOUS"},
    {"no hub listens", "let the container use the host's network"},
    {"MODEX_ROUND_MAX", "raise MODEX_ROUND_MAX"},
    {"ulimit", "raise the limit that the message names (ulimit -a shows them)"},
};

const char *mdx_cure_for(modex_status_t status, const char *error)
{
    if (strstr(error, "needs the same MODEX_SECRET"))
        return "set MODEX_SECRET before the tasks start";
    for (size_t i = 0; status != MODEX_INVALID && i < MDX_COUNT(cures); i++)
        if (strstr(error, cures[i].words))
            return cures[i].cure;
    switch (status) {
    case MODEX_INVALID:
        return "correct or unset that variable";
    case MODEX_NO_LAUNCHER:
        return "let wrappers and containers pass on the launcher's variables and PMI_FD, or give "
               "the tasks a place to meet in MODEX_RENDEZVOUS";
    case MODEX_TIMED_OUT:
    case MODEX_PEER_LOST:
        return "check that every task starts modex doctor and that the hosts reach each other; "
               "\"LAUNCHER modex exec --timeout 30 modex doctor\" names missing ranks";
    case MODEX_CORRUPT:
    case MODEX_LAUNCHER_FAILED:
        return "run \"modex conform -- LAUNCHER\" to see what the launcher breaks, or choose "
               "another protocol with MODEX_BACKEND";
    case MODEX_MISMATCH:
    case MODEX_UNSUPPORTED:
    case MODEX_DENIED:
        return "start every task in the same way, as one user and with one version of modex";
    case MODEX_NO_MEMORY:
        return "give the tasks more memory, or start fewer on each host";
    default:
        return "look the message up in troubleshooting.md; MODEX_LOG=1 shows the steps before it";
    }
}

static void detect_backends(struct mdx_findings *findings)
{
    for (; mdx_backends[findings->backend_count]; findings->backend_count++) {
        size_t i = findings->backend_count;
        findings->backends[i].name = mdx_backends[i]->name;
        if (!mdx_backends[i]->detect(false))
            snprintf(findings->backends[i].refusal, MDX_ERROR_MAX, "%s", mdx_error());
    }
}

static void load_libpmix(struct mdx_findings *findings)
{
#if MDX_HAVE_PMIX
    struct mdx_libpmix library;
    if (mdx_libpmix_load(&library) == MODEX_OK) {
        findings->libpmix_path = library.path;
        findings->libpmix_version = library.Get_version();
        return;
    }
#else
    mdx_uplink_pmix.detect(true);
#endif
    snprintf(findings->libpmix_error, MDX_ERROR_MAX, "%s", mdx_error());
}

static modex_status_t join(struct mdx_findings *findings)
{
    const struct modex_options options = {
        .has_timeout = true, .timeout_ms = findings->timeout_ms, .request.sole_client = true};
    int64_t start = mdx_now_ns();
    modex_status_t status = modex_init_with(&findings->job, &options);
    findings->init_ms = (double)(mdx_now_ns() - start) / 1e6;
    if (status != MODEX_OK)
        return status;
    const struct mdx_client *client = &findings->job->context->client;
    findings->uplink = &client->bootstrap.uplink;
    findings->launcher =
        client->bootstrap.launcher ? client->bootstrap.launcher : "modex run or modex exec";
    findings->transport_reason = client->reason;
    findings->has_launcher = client->bootstrap.ops != &mdx_backend_none;
    findings->is_served = client->bootstrap.ops == &mdx_backend_native;
    return MODEX_OK;
}

/* Its name, if it is one that starts ranks and nothing else. */
static const char *name_of_starter(const struct mdx_ancestor *ancestor)
{
    static const char *const daemons[] = {"hydra_pmi_proxy", "orted",   "prted",
                                          "mpirun",          "prterun", "orterun"};
    char command[PATH_MAX] = "";
    snprintf(command, sizeof command, "/proc/%d/cmdline", (int)ancestor->pid);
    FILE *file = fopen(command, "re");
    memset(command, 0, sizeof command);
    size_t size = file ? fread(command, 1, sizeof command - 2, file) : 0;
    if (file)
        fclose(file);
    const char *name = size ? basename(command) : "";
    const char *word = command + strlen(command) + 1;
    for (size_t i = 0; i < MDX_COUNT(daemons); i++)
        if (strncmp(name, daemons[i], strlen(daemons[i])) == 0)
            return daemons[i];
    if (strcmp(name, "modex") == 0 && (strcmp(word, "exec") == 0 || strcmp(word, "run") == 0))
        return *word == 'e' ? "modex exec" : "modex run";
    /* A batch script has this parent too, but has Slurm's variables as well. */
    return strncmp(command, "slurmstepd", strlen("slurmstepd")) == 0 &&
                   !mdx_variable("SLURM_JOB_ID")
               ? "Slurm"
               : NULL;
}

/* A container that hides our ancestors still passes on the socket that was PMI_FD. */
static void find_lost_launcher(struct mdx_findings *findings)
{
    struct mdx_ancestor ancestor = {0};
    struct stat file;
    const char *starter = NULL;
    do {
        mdx_ancestor_next(&ancestor); /* whose environment may be closed to us */
        starter = name_of_starter(&ancestor);
    } while (!starter && ancestor.pid > 1);
    mdx_ancestor_free(&ancestor);
    if (!starter && mdx_variable("SINGULARITY_CONTAINER") && fstat(STDERR_FILENO + 1, &file) == 0 &&
        S_ISSOCK(file.st_mode))
        starter = "a launcher";
    if (starter)
        mdx_problem_add(&findings->problems,
                        "let wrappers and containers pass the variables on: drop --cleanenv, "
                        "--containall or env -i",
                        "%s started this process, but its variables are gone, so each rank would "
                        "run as a job of its own",
                        starter);
}

void mdx_examine_job(struct mdx_findings *findings)
{
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    findings->descriptor_limit = descriptors.rlim_max;
    detect_backends(findings);
    load_libpmix(findings);
    modex_status_t status = mdx_settings_read(&findings->settings);
    findings->has_settings = status == MODEX_OK;
    if (status == MODEX_OK)
        status = join(findings);
    if (status == MODEX_OK)
        status = mdx_examine_network(findings);
    if (status == MODEX_OK)
        status = mdx_time_exchange(findings->job, (struct mdx_made_up){MDX_DOCTOR_CARD, true},
                                   &findings->exchange_ms);
    findings->exchanged = status == MODEX_OK;
    if (status != MODEX_OK)
        mdx_problem_add(&findings->problems, mdx_cure_for(status, mdx_error()), "%s", mdx_error());
    else if (!findings->has_launcher && !mdx_variable("MODEX_BACKEND") &&
             !mdx_find_task().size_variable)
        find_lost_launcher(findings);
}
