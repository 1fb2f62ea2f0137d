#include "pmix_shim/names.h"

#include "base/dict.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/text.h"
#include "pmix_shim/client.h"
#include "pmix_shim/value.h"

#include <stdio.h>
#include <stdlib.h>

/* A plain string is published as its text, so that any other MPI reads it. All else has one of
 * these in front. */
static const char lasting_mark[] = "\0value";
static const char read_once_mark[] = "\0once";

/* The names that this process has published, by their keys; under the lock. */
static struct mdx_dict published;

static struct mdx_phrase name_for(const char *key, bool for_job_only)
{
    struct mdx_phrase name;
    snprintf(name.text, sizeof name.text, "%s%s%.*s",
             for_job_only ? modex_job_id(mdx_pmix.job) : "", for_job_only ? " " : "",
             PMIX_MAX_KEYLEN, key);
    return name;
}

static pmix_status_t read_range(MDX_SETTINGS, bool *for_job_only)
{
    uint32_t range = mdx_pmix_number(mdx_pmix_setting(settings, setting_count, PMIX_RANGE), 0);
    *for_job_only = range == PMIX_RANGE_NAMESPACE;
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    return range == PMIX_RANGE_LOCAL || range == PMIX_RANGE_PROC_LOCAL
               ? mdx_pmix_refuse("a name for one host or process")
               : PMIX_SUCCESS;
}

static pmix_status_t write_value(struct mdx_buffer *out, const pmix_value_t *value, bool read_once)
{
    if (!read_once && value->type == PMIX_STRING && value->data.string) {
        mdx_write(out, mdx_text(value->data.string));
        return out->failed ? PMIX_ERR_NOMEM : PMIX_SUCCESS;
    }
    mdx_write(out, read_once ? mdx_span(read_once_mark, sizeof read_once_mark)
                             : mdx_span(lasting_mark, sizeof lasting_mark));
    pmix_status_t status = mdx_value_write(out, value);
    return status == PMIX_ERR_NOT_SUPPORTED ? mdx_pmix_refuse("a value of this type") : status;
}

static bool skip_mark(struct mdx_span *in, const char *mark, size_t size)
{
    return in->size >= size && memcmp(in->data, mark, size) == 0 &&
           mdx_read_span(in, size, &(struct mdx_span){0});
}

static pmix_status_t read_value(struct mdx_span in, pmix_value_t *value, bool *read_once)
{
    *read_once = skip_mark(&in, read_once_mark, sizeof read_once_mark);
    if (*read_once || skip_mark(&in, lasting_mark, sizeof lasting_mark))
        return mdx_value_read(in, value);
    *value = (pmix_value_t){PMIX_STRING, .data.string = strndup((const char *)in.data, in.size)};
    return value->data.string ? PMIX_SUCCESS : PMIX_ERR_NOMEM;
}

static pmix_status_t publish(modex_t *side, const pmix_info_t *entry, bool for_job_only,
                             bool read_once)
{
    struct mdx_buffer value = {0};
    struct mdx_phrase name = name_for(entry->key, for_job_only);
    pmix_status_t status = write_value(&value, &entry->value, read_once);
    if (status == PMIX_SUCCESS)
        status = mdx_pmix_status(modex_name_publish_bytes(side, name.text, value.data, value.size),
                                 "PMIx_Publish");
    mdx_buffer_free(&value);
    pthread_mutex_lock(&mdx_pmix.lock);
    if (status == PMIX_SUCCESS &&
        mdx_dict_set(&published, (struct mdx_entry){.key = mdx_text(name.text)}) != MODEX_OK)
        status = PMIX_ERR_NOMEM;
    pthread_mutex_unlock(&mdx_pmix.lock);
    return status;
}

/* Keys that start with "pmix" are settings. */
pmix_status_t mdx_serve_Publish(const pmix_info_t *entries, size_t count)
{
    modex_t *side = NULL;
    bool for_job_only;
    bool read_once = mdx_pmix_number(mdx_pmix_setting(entries, count, PMIX_PERSISTENCE),
                                     PMIX_PERSIST_APP) == PMIX_PERSIST_FIRST_READ;
    pmix_status_t status = read_range(entries, count, &for_job_only);
    if (status == PMIX_SUCCESS)
        status = mdx_pmix_status(mdx_pmix_open_side_handle(&side), "PMIx_Publish");
    for (size_t i = 0; status == PMIX_SUCCESS && i < count; i++)
        if (strncmp(entries[i].key, "pmix", strlen("pmix")) != 0)
            status = publish(side, &entries[i], for_job_only, read_once);
    modex_finalize(side);
    return status;
}

/* Only the wait is cut short. A removal that had timed out would still be carried out. */
static modex_status_t ask_briefly(modex_t *side, const char *name, bool wait, modex_bytes_t *bytes)
{
    modex_status_t status = wait ? modex_set_timeout(side, MDX_RETRY_MS / 1e3) : MODEX_OK;
    if (status == MODEX_OK)
        status = modex_name_lookup_bytes(side, name, wait, bytes);
    modex_set_timeout(side, mdx_pmix.timeout_ms / 1e3);
    return status;
}

