#include "launcher/loaded_mpi.h"

#include "base/library.h"
#include "base/text.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

/* MPI allows these calls at any time, before MPI_Init too. */
static bool ask_mpi(void *library, const char *request)
{
    int (*ask)(int *) = (int (*)(int *))mdx_find_function(library, request);
    int answer = 0;
    return ask && ask(&answer) == 0 && answer;
}

static enum mdx_mpi_family open_mpi_generation(void *library)
{
    int (*describe)(char *, int *) =
        (int (*)(char *, int *))mdx_find_function(library, "MPI_Get_library_version");
    char description[8192] = "";
    int length = 0;
    if (describe)
        describe(description, &length);
    struct mdx_span text = mdx_text(description);
    uint64_t major;
    bool old = mdx_skip(&text, "Open MPI v") && mdx_read_decimal(&text, 4, &major);
    return old ? MDX_OPEN_MPI_4 : MDX_OPEN_MPI_5;
}

static struct mdx_mpi describe_mpi(void *library)
{
    if (!dlsym(library, "MPI_Initialized"))
        return (struct mdx_mpi){MDX_NO_MPI, false, false};
    bool open_mpi = dlsym(library, "ompi_mpi_comm_world");
    return (struct mdx_mpi){open_mpi ? open_mpi_generation(library) : MDX_MPICH_FAMILY,
                            ask_mpi(library, "MPI_Initialized"), ask_mpi(library, "MPI_Finalized")};
}

static struct mdx_span file_name(const struct dl_phdr_info *object)
{
    const char *slash = strrchr(object->dlpi_name, '/');
    return mdx_text(slash ? slash + 1 : object->dlpi_name);
}

static int copy_libmpi_path(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    struct mdx_span name = file_name(object);
    return (mdx_skip(&name, "libmpi.so") || mdx_skip(&name, "libmpich.so")) &&
           snprintf(path, PATH_MAX, "%s", object->dlpi_name) > 0;
}

/* One that was loaded with RTLD_LOCAL, as by Python, shows only by its file's name. */
struct mdx_mpi mdx_find_mpi(void)
{
    char path[PATH_MAX];
    struct mdx_mpi mpi = describe_mpi(RTLD_DEFAULT);
    void *library = mpi.family == MDX_NO_MPI && dl_iterate_phdr(copy_libmpi_path, path)
                        ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD)
                        : NULL;
    if (library) {
        mpi = describe_mpi(library);
        dlclose(library);
    }
    return mpi;
}

static int is_libpmi2(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    struct mdx_span name = file_name(object);
    return mdx_skip(&name, "libpmi2.so");
}

bool mdx_libpmi2_is_initialized(void)
{
    /* dlopen alone would search LD_LIBRARY_PATH, often on a network file system, in every rank. */
    void *library =
        dl_iterate_phdr(is_libpmi2, NULL) ? dlopen("libpmi2.so.0", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return false;
    int (*ask)(void) = (int (*)(void))mdx_find_function(library, "PMI2_Initialized");
    bool answer = ask && ask();
    dlclose(library);
    return answer;
}

/* By name, since RTLD_LOCAL hides symbols. libpmix counts its users by itself. */
static int is_launchers_client(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    struct mdx_span name = file_name(object);
    return mdx_skip(&name, "libmpi") || (mdx_skip(&name, "libpmi") && !mdx_skip(&name, "x"));
}

static bool is_plug_in(void)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    bool is_global = program && dlsym(program, "modex_init");
    if (program)
        dlclose(program);
    return *mdx_own_object() && !is_global;
}

/* A program that loads modex while it runs, as an interpreter does, may load an MPI next. */
bool mdx_launcher_may_be_shared(void)
{
    return mdx_find_mpi().family != MDX_NO_MPI || dl_iterate_phdr(is_launchers_client, NULL) ||
           is_plug_in();
}
