#include "cli/doctor/probe_shell.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/sealed.h"
#include "door/linkage.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Prints the path of the program $1, and its libraries, each after a NUL; then a last NUL. An image
 * may lack ldd, but not the loader, $2. */
static const char script[] =
    "set -f; IFS=:; found=\n"
    "runs() { [ -f \"$1\" ] && [ -x \"$1\" ] && found=$1; }\n"
    "case $1 in */*) runs \"$1\";; *) for d in $PATH; do runs \"${d:-.}/$1\" && break; done;; "
    "esac\n"
    "printf '\\0%s\\0' \"$found\"\n"
    "if command -v ldd >/dev/null; then ldd -- \"$found\"; else \"$2\" --list \"$found\"; fi\n"
    "printf '\\0'; read -r end";
enum { SCRIPT_NULS = 3, ENVIRONMENT_MAX = 1 << 22 };

struct mdx_phrase mdx_probe_shell_entry(const struct mdx_probe_shell *probe, const char *entry)
{
    struct mdx_phrase path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", (int)probe->shell.writer, entry);
    return path;
}

/* Opens a path as the shell would. */
static int open_there(const struct mdx_probe_shell *probe, const char *path, int flags)
{
    int from =
        open(mdx_probe_shell_entry(probe, *path == '/' ? "root" : "cwd").text, O_PATH | O_CLOEXEC);
    int fd = openat(from, path + strspn(path, "/"), flags | O_CLOEXEC);
    mdx_close(&from);
    return fd;
}

/* Empty if it cannot be read. */
static struct mdx_mapping map_there(const struct mdx_probe_shell *probe, const char *path)
{
    struct stat file;
    int fd = open_there(probe, path, O_RDONLY);
    void *bytes = fstat(fd, &file) == 0
                      ? mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                      : MAP_FAILED;
    mdx_close(&fd);
    return bytes == MAP_FAILED ? (struct mdx_mapping){0}
                               : (struct mdx_mapping){bytes, .size = (size_t)file.st_size};
}

static bool holds(struct mdx_span bytes, const char *text)
{
    return bytes.size > 0 && memmem(bytes.data, bytes.size, text, strlen(text));
}

/* By the text of MPI_Get_library_version, since MPIs share sonames. Offspring before MPICH. */
static void identify(struct mdx_probe_shell *probe, const char *path)
{
    static const struct {
        const char *mark, *second_mark, *name;
        bool speaks_pmi;
        const char *exception;
    } known[] = {
        {"Open MPI v%d", "libopen-rte", MDX_OPEN_MPI_4_NAME, false, "PRRTE, PMIx"},
        {"Open MPI v%d", "", "Open MPI", false, "Open MPI's mpirun, PMIx"},
        {"Intel(R) MPI Library %s", "", "Intel MPI", true, "Slurm, PMIx"},
        {"MVAPICH Version", "PMI_FD", "MVAPICH", true, NULL},
        {"MVAPICH2 Version", "PMI_FD", "MVAPICH2", true, NULL},
        {"MPICH Version", "PMI_FD", "MPICH", true, NULL},
        {"MPICH Version", "PMIx_Init", "MPICH", false, NULL},
    };
    struct mdx_linked_program *linkage = &probe->linkage;
    struct mdx_mapping mapping = map_there(probe, path);
    struct mdx_span file = mdx_mapping_span(&mapping);
    /* modex itself holds every mark. */
    bool is_mpi = holds(file, "PMPI_Get_library_version") && !holds(file, "modex doctor");
    for (size_t i = 0; is_mpi && !linkage->mpi && i < MDX_COUNT(known); i++)
        if (holds(file, known[i].mark) && holds(file, known[i].second_mark)) {
            linkage->mpi = known[i].name;
            linkage->speaks_pmi = known[i].speaks_pmi;
            linkage->exception = known[i].exception;
            snprintf(linkage->library, sizeof linkage->library, "%s", path);
        }
    mdx_unmap(&mapping);
}

static void set_missing(struct mdx_linked_program *linkage, struct mdx_span what)
{
    if (!*linkage->missing)
        snprintf(linkage->missing, sizeof linkage->missing, "%.*s", MDX_SPAN_ARGS(what));
}

/* What follows `mark`, up to `end`. */
static void set_missing_after(struct mdx_linked_program *linkage, struct mdx_span line,
                              const char *mark, char end)
{
    while (line.size > 0 && !mdx_skip(&line, mark))
        mdx_advance(&line, 1);
    if (line.size > 0)
        set_missing(linkage, mdx_read_token(&line, end));
}

