#include "door/proc_info.h"

#include <limits.h>
#include <unistd.h>

void mdx_proc_info_write(struct mdx_buffer *out, const struct mdx_cpus *cpus, bool bound,
                         const char *folder, char *const *program)
{
    char ours[PATH_MAX];
    size_t start = out->size;
    size_t length = strlen(program[0]) + 1;
    for (char *const *word = program + 1; *word; word++)
        length += strlen(*word) + 1;
    if (!folder)
        folder = getcwd(ours, sizeof ours) ? ours : "";
    mdx_write32(out, bound || mdx_cpus_count(cpus) < sysconf(_SC_NPROCESSORS_ONLN));
    mdx_write32(out, (uint32_t)strlen(program[0]));
    mdx_cpus_write_list(out, cpus);
    mdx_write_zeros(out, 1);
    mdx_write_string(out, mdx_text(folder));
    if (out->size - start + length <= MDX_PROC_INFO_MAX)
        for (char *const *word = program; *word; word++)
            mdx_printf(out, "%s%s", word == program ? "" : " ", *word);
    mdx_write_zeros(out, 1);
}

struct mdx_proc_info mdx_proc_info_read(struct mdx_span bytes)
{
    struct mdx_proc_info proc_info = {false, "", "", "", "", {0}};
    uint32_t bound;
    uint32_t program_length;
    struct mdx_span cpus;
    struct mdx_span folder;
    struct mdx_span line;
    if (!mdx_read32(&bytes, &bound) || !mdx_read32(&bytes, &program_length) ||
        !mdx_read_until(&bytes, '\0', &cpus) || !mdx_read_until(&bytes, '\0', &folder) ||
        !mdx_read_until(&bytes, '\0', &line))
        return proc_info;
    proc_info.bound = bound;
    proc_info.cpus = (const char *)cpus.data;
    proc_info.folder = (const char *)folder.data;
    proc_info.command_line = (const char *)line.data;
    if (mdx_read_span(&line, program_length, &proc_info.program) && mdx_skip(&line, " "))
        proc_info.arguments = (const char *)line.data;
    return proc_info;
}
