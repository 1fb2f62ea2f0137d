/* PMIx's queries. A launcher's own server answers them. Without one, as at the door, a job has no
 * process sets beyond those of MPI itself. */
#include "pmix_shim/client.h"

#include "pmix_shim/value.h"

#include <stdlib.h>

/* A key that we do not know is left out. */
static void answer(struct mdx_buffer *results, const char *key)
{
    pmix_value_t value = {PMIX_SIZE, .data.size = 0};
    if (strcmp(key, PMIX_QUERY_NAMESPACES) == 0)
        value = mdx_pmix_string(mdx_pmix.me.nspace);
    else if (strcmp(key, PMIX_QUERY_PSET_NAMES) == 0)
        value = mdx_pmix_string("");
    else if (strcmp(key, PMIX_QUERY_NUM_PSETS) != 0)
        return;
    pmix_info_t result = mdx_pmix_info(key, (pmix_value_t){0});
    if (!mdx_buffer_reserve(results, sizeof result) ||
        mdx_value_copy(&value, &result.value) != PMIX_SUCCESS)
        results->failed = true;
    else
        mdx_write(results, mdx_span(&result, sizeof result));
}

static void free_results(pmix_info_t *results, size_t count)
{
    mdx_items_release(PMIX_INFO, results, count);
    free(results);
}

pmix_status_t mdx_serve_Query_info(pmix_query_t *queries, size_t count, pmix_info_t **results,
                                   size_t *result_count)
{
    struct mdx_buffer list = {0};
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (mdx_pmix.has_server && mdx_pmix.lib.Query_info)
        return mdx_pmix.lib.Query_info(queries, count, results, result_count);
    if (!queries || !results || !result_count)
        return PMIX_ERR_BAD_PARAM;
    for (size_t i = 0; i < count; i++)
        for (char *const *key = queries[i].keys; key && *key; key++)
            answer(&list, *key);
    if (list.failed)
        free_results((void *)list.data, list.size / sizeof **results);
    *results = list.failed ? NULL : (void *)list.data;
    *result_count = list.failed ? 0 : list.size / sizeof **results;
    if (*result_count == 0)
        return list.failed ? PMIX_ERR_NOMEM : mdx_pmix_refuse("this query");
    (*results)[*result_count - 1].flags = PMIX_INFO_ARRAY_END;
    return PMIX_SUCCESS;
}

static void release(void *results)
{
    size_t count = 1;
    for (const pmix_info_t *result = results; !(result->flags & PMIX_INFO_ARRAY_END); result++)
        count++;
    free_results(results, count);
}

pmix_status_t mdx_serve_Query_info_nb(pmix_query_t *queries, size_t count,
                                      pmix_info_cbfunc_t informed, void *context)
{
    if (mdx_pmix.job && mdx_pmix.has_server)
        return mdx_pmix.lib.Query_info_nb(queries, count, informed, context);
    pmix_info_t *results = NULL;
    size_t result_count = 0;
    pmix_status_t status = informed ? mdx_serve_Query_info(queries, count, &results, &result_count)
                                    : PMIX_ERR_BAD_PARAM;
    if (status == PMIX_SUCCESS)
        informed(status, results, result_count, context, release, results);
    return status;
}
