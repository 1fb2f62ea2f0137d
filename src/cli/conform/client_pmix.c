#include "cli/conform/probe.h"

#include "base/error.h"
#include "base/settings.h"

static void need_offer(struct mdx_probe *probe)
{
    if (!mdx_variable("PMIX_NAMESPACE"))
        mdx_probe_conclude(probe, MDX_SKIP, "not offered: PMIX_NAMESPACE is not set");
}

#if MDX_HAVE_PMIX

#include "launcher/libpmix.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* PMIx states no limit. This is what modex sends; 4 MiB corrupts the heap of libpmix 4. */
enum { VALUE_MAX = 1 << 20 };

static struct mdx_libpmix pmix;
static pmix_proc_t me;

static void require(struct mdx_probe *probe, pmix_status_t status, const char *call)
{
    if (status != PMIX_SUCCESS)
        mdx_probe_conclude(probe, MDX_BROKEN, "%s gives %s", call, pmix.Error_string(status));
}

/* NULL for a miss. `attribute` may be NULL. */
static pmix_value_t *fetch(struct mdx_probe *probe, pmix_rank_t rank, const char *key,
                           const char *attribute)
{
    pmix_proc_t owner = me;
    pmix_info_t info = mdx_pmix_info(attribute ? attribute : "", mdx_pmix_true());
    pmix_value_t *value = NULL;
    owner.rank = rank;
    mdx_probe_await(probe, "PMIx_Get");
    pmix_status_t status =
        pmix.Get(&owner, key, attribute ? &info : NULL, attribute ? 1 : 0, &value);
    return status == PMIX_SUCCESS ? value : NULL;
}

static void release(pmix_value_t *value)
{
    if (value)
        pmix.Value_destruct(value);
    free(value);
}

/* -1 if it is missing. */
static int job_number(struct mdx_probe *probe, const char *key)
{
    pmix_value_t *value = fetch(probe, PMIX_RANK_WILDCARD, key, PMIX_OPTIONAL);
    int number = value && value->type == PMIX_UINT32 ? (int)value->data.uint32 : -1;
    release(value);
    return number;
}

static void pmix_open(struct mdx_probe *probe)
{
    need_offer(probe);
    if (mdx_libpmix_load(&pmix) != MODEX_OK)
        mdx_probe_conclude(probe, MDX_SKIP, "offered, but not checked: %s", mdx_error());
    mdx_probe_await(probe, "PMIx_Init");
    require(probe, pmix.Init(&me, NULL, 0), "PMIx_Init");
    probe->rank = me.rank <= INT_MAX ? (int)me.rank : -1;
    probe->size = job_number(probe, PMIX_JOB_SIZE);
    probe->key_room = PMIX_MAX_KEYLEN + 1;
    probe->value_room = VALUE_MAX + 1;
    const char *client = pmix.Get_version();
    snprintf(probe->version.text, sizeof probe->version.text, "PMIx through %.*s",
             (int)strcspn(client, "(") - (strchr(client, '(') != NULL), client);
}

static bool pmix_put(struct mdx_probe *probe, const char *key, struct mdx_span value)
{
    pmix_value_t object = mdx_pmix_bytes(value.data, value.size);
    mdx_probe_await(probe, "PMIx_Put");
    return pmix.Put(PMIX_GLOBAL, key, &object) == PMIX_SUCCESS;
}

static void pmix_fence(struct mdx_probe *probe, bool collect)
{
    pmix_info_t info = mdx_pmix_info(PMIX_COLLECT_DATA, mdx_pmix_true());
    mdx_probe_await(probe, "PMIx_Commit");
    require(probe, pmix.Commit(), "PMIx_Commit");
    mdx_probe_await(probe, "PMIx_Fence");
    require(probe, pmix.Fence(NULL, 0, collect ? &info : NULL, collect ? 1 : 0), "PMIx_Fence");
}

/* Without PMIX_IMMEDIATE, a server may wait for the key to appear. */
static bool pmix_get(struct mdx_probe *probe, int owner, const char *key, bool expected)
{
    pmix_value_t *value = fetch(probe, (pmix_rank_t)owner, key, expected ? NULL : PMIX_IMMEDIATE);
    if (!value)
        return false;
    if (value->type != PMIX_BYTE_OBJECT)
        mdx_probe_conclude(probe, MDX_FAIL, "a byte object comes back with type %d", value->type);
    mdx_write(&probe->received, mdx_span(value->data.bo.bytes, value->data.bo.size));
    release(value);
    return true;
}

static bool pmix_local_peers(struct mdx_probe *probe, bool *is_local, struct mdx_phrase *reason)
{
    pmix_value_t *peers = fetch(probe, PMIX_RANK_WILDCARD, PMIX_LOCAL_PEERS, PMIX_OPTIONAL);
    if (!peers)
        return false;
    if (peers->type != PMIX_STRING || !peers->data.string)
        mdx_probe_conclude(probe, MDX_FAIL, "PMIX_LOCAL_PEERS is no string");
    int count = 0;
    for (struct mdx_span list = mdx_text(peers->data.string); list.size > 0; count++) {
        int rank;
        if (!mdx_parse_int(mdx_read_token(&list, ','), 0, probe->size - 1, &rank))
            mdx_probe_conclude(probe, MDX_FAIL, "\"%s\" is no list of ranks", peers->data.string);
        is_local[rank] = true;
    }
    mdx_write(&probe->received, mdx_text(peers->data.string));
    release(peers);
    int local_size = job_number(probe, PMIX_LOCAL_SIZE);
    if (local_size != count)
        snprintf(reason->text, sizeof reason->text,
                 "PMIX_LOCAL_SIZE is %d, and PMIX_LOCAL_PEERS lists %d", local_size, count);
    return true;
}

static void pmix_abort(struct mdx_probe *probe, int code)
{
    mdx_probe_await(probe, "PMIx_Abort");
    pmix.Abort(code, "modex conform checks abort", NULL, 0);
}

static void pmix_close(struct mdx_probe *probe)
{
    mdx_probe_await(probe, "PMIx_Finalize");
    require(probe, pmix.Finalize(NULL, 0), "PMIx_Finalize");
}

const struct mdx_probe_client mdx_probe_pmix = {
    .open = pmix_open,
    .put = pmix_put,
    .fence = pmix_fence,
    .get = pmix_get,
    .local_peers = pmix_local_peers,
    .abort = pmix_abort,
    .close = pmix_close,
};

#else

static void pmix_open(struct mdx_probe *probe)
{
    need_offer(probe);
    mdx_probe_conclude(probe, MDX_SKIP, "offered, but not checked: modex was built without PMIx");
}

const struct mdx_probe_client mdx_probe_pmix = {.open = pmix_open};

#endif
