/* Every rank examines its own command line, since they may differ. */
#include "cli/doctor/findings.h"

#include "bootstrap/backends.h"
#include "cli/slurm/plugin.h"
#include "client/handle.h"
#include "door/fabric.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* What ranks compare. It is all zero for one that has no program. */
struct likeness {
    uint64_t user_namespace, shared_memory;
    char mpi[32];
};

/* In a job that modex serves. */
static bool has_its_door(const struct mdx_linked_program *linkage)
{
    return mdx_variable(linkage->speaks_pmi ? "PMI_FD" : "PMIX_RANK");
}

/* The plug-in leaves modex alone, but marks its task all the same. */
static bool is_task_of_plug_in(void)
{
    return getenv(MDX_SLURM_CHANGED) && mdx_variable_number("SLURM_TASK_PID") == getpid() &&
           !mdx_variable("MODEX_BACKEND");
}

static const char *judge(struct mdx_findings *findings)
{
    const struct mdx_linked_program *linkage = &findings->program;
    if (!linkage->mpi)
        return linkage->links_modex ? "it links libmodex, and needs no modex exec"
                                    : "it links no known MPI; if it loads one later, as scripts "
                                      "do, modex exec serves any";
    if (!findings->job)
        return "it cannot run here until the launcher can be reached";
    if (findings->is_served)
        return has_its_door(linkage) ? "modex serves it here already"
                                     : "modex runs this job, but the door that it needs is closed";
    findings->has_plug_in = !findings->line.exec.program && is_task_of_plug_in();
    if (findings->has_plug_in)
        return "Slurm's plug-in serves it here, so it needs no modex exec";
    if (!findings->has_launcher)
        return linkage->speaks_pmi
                   ? "it needs modex exec under a PMIx launcher; run modex doctor under yours"
                   : "it needs modex exec under a PMI launcher; run modex doctor under yours";
    bool is_pmix = findings->job->context->client.bootstrap.ops == &mdx_bootstrap_pmix;
    bool exception = linkage->exception && strcmp(linkage->exception, findings->launcher) == 0;
    findings->needs_exec = !findings->uplink->ops || (linkage->speaks_pmi == is_pmix) != exception;
    if (!findings->needs_exec)
        return "it needs no modex exec here";
    return findings->line.exec.program ? "it needs modex exec here, and has it"
                                       : "it needs modex exec here";
}

static uint64_t inode_of(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 ? file.st_ino ^ (uint64_t)file.st_dev << 32 : 0;
}

static bool is_open_socket(const struct mdx_probe_shell *probe, const char *number)
{
    char entry[32];
    struct stat file;
    snprintf(entry, sizeof entry, "fd/%.20s", number);
    return stat(mdx_probe_shell_entry(probe, entry).text, &file) == 0 && S_ISSOCK(file.st_mode);
}

/* A line of the map is "INSIDE OUTSIDE COUNT". */
static bool is_another_user_inside(const struct mdx_probe_shell *probe)
{
    char line[128];
    bool is_another = false;
    bool is_apart =
        inode_of(mdx_probe_shell_entry(probe, "ns/user").text) != inode_of("/proc/self/ns/user");
    FILE *map = is_apart ? fopen(mdx_probe_shell_entry(probe, "uid_map").text, "re") : NULL;
    while (map && fgets(line, sizeof line, map)) {
        char *rest;
        unsigned long inside = strtoul(line, &rest, 10);
        is_another |= strtoul(rest, NULL, 10) == geteuid() && inside != geteuid();
    }
    if (map)
        fclose(map);
    return is_another;
}

static const char *cure_for_variables(const char *wrapper)
{
    return strcmp(wrapper, "env") == 0 ? "drop env's -i or -u, or put modex exec after it"
           : strcmp(wrapper, "ch-run") == 0
               ? "narrow --unset-env, so that it spares PMI_*, PMIX_*, OMPI_* and MODEX_*"
               : "drop --cleanenv, --containall and --compat, so that the variables get in";
}

