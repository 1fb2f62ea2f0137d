#include "base/notice.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FINISH_POLL_MS = 10 };

static atomic_int unwritten;

static void *write_line(void *line)
{
    mdx_say("%s", (const char *)line);
    free(line);
    unwritten--;
    return NULL;
}

/* A pipe that polls writable has room for a whole line. */
static bool stderr_has_room(void)
{
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
}

void mdx_notice(const char *line)
{
    pthread_t thread;
    char *copy = unwritten > 0 || !stderr_has_room() ? strdup(line) : NULL;
    unwritten++;
    if (copy && mdx_thread_start(&thread, write_line, copy) == MODEX_OK) {
        pthread_detach(thread);
    } else {
        mdx_say("%s", line);
        free(copy);
        unwritten--;
    }
}

void mdx_notices_finish(void)
{
    while (unwritten > 0)
        mdx_sleep_ms(FINISH_POLL_MS);
}
