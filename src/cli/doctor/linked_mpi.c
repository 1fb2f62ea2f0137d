#include "cli/doctor/linked_mpi.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/sealed.h"
#include "base/text.h"
#include "door/linkage.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Empty if it cannot be read. */
static struct mdx_mapping map_file(int fd)
{
    struct stat file;
    void *bytes = fstat(fd, &file) == 0
                      ? mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                      : MAP_FAILED;
    return bytes == MAP_FAILED ? (struct mdx_mapping){0}
                               : (struct mdx_mapping){bytes, .size = (size_t)file.st_size};
}

static bool mentions(const struct mdx_mapping *file, const char *text)
{
    return file->size > 0 && memmem(file->address, file->size, text, strlen(text));
}

/* By the text of MPI_Get_library_version, since MPIs share sonames. Offspring before MPICH. */
static void identify(const char *path, struct mdx_channeled_mpi *mpi)
{
    static const struct {
        const char *mark, *second_mark, *name;
        bool speaks_pmi;
        const char *exception;
    } known[] = {
        {"Open MPI v%d", "libopen-rte", "Open MPI 4 or older", false, "PRRTE, PMIx"},
        {"Open MPI v%d", "", "Open MPI", false, "Open MPI's mpirun, PMIx"},
        {"Intel(R) MPI Library %s", "", "Intel MPI", true, "Slurm, PMIx"},
        {"MVAPICH Version", "PMI_FD", "MVAPICH", true, NULL},
        {"MVAPICH2 Version", "PMI_FD", "MVAPICH2", true, NULL},
        {"MPICH Version", "PMI_FD", "MPICH", true, NULL},
        {"MPICH Version", "PMIx_Init", "MPICH", false, NULL},
    };
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct mdx_mapping file = map_file(fd);
    /* modex itself holds every mark. */
    bool is_mpi = mentions(&file, "PMPI_Get_library_version") && !mentions(&file, "modex doctor");
    for (size_t i = 0; is_mpi && !mpi->name && i < MDX_COUNT(known); i++)
        if (mentions(&file, known[i].mark) && mentions(&file, known[i].second_mark)) {
            mpi->name = known[i].name;
            mpi->speaks_pmi = known[i].speaks_pmi;
            mpi->exception = known[i].exception;
            snprintf(mpi->library, sizeof mpi->library, "%s", path);
        }
    mdx_unmap(&file);
    mdx_close(&fd);
}

/* ldd fails on a script or a static program, which simply has no libraries. */
static modex_status_t list_libraries(char *program, int listing)
{
    posix_spawn_file_actions_t files;
    char ldd[] = "ldd";
    char no_more_options[] = "--";
    pid_t child;
    posix_spawn_file_actions_init(&files);
    int code = posix_spawn_file_actions_adddup2(&files, listing, STDOUT_FILENO);
    if (code == 0)
        code = posix_spawn_file_actions_adddup2(&files, listing, STDERR_FILENO);
    if (code == 0)
        code = posix_spawnp(&child, ldd, &files, NULL,
                            (char *[]){ldd, no_more_options, program, NULL}, environ);
    posix_spawn_file_actions_destroy(&files);
    errno = code;
    if (code != 0)
        return mdx_fail_system("run ldd");
    waitpid(child, NULL, 0);
    return MODEX_OK;
}

/* "\tNAME => PATH (0xADDRESS)" or "\tNAME => not found" */
static void read_library(struct mdx_span line, struct mdx_channeled_mpi *mpi)
{
    mdx_skip(&line, "\t");
    struct mdx_span name = mdx_read_token(&line, ' ');
    if (!mdx_skip(&line, "=> "))
        return;
    const uint8_t *address = memrchr(line.data, '(', line.size);
    char path[PATH_MAX];
    if (!address || address == line.data) {
        snprintf(mpi->missing, sizeof mpi->missing, "%.*s", MDX_SPAN_ARGS(name));
        return;
    }
    snprintf(path, sizeof path, "%.*s", (int)(address - 1 - line.data), (const char *)line.data);
    if (mdx_skip(&name, "libmodex.so"))
        mpi->links_modex = true;
    else if (mdx_skip(&name, "libmpi"))
        identify(path, mpi);
}

modex_status_t mdx_find_linked_mpi(const char *program, struct mdx_channeled_mpi *mpi)
{
    int listing = -1;
    *mpi = (struct mdx_channeled_mpi){0};
    modex_status_t status = mdx_program_locate(program, mpi->program);
    if (status == MODEX_OK)
        status = mdx_sealed_create(&listing);
    if (status == MODEX_OK)
        status = list_libraries(mpi->program, listing);
    struct mdx_mapping text = map_file(listing);
    for (struct mdx_span rest = mdx_mapping_span(&text); rest.size > 0;)
        read_library(mdx_read_token(&rest, '\n'), mpi);
    if (status == MODEX_OK && !mpi->name)
        identify(mpi->program, mpi);
    mdx_unmap(&text);
    mdx_close(&listing);
    return status;
}
