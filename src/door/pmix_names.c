/* PMIx's publish, lookup and unpublish. Each key is one request to the hub. */
#include "door/pmix_upcall.h"

#include <stdio.h>
#include <stdlib.h>

/* One upcall. Its requests end on our thread, while libpmix's may still be asking. */
struct batch {
    pmix_op_cbfunc_t done;
    pmix_lookup_cbfunc_t looked_up;
    void *context;
    int process;
    enum mdx_name_range range; /* in which the publishers must be */
    pthread_mutex_t lock;
    size_t open;   /* requests, and 1 while more may follow */
    size_t enough; /* of the names, to end the look-up early */
    size_t count, found;
    bool concluded;
    pmix_status_t status;
    pmix_pdata_t names[];
};

static struct batch *new_batch(const pmix_proc_t *asker, size_t count, void *context)
{
    struct batch *batch = calloc(1, sizeof *batch + count * sizeof *batch->names);
    if (!batch)
        return NULL;
    batch->context = context;
    batch->process = mdx_helper_process(asker);
    pthread_mutex_init(&batch->lock, NULL);
    batch->open = 1;
    batch->count = batch->enough = count;
    return batch;
}

static void conclude_lookup(const struct batch *batch)
{
    pmix_pdata_t *found = calloc(batch->count + 1, sizeof *found);
    size_t count = 0;
    for (size_t i = 0; found && i < batch->count; i++)
        if (batch->names[i].value.type != PMIX_UNDEF)
            found[count++] = batch->names[i];
    batch->looked_up(!found  ? PMIX_ERR_NOMEM
                     : count ? PMIX_SUCCESS
                             : batch->status,
                     count ? found : NULL, count, batch->context);
    free(found);
}

/* `name` is what a look-up has found, or NULL. */
static void settle(struct batch *batch, pmix_status_t status, size_t index,
                   const pmix_pdata_t *name)
{
    pthread_mutex_lock(&batch->lock);
    if (name) {
        batch->names[index].proc = name->proc;
        batch->names[index].value = name->value;
        batch->found++;
    }
    if (batch->status == PMIX_SUCCESS)
        batch->status = status;
    bool last = --batch->open == 0;
    if (!batch->concluded && (last || (name && batch->found == batch->enough))) {
        batch->concluded = true;
        if (batch->looked_up)
            conclude_lookup(batch);
        else
            batch->done(batch->status, batch->context);
    }
    pthread_mutex_unlock(&batch->lock);
    for (size_t i = 0; last && i < batch->count; i++)
        mdx_helper.server.lib.Value_destruct(&batch->names[i].value);
    if (last)
        free(batch);
}

static bool is_in_range(const struct batch *batch, int publisher, pmix_proc_t *name)
{
    pmix_proc_t asker;
    int askers_host = mdx_helper_name(batch->process, &asker);
    int host = mdx_helper_name(publisher, name);
    return publisher == MDX_UNKNOWN_PUBLISHER ||
           (batch->range == MDX_FOR_JOB       ? strcmp(asker.nspace, name->nspace) == 0
            : batch->range == MDX_FOR_HOST    ? host == askers_host
            : batch->range == MDX_FOR_PROCESS ? publisher == batch->process
                                              : true);
}

static void end_request(const struct mdx_upcall *upcall, pmix_status_t status,
                        struct mdx_buffer *answer)
{
    struct batch *batch = upcall->state;
    pmix_pdata_t name = {0};
    if (status == PMIX_SUCCESS && batch->looked_up)
        status = is_in_range(batch, upcall->publisher, &name.proc)
                     ? mdx_pmix_read_value(mdx_buffer_span(answer), &name.value)
                     : PMIX_ERR_NOT_FOUND;
    settle(batch, status, upcall->index, status == PMIX_SUCCESS && batch->looked_up ? &name : NULL);
}

/* `request` has the kind, the terms and the time-out. */
static void send_request(struct batch *batch, struct mdx_request request, size_t index,
                         const char *key, const pmix_value_t *value)
{
    struct mdx_buffer body = {0};
    pmix_status_t status = value ? mdx_pmix_write_value(&body, *value) : PMIX_SUCCESS;
    if (body.failed)
        status = PMIX_ERR_NOMEM;
    pthread_mutex_lock(&batch->lock);
    batch->open++;
    pthread_mutex_unlock(&batch->lock);
    request.process = batch->process;
    request.key = mdx_text(key);
    request.value = mdx_buffer_span(&body);
    if (status == PMIX_SUCCESS)
        status = mdx_helper_request(
            (struct mdx_upcall){end_request, .index = index, .state = batch}, request);
    mdx_buffer_free(&body);
    if (status == PMIX_SUCCESS)
        return;
    pthread_mutex_lock(&batch->lock);
    batch->open--;
    batch->status = status;
    pthread_mutex_unlock(&batch->lock);
}

