#include "base/notice.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { PATIENCE_MS = 100 };

static atomic_int unwritten;

static void *write_line(void *line)
{
    mdx_say("%s", (const char *)line);
    free(line);
    unwritten--;
    return NULL;
}

void mdx_notice(const char *line)
{
    pthread_t thread;
    char *copy = strdup(line);
    unwritten++;
    if (copy && mdx_thread_start(&thread, write_line, copy) == MODEX_OK) {
        pthread_detach(thread);
    } else {
        mdx_say("%s", line);
        free(copy);
        unwritten--;
    }
    for (int waited = 0; unwritten > 0 && waited < PATIENCE_MS; waited++)
        mdx_sleep_ms(1);
}

void mdx_notices_finish(void)
{
    while (unwritten > 0)
        mdx_sleep_ms(PATIENCE_MS);
}
