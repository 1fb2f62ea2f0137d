/* PMIx's log, through which Open MPI prints its errors and warnings. */
#include "pmix_shim/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

/* Of the ranks that have the very same words, the one that can publish them as a name prints. */
static bool is_said_already(const char *text)
{
    char name[sizeof "modex-pmix log " + 2 * sizeof "0123456789abcdef"];
    modex_t *side = NULL;
    if (!mdx_pmix.job || !mdx_pmix_has_links() || mdx_pmix_open_side_handle(&side) != MODEX_OK)
        return false;
    snprintf(name, sizeof name, "modex-pmix log %s %016" PRIx64, modex_job_id(mdx_pmix.job),
             (uint64_t)XXH3_64bits(text, strlen(text)));
    bool is_said = modex_name_publish(side, name, "") == MODEX_EXISTS;
    modex_finalize(side);
    return is_said;
}

/* The text is written at once, so it is out before the abort that follows it. */
pmix_status_t mdx_serve_Log(const pmix_info_t *entries, size_t count, MDX_SETTINGS)
{
    pmix_status_t status = PMIX_ERR_NOT_SUPPORTED;
    bool once = mdx_pmix_flag(settings, setting_count, PMIX_LOG_AGG);
    for (const pmix_info_t *entry = entries; entry && entry < entries + count; entry++) {
        bool is_error = strcmp(entry->key, PMIX_LOG_STDERR) == 0;
        const char *text = entry->value.type == PMIX_STRING ? entry->value.data.string : NULL;
        if (!text || (!is_error && strcmp(entry->key, PMIX_LOG_STDOUT) != 0))
            continue;
        const char *end = *text && text[strlen(text) - 1] == '\n' ? "" : "\n";
        bool is_out = (once && is_said_already(text)) ||
                      dprintf(is_error ? STDERR_FILENO : STDOUT_FILENO, "%s%s", text, end) >= 0;
        status = is_out ? PMIX_SUCCESS : PMIX_ERROR;
    }
    return status == PMIX_ERR_NOT_SUPPORTED
               ? mdx_pmix_refuse("a log other than standard output and error")
               : status;
}

pmix_status_t mdx_serve_Log_nb(const pmix_info_t *entries, size_t count, MDX_SETTINGS,
                               pmix_op_cbfunc_t done, void *context)
{
    pmix_status_t status = mdx_serve_Log(entries, count, settings, setting_count);
    if (status == PMIX_SUCCESS && done)
        done(status, context);
    return status;
}
