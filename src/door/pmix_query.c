/* PMIx's queries: which jobs there are and on which hosts, and that there are no process sets. */
#include "door/pmix_upcall.h"

#include <stdlib.h>

struct results {
    struct mdx_buffer list; /* of pmix_info_t */
    struct mdx_buffer namespaces, hosts;
};

static void free_results(void *state)
{
    struct results *results = state;
    mdx_buffer_free(&results->list);
    mdx_buffer_free(&results->namespaces);
    mdx_buffer_free(&results->hosts);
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

/* libpmix 5.0.8 would answer this by an uninitialised name. No name means the first job, which has
 * every host. */
static bool list_hosts(struct mdx_buffer *out, const pmix_query_t *query)
{
    const pmix_value_t *value = mdx_pmix_setting(query->qualifiers, query->nqual, PMIX_NSPACE);
    const char *name = value && value->type == PMIX_STRING ? value->data.string : NULL;
    struct mdx_pmix_host *hosts = mdx_pmix_name_hosts(&mdx_helper.layout);
    const struct mdx_pmix_job *job;
    pthread_mutex_lock(&mdx_helper.lock);
    LIST_FOREACH (job, &mdx_helper.jobs, link)
        if (name && *name ? strcmp(name, job->description.name) == 0 : job->first == 0)
            break;
    for (int i = 0; hosts && job && i < job->layout.host_count; i++)
        mdx_printf(out, "%s%s", i ? "," : "", hosts[mdx_pmix_job_host(job, i)].name);
    pthread_mutex_unlock(&mdx_helper.lock);
    free(hosts);
    return out->size > 0 && !out->failed;
}

/* A key that we do not know is left out, and so are the hosts of a second job. */
static void answer(struct results *results, const pmix_query_t *query, const char *key)
{
    pmix_info_t result;
    if (strcmp(key, PMIX_QUERY_NAMESPACES) == 0)
        result = mdx_pmix_info(key, mdx_pmix_string((const char *)results->namespaces.data));
    else if (strcmp(key, PMIX_QUERY_NUM_PSETS) == 0)
        result = mdx_pmix_info(key, (pmix_value_t){PMIX_SIZE, .data.size = 0});
    else if (strcmp(key, PMIX_QUERY_PSET_NAMES) == 0)
        result = mdx_pmix_info(key, mdx_pmix_string(""));
    else if (strcmp(key, PMIX_QUERY_RESOLVE_NODE) == 0 && results->hosts.size == 0 &&
             list_hosts(&results->hosts, query))
        result = mdx_pmix_info(key, mdx_pmix_string((const char *)results->hosts.data));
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
            answer(results, &queries[i], *key);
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
