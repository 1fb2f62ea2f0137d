#include "door/fabric.h"

#include "door/mca_files.h"
#include "door/variables.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool matches(const char *const *patterns, const char *text)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, text, 0) == 0)
            return true;
    return false;
}

/* InfiniBand, RoCE, iWARP, EFA, Omni-Path and usNIC are all in the class "infiniband". A container
 * may show a device's node and no /sys. */
static bool has_fabric(void)
{
    glob_t found;
    int result = glob("/{sys/class/{infiniband,cxi,gni}/,dev/{infiniband/,cxi,hfi,ipath,kgni}}*",
                      GLOB_BRACE | GLOB_NOSORT, NULL, &found);
    globfree(&found);
    return result != GLOB_NOMATCH;
}

/* Whether the ranks get another value than ours, by which we have found the MPI and its files. */
static bool misleads(struct mdx_span variable)
{
    static const char *const paths[] = {"HOME=*",
                                        "LD_LIBRARY_PATH=*",
                                        "OPAL_PREFIX=*",
                                        "OPAL_SYSCONFDIR=*",
                                        "OMPI_MCA_mca_base_*_file*=*",
                                        NULL};
    struct mdx_phrase name;
    if (!matches(paths, (const char *)variable.data))
        return false;
    struct mdx_span token = mdx_read_token(&variable, '=');
    snprintf(name.text, sizeof name.text, "%.*s", MDX_SPAN_ARGS(token));
    const char *ours = getenv(name.text);
    return !ours || !mdx_is(variable, ours);
}

static bool environment_chooses(struct mdx_span environment)
{
    /* With these, a fabric's library can be made to work without one. */
    static const char *const choices[] = {
        "FI_PROVIDER=*",      "PSM_*", "PSM[23]_*", "I_MPI_OFI_PROVIDER=*", "I_MPI_OFFLOAD=*",
        "I_MPI_FABRICS=ofi*", NULL};
    for (struct mdx_span variable; mdx_read_until(&environment, '\0', &variable);)
        if (matches(choices, (const char *)variable.data) || misleads(variable))
            return true;
    return false;
}

static bool params_choose(struct mdx_span params)
{
    static const char *const choices[] = {
        "*mtl_ofi_*", "*btl_ofi_*", "opal_common_ofi_*", "*mtl_psm*", "*btl_usnic_*",
        /* Other names of the selections, and files that we do not read. */
        "ompi_[pm][mt]l", "opal_btl", "*param_file_prefix", "mca_param_files",
        "*override_param_file", NULL};
    for (struct mdx_mca_param param; mdx_mca_next(&params, &param);) {
        /* The pml "cm" is the one that needs an mtl. */
        bool excludes = *param.value == '^';
        if (strcmp(param.name, "pml") == 0 && strstr(param.value, excludes ? "ob1" : "cm"))
            return true;
        if (matches(choices, param.name) && !strstr(param.name, "verbose"))
            return true;
    }
    return false;
}

static bool lists(const char *list, struct mdx_span name)
{
    for (struct mdx_span rest = mdx_text(list); rest.size > 0;)
        if (mdx_equal(mdx_read_token(&rest, ','), name))
            return true;
    return false;
}

/* A variable replaces what the files say, so it must repeat what they exclude. A list of what to
 * include, and a variable that is set already, are left as they are. */
static void exclude(struct mdx_buffer *variables, struct mdx_span params, const char *framework,
                    const char *components)
{
    struct mdx_mca_param last = {.value = "", .file = "none"};
    for (struct mdx_mca_param param; mdx_mca_next(&params, &param);)
        if (strcmp(param.name, framework) == 0)
            last = param;
    if (!*last.file || (*last.value && *last.value != '^'))
        return;
    const char *excluded = last.value + strspn(last.value, "^");
    const char *comma = *excluded ? "," : "";
    mdx_printf(variables, "?OMPI_MCA_%s=^%s", framework, excluded);
    for (struct mdx_span rest = mdx_text(components); rest.size > 0;) {
        struct mdx_span name = mdx_read_token(&rest, ',');
        if (!lists(excluded, name)) {
            mdx_printf(variables, "%s%.*s", comma, MDX_SPAN_ARGS(name));
            comma = ",";
        }
    }
    mdx_write_zeros(variables, 1);
}

static const char *provider_path(struct mdx_span environment)
{
    const char *path = NULL;
    for (struct mdx_span variable; mdx_read_until(&environment, '\0', &variable);)
        if (mdx_skip(&variable, "FI_PROVIDER_PATH="))
            path = (const char *)variable.data;
    return path;
}

/* By default, Open MPI refuses those providers of libfabric that need no device, except psm3, which
 * may also be a plug-in of libfabric. UCX stays, since its shared memory can serve a job. */
