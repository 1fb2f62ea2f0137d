#include "door/pmix_log.h"

#include "base/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct completion {
    pmix_op_cbfunc_t done;
    void *context;
    pmix_status_t status;
};

static void *complete(void *argument)
{
    struct completion *completion = argument;
    completion->done(completion->status, completion->context);
    free(completion);
    return NULL;
}

/* libpmix 4 and 5 hold a lock during the upcall that the callback takes. */
static void complete_later(struct completion completion)
{
    pthread_t thread;
    struct completion *copy = malloc(sizeof *copy);
    if (!copy)
        return;
    *copy = completion;
    if (mdx_thread_start(&thread, complete, copy) == MODEX_OK)
        pthread_detach(thread);
    else
        free(copy);
}

/* The text is written at once, so it is out before the abort that follows it is heard. */
void mdx_pmix_log(const pmix_proc_t *process, const pmix_info_t entries[], size_t count,
                  const pmix_info_t settings[], size_t setting_count, pmix_op_cbfunc_t done,
                  void *context)
{
    (void)process, (void)settings, (void)setting_count;
    pmix_status_t status = PMIX_ERR_NOT_SUPPORTED;
    for (size_t i = 0; i < count; i++) {
        int stream = strcmp(entries[i].key, PMIX_LOG_STDERR) == 0   ? STDERR_FILENO
                     : strcmp(entries[i].key, PMIX_LOG_STDOUT) == 0 ? STDOUT_FILENO
                                                                    : -1;
        const char *text = entries[i].value.data.string;
        if (stream < 0 || entries[i].value.type != PMIX_STRING || !text)
            continue;
        bool ended = *text && text[strlen(text) - 1] == '\n';
        status = dprintf(stream, "%s%s", text, ended ? "" : "\n") < 0 ? PMIX_ERROR : PMIX_SUCCESS;
    }
    if (done)
        complete_later((struct completion){done, context, status});
}
