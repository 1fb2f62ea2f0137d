#include "runtime/program.h"

#include "base/error.h"
#include "base/text.h"
#include "door/linkage.h"
#include "door/proc_info.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STRING_PAGES_MAX = 32 }; /* execve's */

static bool join(char path[PATH_MAX], const char *folder, struct mdx_span name)
{
    bool absolute = name.size > 0 && name.data[0] == '/';
    return snprintf(path, PATH_MAX, "%s%s%.*s", absolute ? "" : folder,
                    absolute || name.size == 0 ? "" : "/", MDX_SPAN_ARGS(name)) < PATH_MAX;
}

static bool lies_in(const char *folder, struct mdx_span name, char path[PATH_MAX])
{
    char file[PATH_MAX];
    return join(file, folder, name) && mdx_program_locate(file, path) == MODEX_OK;
}

static bool lies_on(struct mdx_span folders, const char *base, struct mdx_span name,
                    char path[PATH_MAX])
{
    char folder[PATH_MAX];
    while (folders.size > 0)
        if (join(folder, base, mdx_read_token(&folders, ':')) && lies_in(folder, name, path))
            return true;
    return false;
}

static struct mdx_span search_path(struct mdx_span variables)
{
    const char *ours = getenv("PATH");
    struct mdx_span folders = mdx_text(ours ? ours : "/usr/bin:/bin");
    for (struct mdx_span variable; mdx_read_until(&variables, '\0', &variable);)
        if (mdx_skip(&variable, "PATH="))
            folders = variable;
    return folders;
}

static modex_status_t locate(const struct mdx_found_program *found,
                             const struct mdx_spawn_program *program, const char *base,
                             struct mdx_span name, char path[PATH_MAX])
{
    if (lies_on(program->path, base, name, path) ||
        (!mdx_contains(name, '/') &&
         lies_on(search_path(mdx_buffer_span(&found->variables)), found->folder, name, path)) ||
        lies_in(found->folder, name, path) || lies_in(base, name, path))
        return MODEX_OK;
    return mdx_fail(MODEX_NOT_FOUND, "there is no program \"%s\" that can be run",
                    mdx_escape(name).text);
}

/* A failed exec could no longer be the parent's error, and would end the job. */
static modex_status_t check_interpreter(const char *folder, const char *path)
{
    char found[PATH_MAX];
    struct mdx_phrase interpreter = mdx_program_interpreter(path);
    if (!*interpreter.text || lies_in(folder, mdx_text(interpreter.text), found))
        return MODEX_OK;
    return mdx_fail(MODEX_NOT_FOUND, "\"%s\" needs the interpreter \"%s\", which cannot be run",
                    mdx_escape(mdx_text(path)).text, mdx_escape(mdx_text(interpreter.text)).text);
}

static modex_status_t check_lengths(struct mdx_span strings)
{
    size_t most = STRING_PAGES_MAX * (size_t)getpagesize() - 1;
    for (struct mdx_span string; mdx_read_until(&strings, '\0', &string);)
        if (string.size > most)
            return mdx_fail(MODEX_TOO_BIG, "an argument or variable has at most %zu bytes, not %zu",
                            most, string.size);
    return MODEX_OK;
}

static modex_status_t find_folder(struct mdx_found_program *found, const char *base,
                                  struct mdx_span name)
{
    char folder[PATH_MAX];
    struct stat file;
    if (!join(folder, base, name) || stat(folder, &file) != 0 || !S_ISDIR(file.st_mode) ||
        access(folder, X_OK) != 0)
        return mdx_fail(MODEX_NOT_FOUND, "there is no folder \"%s\" that can be entered",
                        mdx_escape(mdx_text(folder)).text);
    found->folder = strdup(folder);
    return found->folder ? MODEX_OK : mdx_no_memory();
}

static modex_status_t list_words(struct mdx_found_program *found, const char *path,
                                 struct mdx_span arguments)
{
    mdx_write_string(&found->text, mdx_text(path));
    mdx_write(&found->text, arguments);
    size_t count = 0;
    for (size_t at = 0; at < found->text.size; at++)
        count += found->text.data[at] == '\0';
    found->words = found->text.failed ? NULL : (char **)calloc(count + 1, sizeof *found->words);
    if (!found->words)
        return mdx_no_memory();
    char *word = (char *)found->text.data;
    for (size_t i = 0; i < count; i++, word += strlen(word) + 1)
        found->words[i] = word;
    return MODEX_OK;
}

modex_status_t mdx_program_find(struct mdx_found_program *found,
                                const struct mdx_spawn_program *program, const char *folder,
                                struct mdx_span variables)
{
    char ours[PATH_MAX];
    char path[PATH_MAX];
    struct mdx_cpus cpus;
    struct mdx_span arguments = program->words;
    struct mdx_span name = mdx_read_token(&arguments, '\0');
    if (!folder)
        folder = getcwd(ours, sizeof ours) ? ours : ".";
    mdx_write(&found->variables, variables);
    mdx_write(&found->variables, program->variables);
    modex_status_t status = find_folder(found, folder, program->folder);
    if (status == MODEX_OK)
        status = locate(found, program, folder, name, path);
    if (status == MODEX_OK)
        status = check_interpreter(found->folder, path);
    if (status == MODEX_OK)
        status = check_lengths(arguments);
    if (status == MODEX_OK)
        status = check_lengths(program->variables);
    if (status == MODEX_OK)
        status = list_words(found, path, arguments);
    if (status == MODEX_OK)
        status = mdx_cpus_allowed(&cpus);
    if (status != MODEX_OK)
        return status;
    mdx_proc_info_write(&found->proc_info, &cpus, false, found->folder, found->words);
    return found->proc_info.failed || found->variables.failed ? mdx_no_memory() : MODEX_OK;
}

void mdx_found_program_free(struct mdx_found_program *found)
{
    free((void *)found->words);
    free(found->folder);
    mdx_buffer_free(&found->text);
    mdx_buffer_free(&found->variables);
    mdx_buffer_free(&found->proc_info);
}