static void define_for_open_mpi(struct mdx_buffer *variables, const struct mdx_linkage *linkage,
                                struct mdx_span environment)
{
    static const char *const probers[][2] = {{"mtl", "ofi,psm,psm2"}, {"btl", "ofi,usnic"}};
    struct mdx_buffer params = {0};
    struct mdx_buffer overrides = {0};
    bool known = !linkage->has_psm3_over_tcp && !provider_path(environment) &&
                 mdx_mca_finds_sites_params(linkage->libmpi) &&
                 mdx_mca_read(&params, MDX_MCA_OPEN_MPI, linkage->libmpi) == MODEX_OK &&
                 mdx_mca_read(&overrides, MDX_MCA_OVERRIDE, linkage->libmpi) == MODEX_OK;
    for (struct mdx_span variable; mdx_read_until(&environment, '\0', &variable);)
        mdx_mca_add_variable(&params, variable, "OMPI_MCA_", "");
    if (known && !params.failed && !params_choose(mdx_buffer_span(&params)) &&
        !params_choose(mdx_buffer_span(&overrides)))
        for (size_t i = 0; i < MDX_COUNT(probers); i++)
            if (!mdx_mca_sets(mdx_buffer_span(&overrides), probers[i][0]))
                exclude(variables, mdx_buffer_span(&params), probers[i][0], probers[i][1]);
    mdx_buffer_free(&params);
    mdx_buffer_free(&overrides);
}

static bool needs_device(const char *provider)
{
    static const char *const patterns[] = {"*/libcxi-fi.so",
                                           "*/libefa-fi.so",
                                           "*/libmlx-fi.so",
                                           "*/libopx-fi.so",
                                           "*/libpsm*-fi.so",
                                           "*/libverbs*-fi.so",
                                           NULL};
    return matches(patterns, provider);
}

/* Among providers of one name, the first is kept, as by libfabric. */
static bool link_providers(const glob_t *providers, const char *folder)
{
    char link[PATH_MAX];
    bool linked = mkdir(folder, S_IRWXU) == 0;
    for (size_t i = 0; linked && i < providers->gl_pathc; i++) {
        const char *provider = providers->gl_pathv[i];
        linked = needs_device(provider) ||
                 (snprintf(link, sizeof link, "%s/%s", folder, basename(provider)) < PATH_MAX &&
                  (symlink(provider, link) == 0 || errno == EEXIST));
    }
    return linked;
}

/* False unless `path` is a plain list of absolute folders, with something to leave out. */
static bool find_providers(const char *path, glob_t *providers)
{
    char pattern[PATH_MAX];
    bool is_plain = !strpbrk(path, "*?[\\");
    int flags = 0;
    for (struct mdx_span rest = mdx_text(path); is_plain && rest.size > 0; flags = GLOB_APPEND) {
        struct mdx_span folder = mdx_read_token(&rest, ':');
        is_plain =
            folder.size > 0 && folder.data[0] == '/' &&
            snprintf(pattern, sizeof pattern, "%.*s/*fi.so", MDX_SPAN_ARGS(folder)) < PATH_MAX &&
            glob(pattern, flags, NULL, providers) != GLOB_NOSPACE;
    }
    for (size_t i = 0; is_plain && i < providers->gl_pathc; i++)
        if (needs_device(providers->gl_pathv[i]))
            return true;
    return false;
}

/* Intel's libfabric loads every provider in FI_PROVIDER_PATH, whatever FI_PROVIDER says, and its
 * vars.sh sets that. The variable has no sign, since an inner job needs one too. */
static void define_for_intel_mpi(struct mdx_buffer *variables, struct mdx_span environment,
                                 const char *folder)
{
    static const char name[] = "FI_PROVIDER_PATH=";
    char own[PATH_MAX];
    glob_t providers = {0};
    const char *path = provider_path(environment);
    bool found = path && find_providers(path, &providers);
    if (found && !folder)
        mdx_define(variables, "%s(a folder with those providers that need no device)", name);
    else if (found && !strchr(folder, ':') &&
             snprintf(own, sizeof own, "%s/providers", folder) < PATH_MAX &&
             link_providers(&providers, own))
        mdx_define(variables, "%s%s", name, own);
    globfree(&providers);
}

void mdx_define_for_absent_fabric(struct mdx_buffer *variables, const struct mdx_linkage *linkage,
                                  struct mdx_span environment, const char *folder)
{
    /* A wrapper could make the user's choice after ours. */
    if (!linkage->is_direct || !(linkage->is_open_mpi || linkage->is_intel_mpi) ||
        environment_chooses(environment) || has_fabric())
        return;
    if (linkage->is_open_mpi)
        define_for_open_mpi(variables, linkage, environment);
    else
        define_for_intel_mpi(variables, environment, folder);
}