/* Of those who find a name that is to be read once, the one that removes it has it. */
static pmix_status_t take(modex_t *side, const char *name, bool wait, pmix_value_t *value)
{
    pmix_status_t status;
    do {
        modex_bytes_t bytes = {0};
        bool read_once = false;
        status = mdx_pmix_status(ask_briefly(side, name, wait, &bytes), "PMIx_Lookup");
        if (status == PMIX_SUCCESS)
            status = read_value(mdx_span(bytes.data, bytes.size), value, &read_once);
        if (status != PMIX_SUCCESS || !read_once)
            return status;
        status = mdx_pmix_status(modex_name_unpublish(side, name), "PMIx_Lookup");
        if (status != PMIX_SUCCESS)
            mdx_items_release(PMIX_VALUE, value, 1);
    } while (wait && status == PMIX_ERR_NOT_FOUND);
    return status;
}

/* Open MPI would wait for ten minutes in silence. */
static void give_notice(const char *key)
{
    const char *last = strrchr(key, ':');
    if (last && strcmp(last, ":accept") == 0)
        mdx_say("rank %u waits in MPI_Comm_connect, and no rank has accepted; on the PMIx shim, "
                "jobs that were started separately cannot connect",
                mdx_pmix.me.rank);
}

/* The narrower range comes first. A request waits for one name, so the wait for the wider one is
 * broken off now and then. Who has published a name is not known. */
static pmix_status_t look_up(modex_t *side, pmix_pdata_t *wanted, bool wait, uint32_t timeout_ms)
{
    wanted->proc = (pmix_proc_t){.rank = PMIX_RANK_UNDEF};
    for (uint64_t tries = 1;; tries++) {
        pmix_status_t status = take(side, name_for(wanted->key, true).text, false, &wanted->value);
        if (status == PMIX_ERR_NOT_FOUND)
            status = take(side, name_for(wanted->key, false).text, wait, &wanted->value);
        if (status != PMIX_ERR_TIMEOUT || !wait ||
            (timeout_ms && tries * MDX_RETRY_MS >= timeout_ms))
            return status;
        if (tries == MDX_CONNECT_NOTICE_MS / MDX_RETRY_MS)
            give_notice(wanted->key);
    }
}

pmix_status_t mdx_serve_Lookup(pmix_pdata_t *names, size_t count, MDX_SETTINGS)
{
    modex_t *side = NULL;
    bool for_job_only;
    /* A flag, or how many names to wait for, with 0 for all. */
    const pmix_value_t *wait = mdx_pmix_setting(settings, setting_count, PMIX_WAIT);
    bool waits = wait && (wait->type != PMIX_BOOL || wait->data.flag);
    uint32_t timeout_ms = mdx_pmix_timeout_ms(settings, setting_count);
    size_t found = 0;
    pmix_status_t status = read_range(settings, setting_count, &for_job_only);
    if (status == PMIX_SUCCESS)
        status = mdx_pmix_status(mdx_pmix_open_side_handle(&side), "PMIx_Lookup");
    for (size_t i = 0; (status == PMIX_SUCCESS || status == PMIX_ERR_NOT_FOUND) && i < count; i++) {
        status = look_up(side, &names[i], waits, timeout_ms ? timeout_ms : mdx_pmix.timeout_ms);
        found += status == PMIX_SUCCESS;
    }
    modex_finalize(side);
    return found > 0 ? PMIX_SUCCESS : status;
}

static void list_name(const struct mdx_entry *entry, void *names)
{
    mdx_write_string(names, entry->key);
}

/* Only a process's own names are its to remove. No keys mean all of them. */
static pmix_status_t choose_names(char *const *keys, struct mdx_buffer *names)
{
    pmix_status_t status = PMIX_SUCCESS;
    pthread_mutex_lock(&mdx_pmix.lock);
    if (!keys || !*keys) {
        mdx_dict_visit(&published, list_name, names);
        mdx_dict_clear(&published);
    }
    for (; keys && *keys; keys++) {
        struct mdx_phrase name = name_for(*keys, true);
        if (!mdx_dict_find(&published, mdx_text(name.text)))
            name = name_for(*keys, false);
        if (mdx_dict_remove(&published, mdx_text(name.text)))
            mdx_write_string(names, mdx_text(name.text));
        else
            status = PMIX_ERR_NOT_FOUND;
    }
    pthread_mutex_unlock(&mdx_pmix.lock);
    return names->failed ? PMIX_ERR_NOMEM : status;
}

pmix_status_t mdx_serve_Unpublish(char *const *keys, MDX_SETTINGS)
{
    (void)settings, (void)setting_count;
    struct mdx_buffer names = {0};
    modex_t *side = NULL;
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    pmix_status_t chosen = choose_names(keys, &names);
    modex_status_t status = mdx_pmix_open_side_handle(&side);
    struct mdx_span rest = mdx_buffer_span(&names);
    for (struct mdx_span name; status == MODEX_OK && mdx_read_until(&rest, '\0', &name);) {
        status = modex_name_unpublish(side, (const char *)name.data);
        status = status == MODEX_NOT_FOUND ? MODEX_OK : status; /* it was to be read once */
    }
    pmix_status_t removed = mdx_pmix_status(status, "PMIx_Unpublish");
    modex_finalize(side);
    mdx_buffer_free(&names);
    return removed == PMIX_SUCCESS ? chosen : removed;
}

void mdx_pmix_forget_names(void)
{
    mdx_dict_clear(&published);
}
