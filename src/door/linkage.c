#include "door/linkage.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/thread.h"
#include "door/proc_info.h"

#include <event2/event.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_program(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

modex_status_t mdx_program_locate(const char *program, char path[PATH_MAX])
{
    const char *search = mdx_variable("PATH");
    struct mdx_span folders = mdx_text(search ? search : "/usr/bin:/bin");
    bool has_folder = strchr(program, '/');
    bool found =
        has_folder && snprintf(path, PATH_MAX, "%s", program) < PATH_MAX && is_program(path);
    while (!found && !has_folder && folders.size > 0) {
        struct mdx_span folder = mdx_read_token(&folders, ':');
        found = snprintf(path, PATH_MAX, "%.*s%s/%s", MDX_SPAN_ARGS(folder), folder.size ? "" : ".",
                         program) < PATH_MAX &&
                is_program(path);
    }
    return found ? MODEX_OK
                 : mdx_fail(MODEX_NOT_FOUND, "there is no program \"%s\"",
                            mdx_escape(mdx_text(program)).text);
}

/* An ELF file in memory. Without segments, if it is none. */
struct elf {
    void *bytes;
    size_t size, count;
    const ElfW(Phdr) * segments;
};

static struct elf open_elf(const char *path)
{
    struct elf elf = {MAP_FAILED, 0, 0, NULL};
    struct stat file;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &file) == 0 && file.st_size >= (off_t)sizeof(ElfW(Ehdr))) {
        elf.size = (size_t)file.st_size;
        elf.bytes = mmap(NULL, elf.size, PROT_READ, MAP_PRIVATE, fd, 0);
    }
    mdx_close(&fd);
    const ElfW(Ehdr) *header = elf.bytes;
    if (elf.bytes != MAP_FAILED && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
        header->e_phoff == sizeof *header && header->e_phentsize == sizeof *elf.segments &&
        header->e_phnum <= (elf.size - sizeof *header) / sizeof *elf.segments) {
        elf.segments = (const void *)(header + 1);
        elf.count = header->e_phnum;
    }
    return elf;
}

static void close_elf(struct elf elf)
{
    if (elf.bytes != MAP_FAILED)
        munmap(elf.bytes, elf.size);
}

static struct mdx_span contents(struct elf elf, size_t segment)
{
    struct mdx_span rest = mdx_span(elf.bytes, elf.size);
    struct mdx_span before;
    struct mdx_span part = {0};
    return mdx_read_span(&rest, elf.segments[segment].p_offset, &before) &&
                   mdx_read_span(&rest, elf.segments[segment].p_filesz, &part)
               ? part
               : mdx_span(NULL, 0);
}

/* Empty for a script or a static program. */
static struct mdx_phrase loader_of(const char *path)
{
    struct mdx_phrase loader = {""};
    struct elf elf = open_elf(path);
    for (size_t i = 0; i < elf.count; i++)
        if (elf.segments[i].p_type == PT_INTERP)
            snprintf(loader.text, sizeof loader.text, "%.*s", MDX_SPAN_ARGS(contents(elf, i)));
    close_elf(elf);
    return loader;
}

struct mdx_phrase mdx_script_interpreter(int fd)
{
    char head[256] = ""; /* all that the kernel reads */
    struct mdx_phrase interpreter = {""};
    if (read(fd, head, sizeof head - 1) > 0 && strncmp(head, "#!", 2) == 0) {
        const char *name = head + 2 + strspn(head + 2, " \t");
        memcpy(interpreter.text, name, strcspn(name, " \t\n"));
    }
    return interpreter;
}

struct mdx_phrase mdx_program_interpreter(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct mdx_phrase interpreter = mdx_script_interpreter(fd);
    mdx_close(&fd);
    return *interpreter.text ? interpreter : loader_of(path);
}

static bool holds(struct mdx_span bytes, const char *text)
{
    return bytes.size > 0 && memmem(bytes.data, bytes.size, text, strlen(text));
}

/* From the end, since the strings come after the code, which has up to 40 MB. */
static struct mdx_span segment_with(struct elf elf, const char *text)
{
    for (size_t i = elf.count; i-- > 0;)
        if (elf.segments[i].p_type == PT_LOAD && holds(contents(elf, i), text))
            return contents(elf, i);
    return mdx_span(NULL, 0);
}

static bool has_string(struct elf elf, const char *text)
{
    return segment_with(elf, text).size > 0;
}

bool mdx_program_minds_terminals(const char *program)
{
    static const char *const calls[] = {"isatty", "execv", "execl", "posix_spawn", "popen"};
    char path[PATH_MAX];
    if (mdx_program_locate(program, path) != MODEX_OK || !*loader_of(path).text)
        return true;
    struct elf elf = open_elf(path);
    bool links_mpi = has_string(elf, "libmpi");
    bool minds = false;
    for (size_t i = 0; i < MDX_COUNT(calls) && !links_mpi && !minds; i++)
        minds = has_string(elf, calls[i]);
    close_elf(elf);
    return minds;
}

