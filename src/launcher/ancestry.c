#include "launcher/ancestry.h"

#include "base/settings.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CHUNK = 16384 };

bool mdx_process_read(pid_t pid, const char *name, struct mdx_buffer *content)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    content->size = 0;
    ssize_t got;
    do {
        uint8_t *room = mdx_buffer_reserve(content, CHUNK);
        got = room ? read(fd, room, CHUNK) : -1;
        if (got == 0)
            *room = '\0';
        content->size += got > 0 ? (size_t)got : 0;
    } while (got > 0);
    close(fd);
    return got == 0;
}

pid_t mdx_process_parent(pid_t pid, struct mdx_buffer *scratch)
{
    int parent = 0;
    if (!mdx_process_read(pid, "status", scratch))
        return 0;
    for (struct mdx_span rest = mdx_buffer_span(scratch), line; mdx_read_until(&rest, '\n', &line);)
        if (mdx_skip(&line, "PPid:\t") && mdx_parse_int(line, 0, INT_MAX, &parent))
            break;
    return parent;
}

bool mdx_ancestor_next(struct mdx_ancestor *ancestor)
{
    ancestor->pid =
        ancestor->pid ? mdx_process_parent(ancestor->pid, &ancestor->environment) : getppid();
    return ancestor->pid > 0 && mdx_process_read(ancestor->pid, "environ", &ancestor->environment);
}

void mdx_ancestor_free(struct mdx_ancestor *ancestor)
{
    mdx_buffer_free(&ancestor->environment);
}

static struct mdx_span value_in(struct mdx_span environment, const char *name)
{
    for (struct mdx_span variable; mdx_read_until(&environment, '\0', &variable);)
        if (mdx_skip(&variable, name) && mdx_skip(&variable, "="))
            return variable;
    return mdx_text("");
}

bool mdx_ancestor_shares(const struct mdx_ancestor *ancestor, const char *const *names)
{
    for (; *names; names++) {
        const char *ours = mdx_variable(*names);
        if (!mdx_is(value_in(mdx_buffer_span(&ancestor->environment), *names), ours ? ours : ""))
            return false;
    }
    return true;
}

/* A line of maps is "START-END MODE OFFSET DEVICE INODE PATH". Gives "DEVICE INODE". */
static struct mdx_span file_of(struct mdx_span line)
{
    for (int skipped = 0; skipped < 3; skipped++)
        mdx_read_token(&line, ' ');
    struct mdx_span device = mdx_read_token(&line, ' ');
    struct mdx_span inode = mdx_read_token(&line, ' ');
    return mdx_span(device.data, inode.size ? device.size + 1 + inode.size : 0);
}

static struct mdx_span file_at(struct mdx_span maps, uintptr_t address)
{
    for (struct mdx_span line; mdx_read_until(&maps, '\n', &line);) {
        char *dash;
        if (strtoull((const char *)line.data, &dash, 16) <= address &&
            address < strtoull(dash + 1, NULL, 16))
            return file_of(line);
    }
    return mdx_text("");
}

bool mdx_ancestor_has_modex(const struct mdx_ancestor *ancestor)
{
    struct mdx_buffer ours = {0};
    struct mdx_buffer theirs = {0};
    bool found = false;
    if (mdx_process_read(getpid(), "maps", &ours) &&
        mdx_process_read(ancestor->pid, "maps", &theirs)) {
        struct mdx_span file = file_at(mdx_buffer_span(&ours), (uintptr_t)mdx_ancestor_has_modex);
        struct mdx_span rest = mdx_buffer_span(&theirs);
        for (struct mdx_span line; !found && file.size > 0 && mdx_read_until(&rest, '\n', &line);)
            found = mdx_equal(file_of(line), file);
    }
    mdx_buffer_free(&ours);
    mdx_buffer_free(&theirs);
    return found;
}