/* `behind_exec`: the shell in the place of modex exec has set every variable. */
static void examine_way_in(struct mdx_findings *findings, const struct mdx_probe_shell *probe,
                           const char *wrapper, bool behind_exec)
{
    const struct mdx_linked_program *linkage = &probe->linkage;
    bool pmi = !linkage->mpi || linkage->speaks_pmi;
    bool pmix = !linkage->mpi || !linkage->speaks_pmi;
    bool native = !linkage->mpi || linkage->links_modex;
    const struct {
        const char *name;
        bool used, of_exec;
    } ways[] = {{"PMI_FD", pmi, true},           {"PMI_PORT", pmi, false},
                {"PMIX_RANK", pmix, true},       {"MODEX_HUB", native, true},
                {"SLURM_PROCID", native, false}, {"MODEX_RENDEZVOUS", native, false}};
    /* modex exec gets its variables past Apptainer's --cleanenv. */
    bool are_copied =
        behind_exec && (strcmp(wrapper, "apptainer") == 0 || strcmp(wrapper, "singularity") == 0);
    for (size_t i = 0; i < MDX_COUNT(ways) && !are_copied; i++)
        if (ways[i].used && (behind_exec ? ways[i].of_exec : mdx_variable(ways[i].name) != NULL) &&
            !mdx_probe_shell_variable(probe, ways[i].name)) {
            mdx_problem_add(&findings->problems, cure_for_variables(wrapper),
                            "%s drops %s, so each rank would fail or run as a job of its own",
                            wrapper, ways[i].name);
            return;
        }
    const char *fd = mdx_probe_shell_variable(probe, "PMI_FD");
    if (pmi && fd && !is_open_socket(probe, fd))
        mdx_problem_add(&findings->problems, "let it pass that descriptor on",
                        "%s closes the descriptor in PMI_FD", wrapper);
    if (linkage->mpi && pmix && is_another_user_inside(probe))
        mdx_problem_add(&findings->problems, "keep the user's id: drop --fakeroot, --uid or -r",
                        "%s gives the program another user id, which PMIx refuses", wrapper);
    bool dials =
        (behind_exec || findings->is_served) ? pmix || native : mdx_variable("PMIX_RANK") && !fd;
    if (dials &&
        inode_of(mdx_probe_shell_entry(probe, "ns/net").text) != inode_of("/proc/self/ns/net"))
        mdx_problem_add(&findings->problems, "let it use the host's network: drop --net",
                        "%s gives the program a network of its own, where it finds no server",
                        wrapper);
}

/* The doors of the job that we are in, or of the modex exec on the command line. */
static void examine_offer(struct mdx_findings *findings)
{
    const struct mdx_linked_program *linkage = &findings->program;
    const struct mdx_door_choice *doors = &findings->line.doors;
    if (findings->needs_exec && !findings->line.exec.program)
        mdx_problem_add(&findings->problems,
                        "put \"modex exec\" between the launcher and the program",
                        "%s cannot use this launcher (%s), so its ranks would fail or run alone",
                        linkage->mpi, findings->launcher);
    if (!linkage->mpi || !(findings->is_served || findings->line.exec.program))
        return;
    bool offered = findings->is_served   ? has_its_door(linkage)
                   : linkage->speaks_pmi ? doors->pmi1
                                         : doors->pmix;
    if (!offered)
        mdx_problem_add(&findings->problems,
                        "let --doors include that door, unless another problem here is the cause",
                        "%s needs the %s door, and this job has none", linkage->mpi,
                        linkage->speaks_pmi ? "pmi1" : "pmix");
    else if (findings->is_served && linkage->speaks_pmi && !mdx_uplink_pmi1.detect(true))
        mdx_problem_add(&findings->problems, mdx_cure_for(MODEX_NO_LAUNCHER, mdx_error()), "%s",
                        mdx_error());
}

/* What modex run and modex exec would set for the program. */
static void examine_fabric(struct mdx_findings *findings, const struct mdx_probe_shell *probe)
{
    struct mdx_linkage linkage;
    char folder[PATH_MAX];
    if (findings->line.is_wrapped || modex_host_count(findings->job) > 1 ||
        !getcwd(folder, sizeof folder))
        return;
    mdx_linkage_find(&linkage, mdx_text(findings->line.last.program), "", folder);
    mdx_define_for_absent_fabric(&findings->fabric, &linkage, mdx_buffer_span(&probe->environment),
                                 NULL);
}

static bool start(struct mdx_findings *findings, struct mdx_probe_shell *probe,
                  struct mdx_stage stage, bool behind_exec)
{
    modex_status_t status =
        mdx_probe_shell_start(probe, &findings->line, stage, findings->timeout_ms);
    if (status != MODEX_OK) {
        mdx_problem_add(
            &findings->problems,
            status == MODEX_NOT_FOUND
                ? "give a path that exists on every host, such as one in a shared folder"
                : "correct what the message names; an image needs /bin/sh to be examined",
            "%s", mdx_error());
        return false;
    }
    if (*probe->linkage.missing)
        mdx_problem_add(&findings->problems,
                        "install it there, load its module, or add its folder to LD_LIBRARY_PATH",
                        "the program needs %s, which is not found", probe->linkage.missing);
    if (stage.wrapper_name)
        examine_way_in(findings, probe, stage.wrapper_name, behind_exec);
    return true;
}

