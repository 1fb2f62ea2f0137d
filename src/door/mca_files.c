#include "door/mca_files.h"

#include "base/error.h"
#include "base/settings.h"
#include "door/linkage.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { FILE_MAX = 1 << 20 };

static const struct project {
    const char *site_file, *users_file;
    const char *folder_variable, *prefix_variable;
    const char *list_variable; /* names files in place of those two */
    const char *tool;          /* by which PATH shows the installation */
    const char *package;       /* under /etc */
} projects[] = {
    [MDX_MCA_OPEN_MPI] = {"openmpi-mca-params.conf", ".openmpi/mca-params.conf", "OPAL_SYSCONFDIR",
                          "OPAL_PREFIX", "OMPI_MCA_mca_base_param_files", "ompi_info", "openmpi"},
    [MDX_MCA_OVERRIDE] = {"openmpi-mca-params-override.conf", NULL, "OPAL_SYSCONFDIR",
                          "OPAL_PREFIX", NULL, "ompi_info", "openmpi"},
    [MDX_MCA_PRRTE] = {"prte-mca-params.conf", ".prte/mca-params.conf", "PRTE_SYSCONFDIR",
                       "PRTE_PREFIX", NULL, "ompi_info", "prte"},
    [MDX_MCA_PMIX] = {"pmix-mca-params.conf", ".pmix/mca-params.conf", "PMIX_SYSCONFDIR",
                      "PMIX_PREFIX", "PMIX_MCA_mca_base_param_files", "pmix_info", "pmix"},
};

static void skip_blanks(struct mdx_span *text)
{
    while (text->size > 0 && isspace(text->data[0]))
        mdx_advance(text, 1);
}

static struct mdx_span read_name(struct mdx_span *line)
{
    skip_blanks(line);
    struct mdx_span name = mdx_span(line->data, 0);
    while (name.size < line->size && !isspace(name.data[name.size]) && name.data[name.size] != '=')
        name.size++;
    mdx_advance(line, name.size);
    skip_blanks(line);
    return name;
}

/* What stands in quotes, or else the rest of the line, or one word of it. */
static struct mdx_span read_value(struct mdx_span *line, bool one_word)
{
    skip_blanks(line);
    if (mdx_skip(line, "\""))
        return mdx_read_token(line, '"');
    if (mdx_skip(line, "'"))
        return mdx_read_token(line, '\'');
    struct mdx_span value = mdx_span(line->data, 0);
    while (value.size < line->size && !(one_word && isspace(value.data[value.size])))
        value.size++;
    mdx_advance(line, value.size);
    while (value.size > 0 && isspace(value.data[value.size - 1]))
        value.size--;
    return value;
}

/* "NAME = VALUE", or any number of "--mca NAME VALUE" and "-x NAME=VALUE". The MPI itself complains
 * of anything else. */
static void read_line(struct mdx_buffer *params, struct mdx_span line, const char *path)
{
    while (line.size > 0) {
        struct mdx_span name = read_name(&line);
        bool is_mca = mdx_is(name, "--mca") || mdx_is(name, "-mca");
        bool is_export = mdx_is(name, "--x") || mdx_is(name, "-x");
        if (mdx_skip(&name, "#") || mdx_skip(&name, "//"))
            return;
        if (is_mca || is_export)
            name = read_name(&line);
        if (!is_mca && !mdx_skip(&line, "=")) {
            if (is_export) /* ranks inherit it anyway */
                continue;
            return;
        }
        mdx_write_string(params, is_export ? mdx_text(MDX_MCA_EXPORT) : name);
        if (is_export)
            mdx_printf(params, "%.*s=", MDX_SPAN_ARGS(name));
        mdx_write_string(params, read_value(&line, is_mca || is_export));
        mdx_write_string(params, mdx_text(path));
    }
}

static void read_text(struct mdx_buffer *params, struct mdx_span text, const char *path)
{
    mdx_skip(&text, "\xef\xbb\xbf");
    for (skip_blanks(&text); text.size > 0; skip_blanks(&text))
        if (mdx_skip(&text, "/*"))
            while (text.size > 0 && !mdx_skip(&text, "*/"))
                mdx_advance(&text, 1);
        else
            read_line(params, mdx_read_token(&text, '\n'), path);
}

