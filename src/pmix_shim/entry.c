/* libmodex-pmix.so, which is preloaded. It takes PMIx's names in every process of a job, and passes
 * each call on to libpmix unless the process is a rank of Open MPI 5.
 *
 * libpmix calls its own public names through the loader too, and may be at work in such a rank as
 * libmodex's way to the launcher. So each call is routed by the object that makes it. */
#include "pmix_shim/calls.h"

#include "base/library.h"
#include "base/span.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>

#define CALLER __builtin_return_address(0)
/* Under a name of our own in C, since PMIx's prototypes differ a little between its versions. */
#define EXPORT(result, name, parameters)                                                        \
    __attribute__((visibility("default"))) result mdx_##name parameters __asm__("PMIx_" #name); \
    result mdx_##name parameters

static const struct mdx_pmix_calls *_Atomic client; /* once it has served an init */
static atomic_bool stands_aside;                    /* once libpmix has */

struct search {
    uintptr_t address;
    const char *file;
};

static int holds_address(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            search->address - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz) {
            search->file = object->dlpi_name;
            return true;
        }
    }
    return false;
}

/* dladdr would also search the object's symbols, which takes longer than a get. */
static struct mdx_span object_at(const void *address)
{
    struct search search = {(uintptr_t)address, ""};
    dl_iterate_phdr(holds_address, &search);
    const char *slash = strrchr(search.file, '/');
    return mdx_text(slash ? slash + 1 : search.file);
}

/* A call at the end of a function of libpmix returns to whatever has called that. */
static bool is_libpmix(const void *caller)
{
    struct mdx_span file = object_at(caller);
    return mdx_skip(&file, "libpmix") || mdx_skip(&file, "pmix_mca_") ||
           mdx_skip(&file, "libevent") || mdx_skip(&file, "libmodex");
}

static bool is_libmpi(const void *caller)
{
    struct mdx_span file = object_at(caller);
    return mdx_skip(&file, "libmpi.so");
}

/* NULL if the call is for libpmix. */
static const struct mdx_pmix_calls *client_for(const void *caller)
{
    const struct mdx_pmix_calls *calls = client;
    return calls && !is_libpmix(caller) ? calls : NULL;
}

/* RTLD_NEXT misses a libpmix that was loaded with RTLD_LOCAL, as by Python. The handle is kept, so
 * that what is cached stays loaded. */
static mdx_function libpmixs(mdx_function _Atomic *cached, const char *name)
{
    if (!*cached) {
        void *library = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
        *cached = mdx_find_function(library ? library : RTLD_NEXT, name);
    }
    return *cached;
}