bool mdx_library_has_string(const char *path, const char *text)
{
    struct elf elf = open_elf(path);
    bool has = has_string(elf, text);
    close_elf(elf);
    return has;
}

static bool lists(const char *line, const char *name)
{
    return *line == '\t' && strncmp(line + 1, name, strlen(name)) == 0;
}

/* Whether it is MPICH or an offspring that speaks PMI. A string that may be absent is sought only
 * beside one that is there, so that the code is not read. */
static bool examine_mpich(const char *path, struct mdx_linkage *linkage)
{
    struct elf elf = open_elf(path);
    struct mdx_span strings = segment_with(elf, "PMI_FD");
    bool is_mpich =
        strings.size > 0 && (holds(strings, "MPIR_CVAR_") || has_string(elf, "MPIR_CVAR_"));
    linkage->is_intel_mpi = is_mpich && holds(strings, "I_MPI_FABRICS");
    linkage->is_mpich_5 = is_mpich && holds(strings, "MPIR_CVAR_PMI_DISABLE_GROUP");
    close_elf(elf);
    return is_mpich;
}

/* The lines are "\tNAME => PATH (0xADDRESS)". */
static void read_listing(FILE *listing, struct mdx_linkage *linkage)
{
    bool mpich = false;
    bool pmix = false;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, listing) > 0;) {
        char *path = strstr(line, " => ");
        char *address = strrchr(line, '(');
        pmix |= strstr(line, "libpmix") != NULL;
        if (!path || !address || address <= path + strlen(" => "))
            continue;
        address[-1] = '\0';
        path += strlen(" => ");
        linkage->is_open_mpi |= lists(line, "libopen-pal");
        if (lists(line, "libmpi") && !*linkage->libmpi)
            snprintf(linkage->libmpi, PATH_MAX, "%s", path);
        if (lists(line, "libmpi") && !mpich)
            mpich = examine_mpich(path, linkage);
        if (lists(line, "libfabric.so"))
            linkage->has_psm3_over_tcp |= mdx_library_has_string(path, "PSM3_TCP");
        if (lists(line, "libpmix.so.2 "))
            snprintf(linkage->libpmix, PATH_MAX, "%s", path);
    }
    free(line);
    linkage->only_pmi = mpich && !pmix;
}

/* ldd does the same, but is a script, and slower than the server that we hope to spare. */
static void ask_loader(char *loader, char *path, struct mdx_linkage *linkage)
{
    posix_spawn_file_actions_t files;
    char list[] = "--list";
    int ends[2];
    pid_t child;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    posix_spawn_file_actions_init(&files);
    bool started = posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO) == 0 &&
                   posix_spawn_file_actions_adddup2(&files, ends[1], STDERR_FILENO) == 0 &&
                   posix_spawn(&child, loader, &files, NULL, (char *[]){loader, list, path, NULL},
                               environ) == 0;
    posix_spawn_file_actions_destroy(&files);
    mdx_close(&ends[1]);
    FILE *listing = fdopen(ends[0], "r");
    if (listing) {
        read_listing(listing, linkage);
        fclose(listing);
    } else {
        mdx_close(&ends[0]);
    }
    int status;
    linkage->only_pmi &= started && waitpid(child, &status, 0) == child && status == 0;
}

/* Where Open MPI's components are plug-ins, only that one links libfabric. */
static void examine_ofi_plug_in(char *loader, struct mdx_linkage *linkage)
{
    char path[PATH_MAX];
    struct mdx_linkage plug_in = {0};
    const char *name = strrchr(linkage->libmpi, '/');
    if (name &&
        snprintf(path, sizeof path, "%.*s/openmpi/mca_mtl_ofi.so", (int)(name - linkage->libmpi),
                 linkage->libmpi) < PATH_MAX &&
        access(path, R_OK) == 0)
        ask_loader(loader, path, &plug_in);
    linkage->has_psm3_over_tcp |= plug_in.has_psm3_over_tcp;
}

/* An interpreter loads its MPI later. In a conda environment, that lies in the same prefix. */
static void look_beside(const char *program, char libpmix[PATH_MAX])
{
    int folder = (int)(strrchr(program, '/') - program);
    if (snprintf(libpmix, PATH_MAX, "%.*s/../lib/libpmix.so.2", folder, program) >= PATH_MAX ||
        access(libpmix, R_OK) != 0)
        *libpmix = '\0';
}