static modex_status_t read_file(struct mdx_buffer *params, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return MODEX_OK;
    char *bytes = malloc(FILE_MAX + 1);
    struct mdx_span text = mdx_span(bytes, bytes ? fread(bytes, 1, FILE_MAX + 1, file) : 0);
    bool valid = text.size <= FILE_MAX && !mdx_contains(text, '\0');
    modex_status_t status = bytes ? MODEX_OK : mdx_no_memory();
    if (valid)
        read_text(params, text, path);
    else
        status = mdx_fail(MODEX_INVALID, "the parameter file \"%s\" is no text, or above 1 MiB",
                          mdx_escape(mdx_text(path)).text);
    free(bytes);
    fclose(file);
    return status == MODEX_OK ? mdx_buffer_status(params) : status;
}

/* The first of the list wins, so it is read last. */
static modex_status_t read_list(struct mdx_buffer *params, const char *list)
{
    modex_status_t status = MODEX_OK;
    for (size_t end = list ? strlen(list) : 0; status == MODEX_OK && end > 0;) {
        size_t start = end;
        while (start > 0 && !strchr(",:", list[start - 1]))
            start--;
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%.*s", (int)(end - start), list + start) < PATH_MAX)
            status = read_file(params, path);
        end = start - (start > 0);
    }
    return status;
}

MDX_PRINTF(2, 3) static bool exists(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX && access(path, F_OK) == 0;
}

/* The folder is compiled into the library. It is PREFIX/etc, but for Debian's and Fedora's. */
static bool find_site_file(const struct project *project, const char *name, const char *library,
                           char path[PATH_MAX])
{
    const char *folder = mdx_variable(project->folder_variable);
    const char *prefix = mdx_variable(project->prefix_variable);
    char tool[PATH_MAX];
    char real[PATH_MAX];
    struct utsname system;
    if (folder || prefix)
        return folder ? exists(path, "%s/%s", folder, name)
                      : exists(path, "%s/etc/%s", prefix, name);
    if ((!*library && mdx_program_locate(project->tool, tool) != MODEX_OK) ||
        !realpath(*library ? library : tool, real) || uname(&system) != 0)
        return false;
    if (exists(path, "%.*s/../etc/%s", (int)(strrchr(real, '/') - real), real, name))
        return true;
    bool is_packaged = strncmp(real, "/usr/lib", strlen("/usr/lib")) == 0 ||
                       strncmp(real, "/usr/bin/", strlen("/usr/bin/")) == 0;
    return is_packaged && (exists(path, "/etc/%s/%s", project->package, name) ||
                           exists(path, "/etc/%s-%s/%s", project->package, system.machine, name));
}

bool mdx_mca_find_host_file(enum mdx_mca_files which, const char *library, char path[PATH_MAX])
{
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%s-default-hostfile", projects[which].package);
    return find_site_file(&projects[which], name, library, path);
}

modex_status_t mdx_mca_read(struct mdx_buffer *params, enum mdx_mca_files which,
                            const char *library)
{
    const struct project *project = &projects[which];
    const char *list = project->list_variable ? mdx_variable(project->list_variable) : NULL;
    const char *home = mdx_variable("HOME");
    char path[PATH_MAX];
    modex_status_t status = read_list(params, list);
    if (!list && find_site_file(project, project->site_file, library, path))
        status = read_file(params, path);
    if (status == MODEX_OK && !list && home && project->users_file &&
        exists(path, "%s/%s", home, project->users_file))
        status = read_file(params, path);
    if (status == MODEX_OK && which == MDX_MCA_OPEN_MPI) /* what mpirun's --tune sets */
        status = read_list(params, mdx_variable("OMPI_MCA_mca_base_envar_file_prefix"));
    return status;
}

bool mdx_mca_finds_sites_params(const char *library)
{
    const struct project *project = &projects[MDX_MCA_OPEN_MPI];
    char path[PATH_MAX];
    return find_site_file(project, project->site_file, library, path);
}

void mdx_mca_add_variable(struct mdx_buffer *params, struct mdx_span variable, const char *prefix,
                          const char *origin)
{
    if (!mdx_skip(&variable, prefix))
        return;
    mdx_write_string(params, mdx_read_token(&variable, '='));
    mdx_write_string(params, variable);
    mdx_write_string(params, mdx_text(origin));
}

bool mdx_mca_next(struct mdx_span *params, struct mdx_mca_param *param)
{
    struct mdx_span name;
    struct mdx_span value;
    struct mdx_span file;
    if (!mdx_read_until(params, '\0', &name) || !mdx_read_until(params, '\0', &value) ||
        !mdx_read_until(params, '\0', &file))
        return false;
    *param = (struct mdx_mca_param){(const char *)name.data, (const char *)value.data,
                                    (const char *)file.data};
    return true;
}

bool mdx_mca_sets(struct mdx_span params, const char *name)
{
    for (struct mdx_mca_param param; mdx_mca_next(&params, &param);)
        if (strcmp(param.name, name) == 0)
            return true;
    return false;
}
