#include "runtime/output_files.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/identity.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

/* Hydra counts jobs from 0. */
static void expand(struct mdx_buffer *path, struct mdx_span pattern, int job, int rank)
{
    while (pattern.size > 0)
        if (mdx_skip(&pattern, "%r")) {
            mdx_printf(path, "%d", rank);
        } else if (mdx_skip(&pattern, "%g")) {
            mdx_printf(path, "%d", job - 1);
        } else if (mdx_skip(&pattern, "%h")) {
            mdx_printf(path, "%s", mdx_this_host().text);
        } else {
            mdx_write(path, mdx_span(pattern.data, 1));
            if (!mdx_skip(&pattern, "%%"))
                mdx_advance(&pattern, 1);
        }
}

/* A failure shows when the file is opened. */
static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, ACCESSPERMS);
        *slash = '/';
    }
}

modex_status_t mdx_output_file_open(const struct mdx_output_files *files, int index, int job,
                                    int rank, int *fd)
{
    struct mdx_buffer path = {0};
    if (files->patterns[index])
        expand(&path, mdx_text(files->patterns[index]), job, rank);
    else
        mdx_printf(&path, "%.*s/%d/rank.%0*d/%s", MDX_SPAN_ARGS(files->folder), job,
                   job == 1 ? snprintf(NULL, 0, "%d", files->size) : 1, rank,
                   index == 0 ? "stdout" : "stderr");
    mdx_write_zeros(&path, 1);
    modex_status_t status = mdx_buffer_status(&path);
    if (status == MODEX_OK) {
        const char *name = (char *)path.data;
        if (!files->patterns[index])
            make_folders((char *)path.data);
        /* Output and errors may name one file, and a spawned rank that of the first job's. */
        *fd = open(name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (job == 1 ? O_TRUNC : 0),
                   DEFFILEMODE);
        if (*fd < 0)
            status = mdx_fail(MODEX_SYSTEM, "cannot write a rank's output to \"%s\": %s",
                              mdx_escape(mdx_text(name)).text, strerror(errno));
    }
    mdx_buffer_free(&path);
    return status;
}