static void examine(struct mdx_span program, const char *folder, struct mdx_linkage *linkage)
{
    char name[PATH_MAX];
    char path[PATH_MAX];
    bool relative = mdx_contains(program, '/') && program.data[0] != '/';
    if (snprintf(name, sizeof name, "%s%s%.*s", relative ? folder : "", relative ? "/" : "",
                 MDX_SPAN_ARGS(program)) >= PATH_MAX ||
        mdx_program_locate(name, path) != MODEX_OK || *path != '/')
        return;
    /* Only our own loader is known to take that option. Unlike the kernel, it leaves a symbolic
     * link in $ORIGIN. */
    struct mdx_phrase loader = loader_of(path);
    char resolved[PATH_MAX];
    if (*loader.text && strcmp(loader.text, loader_of("/proc/self/exe").text) == 0 &&
        realpath(path, resolved))
        ask_loader(loader.text, resolved, linkage);
    if (linkage->is_open_mpi)
        examine_ofi_plug_in(loader.text, linkage);
    if (!linkage->only_pmi && !*linkage->libpmix)
        look_beside(path, linkage->libpmix);
}

void mdx_linkage_find(struct mdx_linkage *linkage, struct mdx_span program, const char *arguments,
                      const char *folder)
{
    enum { WRAPPER_WORDS_MAX = 8 }; /* of env, taskset and the like */
    *linkage = (struct mdx_linkage){0};
    examine(program, folder, linkage);
    linkage->is_direct = *linkage->libmpi;
    bool only_pmi = linkage->only_pmi; /* a wrapper may set variables that choose PMIx */
    struct mdx_span words = mdx_text(arguments);
    for (int i = 0;
         i < WRAPPER_WORDS_MAX && words.size > 0 && !*linkage->libmpi && !*linkage->libpmix; i++)
        examine(mdx_read_token(&words, ' '), folder, linkage);
    linkage->only_pmi = only_pmi;
}

struct mdx_linkage_search {
    atomic_int users; /* the thread and the loop */
    atomic_bool is_done;
    int wakeup;
    struct event *woken;
    void (*found)(void *context, const struct mdx_linkage *);
    void *context;
    struct mdx_linkage linkage;
    size_t size;
    uint8_t proc_infos[];
};

static void leave(struct mdx_linkage_search *search)
{
    if (--search->users > 0)
        return;
    mdx_close(&search->wakeup);
    free(search);
}

static bool is_same_program(struct mdx_proc_info a, struct mdx_proc_info b)
{
    return strcmp(a.folder, b.folder) == 0 && mdx_equal(a.program, b.program);
}

static bool is_uniform(struct mdx_span proc_infos)
{
    struct mdx_span first;
    bool is_same = mdx_read_sized(&proc_infos, &first);
    for (struct mdx_span next; is_same && mdx_read_sized(&proc_infos, &next);)
        is_same = is_same_program(mdx_proc_info_read(first), mdx_proc_info_read(next));
    return is_same;
}

/* The first program that may need PMIx speaks for the host. */
static void *search_programs(void *context)
{
    struct mdx_linkage_search *search = context;
    struct mdx_span rest = mdx_span(search->proc_infos, search->size);
    struct mdx_proc_info last = {0};
    for (struct mdx_span bytes;
         (!last.folder || search->linkage.only_pmi) && mdx_read_sized(&rest, &bytes);) {
        struct mdx_proc_info info = mdx_proc_info_read(bytes);
        if (!last.folder || !is_same_program(info, last))
            mdx_linkage_find(&search->linkage, info.program, info.arguments, info.folder);
        last = info;
    }
    search->linkage.is_direct &= is_uniform(mdx_span(search->proc_infos, search->size));
    search->is_done = true;
    mdx_wakeup_post(search->wakeup);
    leave(search);
    return NULL;
}

static void on_wakeup(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_linkage_search *search = context;
    if (search->is_done) /* reading it orders our reads after the thread's writes */
        search->found(search->context, &search->linkage);
    mdx_linkage_abandon(search);
}

modex_status_t mdx_linkage_search(struct event_base *loop, struct mdx_span proc_infos,
                                  void (*found)(void *context, const struct mdx_linkage *),
                                  void *context, struct mdx_linkage_search **search)
{
    struct mdx_linkage_search *made = calloc(1, sizeof *made + proc_infos.size);
    pthread_t thread;
    if (!made)
        return mdx_no_memory();
    made->users = 2;
    made->wakeup = -1;
    made->found = found;
    made->context = context;
    made->size = proc_infos.size;
    memcpy(made->proc_infos, proc_infos.data, proc_infos.size);
    modex_status_t status = mdx_wakeup_create(&made->wakeup);
    if (status == MODEX_OK)
        made->woken = event_new(loop, made->wakeup, EV_READ, on_wakeup, made);
    if (status == MODEX_OK)
        status = made->woken && event_add(made->woken, NULL) == 0
                     ? mdx_thread_start(&thread, search_programs, made)
                     : mdx_no_memory();
    if (status == MODEX_OK) {
        pthread_detach(thread);
        *search = made;
    } else {
        made->users = 1;
        mdx_linkage_abandon(made);
    }
    return status;
}

void mdx_linkage_abandon(struct mdx_linkage_search *search)
{
    if (!search)
        return;
    if (search->woken)
        event_free(search->woken);
    leave(search);
}
