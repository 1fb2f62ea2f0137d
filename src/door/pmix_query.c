/* PMIx's queries: which jobs there are, and that there are no process sets. */
#include "door/pmix_upcall.h"

#include <stdlib.h>

struct results {
    struct mdx_buffer list; /* of pmix_info_t */
    struct mdx_buffer namespaces;
};

static void free_results(void *state)
{
    struct results *results = state;
    mdx_buffer_free(&results->list);
    mdx_buffer_free(&results->namespaces);
    free(results);
}

static void list_namespaces(struct mdx_buffer *out)
{
    const struct mdx_pmix_job *job;
    pthread_mutex_lock(&mdx_helper.lock);
    LIST_FOREACH (job, &mdx_helper.jobs, link)
        mdx_printf(out, "%s%s", out->size ? "," : "", job->description.name);
    pthread_mutex_unlock(&mdx_helper.lock);
}

/* A key that we do not know is left out. */
static void answer(struct results *results, const char *key)
{
    pmix_info_t result;
    if (strcmp(key, PMIX_QUERY_NAMESPACES) == 0)
        result = mdx_pmix_info(key, mdx_pmix_string((const char *)results->namespaces.data));
    else if (strcmp(key, PMIX_QUERY_NUM_PSETS) == 0)
        result = mdx_pmix_info(key, (pmix_value_t){PMIX_SIZE, .data.size = 0});
    else if (strcmp(key, PMIX_QUERY_PSET_NAMES) == 0)
        result = mdx_pmix_info(key, mdx_pmix_string(""));
    else
        return;
    mdx_write(&results->list, mdx_span(&result, sizeof result));
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is libpmix's
static pmix_status_t on_query(pmix_proc_t *asker, pmix_query_t *queries, size_t count,
                              pmix_info_cbfunc_t informed, void *context)
{
    (void)asker;
    struct results *results = calloc(1, sizeof *results);
    if (!results)
        return PMIX_ERR_NOMEM;
    list_namespaces(&results->namespaces);
    for (size_t i = 0; i < count; i++)
        for (char *const *key = queries[i].keys; key && *key; key++)
            answer(results, *key);
    pmix_status_t status = results->list.failed || results->namespaces.failed ? PMIX_ERR_NOMEM
                           : results->list.size == 0 ? PMIX_ERR_NOT_SUPPORTED
                                                     : PMIX_SUCCESS;
    informed(status, (void *)results->list.data,
             status == PMIX_SUCCESS ? results->list.size / sizeof(pmix_info_t) : 0, context,
             free_results, results);
    return PMIX_SUCCESS;
}

void mdx_pmix_serve_queries(pmix_server_module_t *upcalls)
{
    upcalls->query = on_query;
}