static enum mdx_name_range range_of(const pmix_info_t settings[], size_t count)
{
    uint32_t range = mdx_pmix_number(mdx_pmix_setting(settings, count, PMIX_RANGE), 0);
    return range == PMIX_RANGE_NAMESPACE    ? MDX_FOR_JOB
           : range == PMIX_RANGE_LOCAL      ? MDX_FOR_HOST
           : range == PMIX_RANGE_PROC_LOCAL ? MDX_FOR_PROCESS
                                            : MDX_FOR_ALL;
}

/* Keys that start with "pmix" are settings. */
static pmix_status_t on_publish(const pmix_proc_t *publisher, const pmix_info_t entries[],
                                size_t count, pmix_op_cbfunc_t done, void *context)
{
    struct batch *batch = new_batch(publisher, 0, context);
    if (!batch)
        return PMIX_ERR_NOMEM;
    batch->done = done;
    uint32_t life =
        mdx_pmix_number(mdx_pmix_setting(entries, count, PMIX_PERSISTENCE), PMIX_PERSIST_APP);
    struct mdx_request request = {
        MDX_NAME_PUBLISH,
        .name = {range_of(entries, count), .read_once = life == PMIX_PERSIST_FIRST_READ,
                 .ends_with_job = life == PMIX_PERSIST_PROC || life == PMIX_PERSIST_APP}};
    for (size_t i = 0; i < count; i++)
        if (strncmp(entries[i].key, "pmix", strlen("pmix")) != 0)
            send_request(batch, request, 0, entries[i].key, &entries[i].value);
    settle(batch, PMIX_SUCCESS, 0, NULL);
    return PMIX_SUCCESS;
}

static pmix_status_t on_lookup(const pmix_proc_t *asker, char **keys, const pmix_info_t settings[],
                               size_t setting_count, pmix_lookup_cbfunc_t looked_up, void *context)
{
    size_t count = 0;
    while (keys && keys[count])
        count++;
    struct batch *batch = count ? new_batch(asker, count, context) : NULL;
    if (!batch)
        return count ? PMIX_ERR_NOMEM : PMIX_ERR_BAD_PARAM;
    batch->looked_up = looked_up;
    batch->range = range_of(settings, setting_count);
    /* A flag, or how many names to wait for, with 0 for all. */
    const pmix_value_t *wait = mdx_pmix_setting(settings, setting_count, PMIX_WAIT);
    bool is_flag = wait && (wait->type == PMIX_BOOL || wait->type == PMIX_UNDEF);
    if (wait && !is_flag && mdx_pmix_number(wait, 0) > 0)
        batch->enough = mdx_pmix_number(wait, 0);
    bool waits = wait && (!is_flag || mdx_pmix_number(wait, 0));
    struct mdx_request request = {waits ? MDX_NAME_AWAIT : MDX_NAME_LOOKUP,
                                  .timeout_ms = mdx_pmix_timeout_ms(settings, setting_count)};
    for (size_t i = 0; i < count; i++)
        snprintf(batch->names[i].key, sizeof batch->names[i].key, "%s", keys[i]);
    /* An early answer frees `keys`. */
    for (size_t i = 0; i < count; i++)
        send_request(batch, request, i, batch->names[i].key, NULL);
    settle(batch, PMIX_SUCCESS, 0, NULL);
    return PMIX_SUCCESS;
}

static pmix_status_t on_unpublish(const pmix_proc_t *asker, char **keys,
                                  const pmix_info_t settings[], size_t count, pmix_op_cbfunc_t done,
                                  void *context)
{
    (void)settings, (void)count;
    struct batch *batch = new_batch(asker, 0, context);
    if (!batch)
        return PMIX_ERR_NOMEM;
    batch->done = done;
    if (!keys || !*keys)
        send_request(batch, (struct mdx_request){.kind = MDX_NAME_UNPUBLISH_ALL}, 0, "*", NULL);
    for (; keys && *keys; keys++)
        send_request(batch, (struct mdx_request){.kind = MDX_NAME_UNPUBLISH}, 0, *keys, NULL);
    settle(batch, PMIX_SUCCESS, 0, NULL);
    return PMIX_SUCCESS;
}

void mdx_pmix_serve_names(pmix_server_module_t *upcalls)
{
    upcalls->publish = on_publish;
    upcalls->lookup = on_lookup;
    upcalls->unpublish = on_unpublish;
}