/* "\tNAME => PATH (0xADDRESS)", "\tNAME => not found", or a complaint of the loader's. */
static void read_library(struct mdx_probe_shell *probe, struct mdx_span line)
{
    struct mdx_linked_program *linkage = &probe->linkage;
    if (!mdx_skip(&line, "\t")) {
        set_missing_after(linkage, line, "error while loading shared libraries: ", ':');
        set_missing_after(linkage, line, ": version `", '\'');
        return;
    }
    struct mdx_span name = mdx_read_token(&line, ' ');
    if (!mdx_skip(&line, "=> "))
        return;
    const uint8_t *address = memrchr(line.data, '(', line.size);
    char path[PATH_MAX];
    if (!address || address == line.data) {
        set_missing(linkage, name);
        return;
    }
    snprintf(path, sizeof path, "%.*s", (int)(address - 1 - line.data), (const char *)line.data);
    if (mdx_skip(&name, "libmodex.so"))
        linkage->links_modex = true;
    else if (mdx_skip(&name, "libucp.so"))
        linkage->links_ucx = true;
    else if (mdx_skip(&name, "libmpi"))
        identify(probe, path);
}

/* A link is not followed, since in a container it would lead to our own files. */
static void find_interpreter(struct mdx_probe_shell *probe)
{
    int fd = open_there(probe, probe->linkage.program, O_RDONLY);
    struct mdx_phrase interpreter = mdx_script_interpreter(fd);
    mdx_close(&fd);
    fd = *interpreter.text ? open_there(probe, interpreter.text, O_PATH | O_NOFOLLOW) : -1;
    if (*interpreter.text && fd < 0)
        set_missing(&probe->linkage, mdx_text(interpreter.text));
    mdx_close(&fd);
}

static modex_status_t read_environment(struct mdx_probe_shell *probe)
{
    FILE *file = fopen(mdx_probe_shell_entry(probe, "environ").text, "re");
    if (!file)
        return mdx_fail_system("look at the place where the program would run");
    uint8_t *room = mdx_buffer_reserve(&probe->environment, ENVIRONMENT_MAX);
    probe->environment.size = room ? fread(room, 1, ENVIRONMENT_MAX, file) : 0;
    fclose(file);
    return mdx_buffer_status(&probe->environment);
}

static const char *own_loader(void)
{
    Dl_info loader;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number
    return dladdr((const void *)getauxval(AT_BASE), &loader) ? loader.dli_fname : "true";
}

modex_status_t mdx_probe_shell_start(struct mdx_probe_shell *probe,
                                     const struct mdx_command_line *line, struct mdx_stage stage,
                                     uint32_t timeout_ms)
{
    struct mdx_buffer words = {.failed = line->wrappers.failed};
    const char *shell[] = {"/bin/sh", "-c", script, "sh", stage.program, own_loader()};
    *probe = (struct mdx_probe_shell){0};
    mdx_words_add(&words, (void *)line->wrappers.data, words.failed ? 0 : stage.wrapper_count);
    mdx_words_add(&words, shell, MDX_COUNT(shell));
    modex_status_t status = mdx_subprocess_run(&probe->shell, &words, SCRIPT_NULS, timeout_ms);
    if (status != MODEX_OK)
        return status;
    struct mdx_span rest = mdx_buffer_span(&probe->shell.output);
    struct mdx_span noise = mdx_read_token(&rest, '\0');
    struct mdx_span path = mdx_read_token(&rest, '\0');
    struct mdx_span libraries;
    if (!mdx_read_until(&rest, '\0', &libraries))
        return mdx_fail(MODEX_SYSTEM, "%s does not start a shell: %.*s",
                        stage.wrapper_name ? stage.wrapper_name : "this host",
                        MDX_SPAN_ARGS(mdx_last_line(noise, "FATAL:   ")));
    if (path.size == 0)
        return mdx_fail(MODEX_NOT_FOUND, "there is no program \"%s\"%s%s", stage.program,
                        stage.wrapper_name ? " behind " : "",
                        stage.wrapper_name ? stage.wrapper_name : "");
    snprintf(probe->linkage.program, sizeof probe->linkage.program, "%.*s", MDX_SPAN_ARGS(path));
    while (libraries.size > 0)
        read_library(probe, mdx_read_token(&libraries, '\n'));
    if (!probe->linkage.mpi)
        identify(probe, probe->linkage.program);
    find_interpreter(probe);
    return read_environment(probe);
}

void mdx_probe_shell_end(struct mdx_probe_shell *probe)
{
    mdx_subprocess_end(&probe->shell);
    mdx_buffer_free(&probe->shell.output);
    mdx_buffer_free(&probe->environment);
}

const char *mdx_probe_shell_variable(const struct mdx_probe_shell *probe, const char *name)
{
    struct mdx_span rest = mdx_buffer_span(&probe->environment);
    for (struct mdx_span variable; mdx_read_until(&rest, '\0', &variable);)
        if (mdx_skip(&variable, name) && mdx_skip(&variable, "=") && variable.size > 0)
            return (const char *)variable.data;
    return NULL;
}