static bool ucx_may_use(const struct mdx_probe_shell *probe, const char *transport,
                        const char *alias)
{
    const char *list = mdx_probe_shell_variable(probe, "UCX_TLS");
    struct mdx_span rest = mdx_text(list ? list : "all");
    bool excludes = mdx_skip(&rest, "^");
    bool named = false;
    while (rest.size > 0) {
        struct mdx_span name = mdx_read_token(&rest, ',');
        named |= mdx_is(name, transport) || mdx_is(name, alias) || mdx_is(name, "sm") ||
                 mdx_is(name, "shm") || mdx_is(name, "all");
    }
    return probe->linkage.links_ucx && named != excludes;
}

/* Neither /proc/PID/fd nor process_vm_readv reaches into another user namespace. */
static void examine_separate_namespaces(struct mdx_findings *findings,
                                        const struct mdx_probe_shell *probe)
{
    static const char apart[] = "the ranks of a host are in user namespaces of their own";
    const char *link = mdx_probe_shell_variable(probe, "UCX_POSIX_USE_PROC_LINK");
    const char *copy = mdx_probe_shell_variable(probe, "OMPI_MCA_btl_vader_single_copy_mechanism");
    if ((ucx_may_use(probe, "posix", "mm") && !(link && strchr("nN0", *link))) ||
        ucx_may_use(probe, "cma", "cma"))
        mdx_problem_add(&findings->problems,
                        "set UCX_POSIX_USE_PROC_LINK=n and UCX_TLS=^cma, or give ch-run --join",
                        "%s, where UCX cannot open each other's memory", apart);
    if (strcmp(probe->linkage.mpi, MDX_OPEN_MPI_4_NAME) == 0 &&
        !(copy && strcmp(copy, "none") == 0))
        mdx_problem_add(&findings->problems,
                        "set OMPI_MCA_btl_vader_single_copy_mechanism=none, or give ch-run --join",
                        "%s, where Open MPI 4 can hang on a large message", apart);
}

static void compare(struct mdx_findings *findings, const struct mdx_probe_shell *probe,
                    const modex_cards_t *cards)
{
    const modex_t *job = findings->job;
    const struct likeness *mine = modex_card(cards, modex_rank(job)).data;
    modex_bytes_t first = modex_card(cards, 0);
    modex_bytes_t leaders = modex_card(cards, modex_local_ranks(job)[0]);
    if (!*mine->mpi || first.size != sizeof *mine || leaders.size != sizeof *mine)
        return;
    const struct likeness *rank_0 = first.data;
    const struct likeness *leader = leaders.data;
    if (*rank_0->mpi && strncmp(rank_0->mpi, mine->mpi, sizeof mine->mpi) != 0)
        mdx_problem_add(&findings->problems, "load the same MPI module on every host",
                        "the program loads %s, but rank 0's loads %.31s", mine->mpi, rank_0->mpi);
    if (*leader->mpi && leader->shared_memory != mine->shared_memory)
        mdx_problem_add(&findings->problems,
                        "let the containers share the host's: drop --contain, or bind /dev/shm",
                        "the ranks of a host each have a /dev/shm of their own");
    if (*leader->mpi && leader->user_namespace != mine->user_namespace)
        examine_separate_namespaces(findings, probe);
}

/* Each probe shell lives until all have started, since one container may join another. */
modex_status_t mdx_examine_program(struct mdx_findings *findings)
{
    const struct mdx_command_line *line = &findings->line;
    struct mdx_probe_shell probe = {.shell.socket = -1};
    struct likeness likeness = {0};
    modex_cards_t *cards = NULL;
    bool in_job = findings->exchanged;
    if (line->exec.program)
        start(findings, &probe, line->exec, false);
    modex_status_t status = in_job ? modex_fence(findings->job) : MODEX_OK;
    mdx_probe_shell_end(&probe);
    if (line->last.program && start(findings, &probe, line->last, line->exec.program)) {
        struct mdx_phrase shared_memory = mdx_probe_shell_entry(&probe, "root/dev/shm");
        findings->program = probe.linkage;
        findings->verdict = judge(findings);
        examine_offer(findings);
        examine_fabric(findings, &probe);
        if (probe.linkage.mpi || !probe.linkage.links_modex)
            mdx_examine_shared_memory(findings, shared_memory.text);
        likeness.user_namespace = inode_of(mdx_probe_shell_entry(&probe, "ns/user").text);
        likeness.shared_memory = inode_of(shared_memory.text);
        snprintf(likeness.mpi, sizeof likeness.mpi, "%s",
                 probe.linkage.mpi ? probe.linkage.mpi : "");
    }
    if (status == MODEX_OK && in_job)
        status = modex_allgather(findings->job, &likeness, sizeof likeness, &cards);
    if (cards)
        compare(findings, &probe, cards);
    modex_cards_free(cards);
    mdx_probe_shell_end(&probe);
    return status;
}
