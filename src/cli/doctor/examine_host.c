/* What one rank of each host examines for all of them. */
#include "cli/doctor/findings.h"

#include <pwd.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Open MPI's and UCX's segments have this size. */
enum { SHARED_MIB_PER_RANK = 4, EXEC_FILES_PER_RANK = 3, EXEC_SPARE_FILES = 64 };

const char *const mdx_door_names[MDX_TRIED_COUNT] = {"native", "pmi1", "pmi2", "pmix"};

/* Without the host's name, which stands before the first colon of a door's error. */
static struct mdx_span cause_in(struct mdx_span output)
{
    struct mdx_span line = mdx_last_line(output, "modex: ");
    if (mdx_skip(&line, "the PMIx door cannot open on ")) {
        mdx_read_token(&line, ':');
        mdx_skip(&line, " ");
    }
    return line;
}

/* A job of two ranks exchanges through that door alone, where modex exec would run. */
static void try_door(struct mdx_findings *findings, size_t door, const char *self)
{
    const struct mdx_command_line *line = &findings->line;
    bool inside = line->exec.wrapper_count > 0 && !line->joins_containers;
    const char *modex = inside ? line->exec.program : self;
    const char *name = mdx_door_names[door];
    char backend[32];
    snprintf(backend, sizeof backend, "MODEX_BACKEND=%s", name);
    const char *job[] = {modex,   "run", "-n",    "2",       "--doors", name,        "-x",
                         backend, modex, "bench", "--sizes", "8",       "--repeats", "1"};
    struct mdx_buffer words = {0};
    struct mdx_subprocess trial;
    mdx_words_add(&words, (void *)line->wrappers.data, inside ? line->exec.wrapper_count : 0);
    mdx_words_add(&words, job, MDX_COUNT(job));
    modex_status_t status = mdx_subprocess_run(&trial, &words, SIZE_MAX, findings->timeout_ms);
    struct mdx_span cause =
        status == MODEX_OK ? cause_in(mdx_buffer_span(&trial.output)) : mdx_text(mdx_error());
    if (!mdx_subprocess_end(&trial) || status != MODEX_OK)
        snprintf(findings->door_errors[door], MDX_ERROR_MAX, "%.*s", MDX_SPAN_ARGS(cause));
    /* libpmix crashes there without a word. */
    if (door == MDX_TRIED_PMIX && *findings->door_errors[door] && findings->libpmix_path &&
        !mdx_variable("HOME") && !getpwuid(geteuid()))
        snprintf(findings->door_errors[door], MDX_ERROR_MAX,
                 "the PMIx server needs a home, but HOME is not set and user %u has no entry in "
                 "the user database",
                 (unsigned)geteuid());
    mdx_buffer_free(&trial.output);
}

static const char *cure_for_door(const char *error)
{
    if (strstr(error, "no network interface"))
        return "bring the loopback interface up (ip link set lo up), or let the container use the "
               "host's network";
    if (strstr(error, "takes a folder"))
        return "make /dev/shm writable, or set TMPDIR to a folder that is";
    if (strstr(error, "built without"))
        return "build modex again where PMIx's headers are installed";
    return strstr(error, "libpmix") ? "set MODEX_LIBPMIX to the libpmix.so.2 that came with the MPI"
                                    : mdx_cure_for(MODEX_SYSTEM, error);
}

/* Where the program is not known, a host with no libpmix at all has chosen to do without. */
static bool needs_door(const struct mdx_findings *findings, size_t door)
{
    const struct mdx_linked_program *linkage = &findings->program;
    bool is_pmix = door == MDX_TRIED_PMIX;
    if (findings->is_served && (!is_pmix || mdx_variable("PMIX_RANK")))
        return false; /* the job's own is open, and may be outside this container */
    if (!linkage->mpi && !linkage->links_modex)
        return !is_pmix || findings->libpmix_path;
    if (!findings->is_served && !findings->line.exec.program && !findings->needs_exec &&
        !findings->has_plug_in && findings->has_launcher)
        return false;
    return door == MDX_TRIED_NATIVE ? linkage->links_modex
                                    : linkage->mpi && linkage->speaks_pmi != is_pmix;
}

static void examine_doors(struct mdx_findings *findings)
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        snprintf(self, sizeof self, "modex");
    const struct mdx_door_choice *choice = &findings->line.doors;
    const bool chosen[] = {choice->native, choice->pmi1, choice->pmi2, choice->pmix};
    for (size_t door = 0; door < MDX_TRIED_COUNT; door++) {
        try_door(findings, door, self);
        const char *error = findings->door_errors[door];
        if (*error && (needs_door(findings, door) || (choice->demanded && chosen[door])))
            mdx_problem_add(&findings->problems, cure_for_door(error),
                            "the %s door cannot open: %s", mdx_door_names[door], error);
    }
    findings->tried_doors = true;
}

void mdx_examine_shared_memory(struct mdx_findings *findings, const char *folder)
{
    int ranks = findings->job ? modex_local_size(findings->job) : 1;
    struct statvfs space;
    if (access(folder, W_OK) != 0 || statvfs(folder, &space) != 0)
        mdx_problem_add(&findings->problems, "mount a tmpfs there that every user may write",
                        "/dev/shm cannot be written, and MPIs keep their shared memory there");
    else if (space.f_blocks > 0 &&
             space.f_bavail * space.f_frsize >> 20 < (uint64_t)ranks * SHARED_MIB_PER_RANK)
        mdx_problem_add(&findings->problems,
                        "remove what earlier jobs have left there, or make it larger",
                        "/dev/shm has less than %d MiB free for each rank, which MPIs need",
                        SHARED_MIB_PER_RANK);
}

void mdx_examine_host(struct mdx_findings *findings)
{
    int ranks = findings->job ? modex_local_size(findings->job) : 1;
    uint64_t files = EXEC_SPARE_FILES + EXEC_FILES_PER_RANK * (uint64_t)ranks;
    if (findings->has_settings) /* else each would only repeat their error */
        examine_doors(findings);
    if (!findings->line.last.program)
        mdx_examine_shared_memory(findings, "/dev/shm");
    if ((findings->line.exec.program || findings->needs_exec || findings->has_plug_in) &&
        findings->descriptor_limit < files)
        mdx_problem_add(&findings->problems, "raise the hard limit (ulimit -Hn)",
                        "modex exec needs %ju open files for the ranks of a host, and may have %ju",
                        (uintmax_t)files, (uintmax_t)findings->descriptor_limit);
}