/* A program may probe for PMIx by dlsym, and find us where there is no libpmix. */
// NOLINTBEGIN(bugprone-macro-parentheses): lists of parameters and arguments
#define PASS_ON(name, arguments, otherwise)                                            \
    static mdx_function _Atomic cached;                                                \
    __typeof__(mdx_##name) *real = (__typeof__(real))libpmixs(&cached, "PMIx_" #name); \
    return real ? real arguments : (otherwise)

#define SERVE(name, parameters, arguments)                       \
    EXPORT(pmix_status_t, name, parameters)                      \
    {                                                            \
        const struct mdx_pmix_calls *calls = client_for(CALLER); \
        if (calls)                                               \
            return calls->name arguments;                        \
        PASS_ON(name, arguments, PMIX_ERR_NOT_SUPPORTED);        \
    }
MDX_SERVED_CALLS(SERVE)

/* Open MPI 5 makes none of these calls, and a server would answer them without knowing what went
 * through the shim. Each of their arguments is passed as a pointer is. */
#define REFUSE(name, count)                                         \
    EXPORT(pmix_status_t, name, (PARAMETERS_##count))               \
    {                                                               \
        const struct mdx_pmix_calls *calls = client_for(CALLER);    \
        if (calls)                                                  \
            return calls->refuse("PMIx_" #name);                    \
        PASS_ON(name, (ARGUMENTS_##count), PMIX_ERR_NOT_SUPPORTED); \
    }
// NOLINTEND(bugprone-macro-parentheses)
#define PARAMETERS_2 void *a, void *b
#define PARAMETERS_4 PARAMETERS_2, void *c, void *d
#define PARAMETERS_5 PARAMETERS_4, void *e
#define PARAMETERS_6 PARAMETERS_5, void *f
#define PARAMETERS_7 PARAMETERS_6, void *g
#define ARGUMENTS_2 a, b
#define ARGUMENTS_4 ARGUMENTS_2, c, d
#define ARGUMENTS_5 ARGUMENTS_4, e
#define ARGUMENTS_6 ARGUMENTS_5, f
#define ARGUMENTS_7 ARGUMENTS_6, g
REFUSE(Get_nb, 6)
REFUSE(Publish_nb, 4)
REFUSE(Lookup_nb, 5)
REFUSE(Unpublish_nb, 5)
REFUSE(Spawn_nb, 6)
REFUSE(Connect_nb, 6)
REFUSE(Disconnect_nb, 6)
REFUSE(Group_construct_nb, 7)
REFUSE(Group_destruct_nb, 5)
REFUSE(Group_invite, 7)
REFUSE(Group_invite_nb, 7)
REFUSE(Resolve_peers, 4)
REFUSE(Resolve_nodes, 2)

EXPORT(pmix_status_t, Fence_nb, (MDX_MEMBERS, MDX_SETTINGS, pmix_op_cbfunc_t done, void *context))
{
    const struct mdx_pmix_calls *calls = client_for(CALLER);
    if (calls)
        return (is_libmpi(CALLER) ? calls->Fence_nb_of_mpi : calls->Fence_nb)(
            members, count, settings, setting_count, done, context);
    PASS_ON(Fence_nb, (members, count, settings, setting_count, done, context),
            PMIX_ERR_NOT_SUPPORTED);
}

EXPORT(const char *, Get_attribute_string, (const char *name))
{
    const struct mdx_pmix_calls *calls = client_for(CALLER);
    if (calls)
        return calls->Get_attribute_string(name);
    PASS_ON(Get_attribute_string, (name), name);
}

/* Open MPI makes no init if this says yes, as libpmix does once libmodex has opened it. */
EXPORT(int, Initialized, (void))
{
    const struct mdx_pmix_calls *calls = client_for(CALLER);
    if (calls)
        return calls->Initialized();
    if (!stands_aside && is_libmpi(CALLER) && mdx_find_mpi().family == MDX_OPEN_MPI_5)
        return false;
    PASS_ON(Initialized, (), false);
}

static const struct mdx_pmix_calls *load_client(void)
{
    char path[PATH_MAX + sizeof "libmodex-pmix-client.so"];
    const char *own = mdx_own_object();
    const char *slash = strrchr(own, '/');
    snprintf(path, sizeof path, "%.*slibmodex-pmix-client.so", slash ? (int)(slash + 1 - own) : 0,
             own);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct mdx_pmix_calls *calls = library ? dlsym(library, "modex_pmix_calls") : NULL;
    if (!calls)
        fprintf(stderr, "modex: the PMIx shim cannot load its other half: %s\n", dlerror());
    return calls;
}

EXPORT(pmix_status_t, Init, (pmix_proc_t * me, pmix_info_t *settings, size_t setting_count))
{
    enum mdx_mpi_family family =
        stands_aside || is_libpmix(CALLER) ? MDX_NO_MPI : mdx_find_mpi().family;
    if (family == MDX_OPEN_MPI_5 || family == MDX_OPEN_MPI_4) {
        const struct mdx_pmix_calls *calls = client ? client : load_client();
        pmix_status_t status = calls ? calls->Init(family, me) : PMIX_ERR_INIT;
        if (status != MDX_STAND_ASIDE) {
            client = calls;
            return status;
        }
    }
    if (!client)
        stands_aside = true;
    PASS_ON(Init, (me, settings, setting_count), PMIX_ERR_NOT_SUPPORTED);
}
