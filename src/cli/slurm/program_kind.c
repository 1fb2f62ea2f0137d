#include "cli/slurm/program_kind.h"

#include "base/descriptor.h"
#include "door/linkage.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <link.h>
#include <unistd.h>

enum { SEGMENTS_MAX = 64, DYNAMIC_ENTRIES_MAX = 512 };

static const char *const launchers[] = {
    "modex", "modex-run", "mpirun*",       "mpiexec*",  "orterun", "orted", "prterun",
    "prte",  "prted",     "hydra_*_proxy", "pmi_proxy", "srun",    "flux",  NULL};
static const char *const mpis[] = {"libmpi[._]*", "libmpich*", "libmpifort*", "libmpicxx*", NULL};
static const char *const ours[] = {"libmodex.so*", NULL};

static bool matches(const char *const *patterns, const char *name)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

struct elf {
    int fd;
    ElfW(Phdr) segments[SEGMENTS_MAX];
    ElfW(Dyn) dynamic[DYNAMIC_ENTRIES_MAX];
    size_t segment_count, dynamic_count;
};

/* Returns how many it has read. */
static size_t read_entries(int fd, void *room, size_t size, size_t most, uint64_t offset)
{
    ssize_t got = offset > INT64_MAX ? 0 : pread(fd, room, size * most, (off_t)offset);
    return got < 0 ? 0 : (size_t)got / size;
}

static void read_tables(struct elf *elf)
{
    ElfW(Ehdr) header;
    if (!read_entries(elf->fd, &header, sizeof header, 1, 0) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof *elf->segments)
        return;
    elf->segment_count = read_entries(elf->fd, elf->segments, sizeof *elf->segments,
                                      mdx_min(header.e_phnum, SEGMENTS_MAX), header.e_phoff);
    for (const ElfW(Phdr) *at = elf->segments; at < elf->segments + elf->segment_count; at++)
        if (at->p_type == PT_DYNAMIC)
            elf->dynamic_count = read_entries(
                elf->fd, elf->dynamic, sizeof *elf->dynamic,
                mdx_min(at->p_filesz / sizeof *elf->dynamic, DYNAMIC_ENTRIES_MAX), at->p_offset);
}

/* In the file; 0 if there are none. */
static uint64_t offset_of_strings(const struct elf *elf)
{
    uint64_t address = 0;
    for (size_t i = 0; i < elf->dynamic_count; i++)
        if (elf->dynamic[i].d_tag == DT_STRTAB)
            address = elf->dynamic[i].d_un.d_ptr;
    for (const ElfW(Phdr) *at = elf->segments; address && at < elf->segments + elf->segment_count;
         at++)
        if (at->p_type == PT_LOAD && address >= at->p_vaddr && address - at->p_vaddr < at->p_filesz)
            return at->p_offset + (address - at->p_vaddr);
    return 0;
}

/* Only the program's own list counts. One that reaches its MPI through another library is served
 * as a script is. */
static enum mdx_program_kind kind_by_libraries(const char *path)
{
    struct elf elf = {.fd = open(path, O_RDONLY | O_CLOEXEC)};
    enum mdx_program_kind kind = MDX_MAY_START_MPI;
    read_tables(&elf);
    uint64_t strings = offset_of_strings(&elf);
    for (size_t i = 0; strings && i < elf.dynamic_count && kind != MDX_LINKS_MPI; i++) {
        char name[PATH_MAX] = "";
        if (elf.dynamic[i].d_tag != DT_NEEDED ||
            !read_entries(elf.fd, name, 1, sizeof name - 1, strings + elf.dynamic[i].d_un.d_val))
            continue;
        if (matches(mpis, basename(name)))
            kind = MDX_LINKS_MPI;
        else if (matches(ours, basename(name)))
            kind = MDX_SERVES_ITSELF;
    }
    mdx_close(&elf.fd);
    return kind;
}

/* Also behind env, numactl and the like. */
static bool runs_modex(char *const *words)
{
    for (; words[0] && words[1]; words++)
        if (strcmp(basename(words[0]), "modex") == 0 &&
            (strcmp(words[1], "exec") == 0 || strcmp(words[1], "run") == 0))
            return true;
    return false;
}

enum mdx_program_kind mdx_program_kind(char *const *words)
{
    char path[PATH_MAX];
    if (matches(launchers, basename(words[0])) || runs_modex(words))
        return MDX_SERVES_ITSELF;
    return mdx_program_locate(words[0], path) == MODEX_OK ? kind_by_libraries(path)
                                                          : MDX_MAY_START_MPI;
}
