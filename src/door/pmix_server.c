#include "door/pmix_server.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/interfaces.h"
#include "base/library.h"
#include "base/site_defaults.h"
#include "door/mca_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SHARE_STORE_FROM = 512 };

typedef void (*free_bitmap)(void *bitmap);

modex_status_t mdx_pmix_check(const struct mdx_pmix_server *server, pmix_status_t status,
                              const char *call)
{
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED)
        return MODEX_OK;
    return mdx_fail(MODEX_SYSTEM, "%s failed in %s: %s", call, server->lib.path,
                    server->lib.Error_string(status));
}

/* Version 3 takes whatever it cannot parse for a plain list. */
const char *mdx_pmix_list_prefix(const struct mdx_pmix_server *server)
{
    return server->lib.Parse_cpuset_string ? "raw:" : "";
}

char *mdx_pmix_locality(const struct mdx_pmix_server *server, const char *cpus)
{
    const struct mdx_libpmix *lib = &server->lib;
    pmix_cpuset_t cpuset = {0};
    char *text;
    char *locality = NULL;
    if (!lib->Parse_cpuset_string || !lib->server_generate_locality_string ||
        asprintf(&text, "hwloc:%s", cpus) < 0)
        return NULL;
    if (lib->Parse_cpuset_string(text, &cpuset) != PMIX_SUCCESS ||
        lib->server_generate_locality_string(&cpuset, &locality) != PMIX_SUCCESS)
        locality = NULL;
    free_bitmap release = (free_bitmap)mdx_find_function(RTLD_DEFAULT, "hwloc_bitmap_free");
    if (release && cpuset.bitmap)
        release(cpuset.bitmap);
    free(cpuset.source);
    free(text);
    return locality;
}

/* A variable would beat the site's and the user's parameter files, so those come first. */
static modex_status_t choose_components(const struct mdx_pmix_server *server,
                                        const struct mdx_layout *layout)
{
    struct mdx_buffer params = {0};
    modex_status_t status = mdx_mca_read(&params, MDX_MCA_PMIX, server->lib.path);
    /* The hash store starts sooner and takes values of any size, but gives each rank a copy of the
     * job's description, at 2.3 KiB for each rank of the job. */
    if (layout->size < SHARE_STORE_FROM && !mdx_mca_sets(mdx_buffer_span(&params), "gds"))
        setenv("PMIX_MCA_gds", "hash", false);
    /* Clients built without munge warn if it is offered. */
    if (!mdx_mca_sets(mdx_buffer_span(&params), "psec"))
        setenv("PMIX_MCA_psec", "native", false);
    mdx_buffer_free(&params);
    return status;
}

static modex_status_t initialize(const struct mdx_pmix_server *server,
                                 const struct mdx_layout *layout, const char *host,
                                 pmix_server_module_t *upcalls)
{
    modex_status_t status = choose_components(server, layout);
    if (status != MODEX_OK)
        return status;
    /* Finding the host's devices takes most of the start-up, and each rank of Open MPI repeats it
     * unless we share the result. A rank that is alone is quicker by itself. */
    bool share = layout->local_size > 1;
    if (!share) {
        setenv("HWLOC_COMPONENTS", "-pci,-linuxio,-opencl,-gl,-x86", true);
        setenv("HWLOC_PLUGINS_PATH", "", true);
    }
    /* A rank's cgroup may differ from ours. So we keep all CPUs and memory, and share them as XML,
     * which a rank's hwloc restricts; a topology in shared memory is read-only. */
    setenv("HWLOC_ALLOW", "all", true);
    setenv("PMIX_MCA_pmix_hwloc_hole_kind", "none", false);
    /* No MPI asks for X displays, and hwloc writes XML without help. Both are slow to load. */
    setenv("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_xml_libxml", false);
    pmix_info_t settings[] = {
        mdx_pmix_info(PMIX_SERVER_TMPDIR, mdx_pmix_string(server->folder)),
        mdx_pmix_info(PMIX_SYSTEM_TMPDIR, mdx_pmix_string(server->folder)),
        mdx_pmix_info(PMIX_HOSTNAME, mdx_pmix_string(host)),
        mdx_pmix_info(PMIX_SERVER_SHARE_TOPOLOGY, (pmix_value_t){PMIX_BOOL, .data.flag = share})};
    return mdx_pmix_check(server, server->lib.server_init(upcalls, settings, MDX_COUNT(settings)),
                          "PMIx_server_init");
}

/* libpmix ends its complaints with "We cannot continue", but a job that needs no PMIx does. So they
 * are held back: after a failure, the first becomes part of the error. */
static modex_status_t initialize_quietly(const struct mdx_pmix_server *server,
                                         const struct mdx_layout *layout, const char *host,
                                         pmix_server_module_t *upcalls)
{
    char said[MDX_ERROR_MAX] = "";
    int held = memfd_create("libpmix", MFD_CLOEXEC);
    int stream = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    bool holding = held >= 0 && stream >= 0 && dup2(held, STDERR_FILENO) >= 0;
    modex_status_t status = initialize(server, layout, host, upcalls);
    bool has_said = holding && pread(held, said, sizeof said - 1, 0) > 0;
    if (status == MODEX_OK && holding) {
        dup2(stream, STDERR_FILENO);
        fputs(said, stderr);
    } else if (status != MODEX_OK && !mdx_has_network()) {
        mdx_error_append("; no network interface is up, not even lo");
    } else if (has_said) {
        const char *line = said + strspn(said, "-\n");
        mdx_error_append("; it said: %.*s", (int)strcspn(line, "\n"), line);
    }
    mdx_close(&held);
    mdx_close(&stream);
    return status;
}

modex_status_t mdx_pmix_server_start(struct mdx_pmix_server *server,
                                     const struct mdx_layout *layout, pmix_server_module_t *upcalls)
{
    /* A server cannot serve all that a newer client asks, such as groups. Once this one is in the
     * process it is the one that is used; if it does not load, the system's is. */
    if (server->programs_library && !mdx_setting("MODEX_LIBPMIX"))
        dlopen(server->programs_library, RTLD_NOW | RTLD_GLOBAL);
    modex_status_t status = mdx_libpmix_load(&server->lib);
    if (status != MODEX_OK)
        return status;
    struct mdx_pmix_host *hosts = mdx_pmix_name_hosts(layout);
    status = hosts ? initialize_quietly(server, layout, hosts[layout->here].name, upcalls)
                   : mdx_no_memory();
    free(hosts);
    return status;
}
