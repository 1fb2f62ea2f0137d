/* Direct modex: a get of what a process on another host has committed, with no fence before it. */
#include "door/pmix_upcall.h"

#include <stdlib.h>

/* libpmix tells its host of no commit, so we look for an awaited key again and again. */
enum { LOOK_AGAIN_MS = 20 };

enum { QUALIFIER_FLAG = 8 }; /* PMIX_INFO_QUALIFIER, which older headers lack */

static const char any_key[] = "*";

/* Another host's request for a key that its owner has yet to commit. Only our thread has these. */
struct awaited {
    LIST_ENTRY(awaited) link;
    uint32_t ticket;
    pmix_proc_t owner;
    pmix_key_t key;
};

static LIST_HEAD(, awaited) awaited_keys;

static bool starts_with(const char *key, const char *prefix)
{
    return strncmp(key, prefix, strlen(prefix)) == 0;
}

/* Open MPI commits its components' cards once, and version 4 asks for those that a peer lacks. */
static bool may_come_later(const char *key, const pmix_info_t settings[], size_t count)
{
    static const char *const of_open_mpi[] = {"btl.", "mtl.", "pml.", "osc.", "coll.", "opal."};
    bool may = true;
    for (size_t i = 0; i < MDX_COUNT(of_open_mpi); i++)
        may &= !starts_with(key, of_open_mpi[i]);
    for (size_t i = 0; i < count; i++) /* a get without its qualifiers would never find the key */
        may &= !(settings[i].flags & QUALIFIER_FLAG);
    return may;
}

pmix_status_t mdx_pmix_direct_modex(const pmix_proc_t *owner, const pmix_info_t settings[],
                                    size_t count, pmix_modex_cbfunc_t fetched, void *context)
{
    const pmix_value_t *required = mdx_pmix_setting(settings, count, PMIX_REQUIRED_KEY);
    const char *key = required && required->type == PMIX_STRING ? required->data.string : NULL;
    int process = mdx_helper_process(owner);
    /* Every host has registered all the reserved keys that there are. */
    if (process < 0 || (key && starts_with(key, "pmix")))
        return PMIX_ERR_NOT_FOUND;
    struct mdx_request request = {
        MDX_PMIX_DATA, .timeout_ms = mdx_pmix_timeout_ms(settings, count), .process = process,
        .key = mdx_text(key && strlen(key) <= MODEX_KEY_MAX && may_come_later(key, settings, count)
                            ? key
                            : any_key)};
    return mdx_helper_request(
        (struct mdx_upcall){mdx_pmix_end_with_data, .fetched = fetched, .context = context},
        request);
}

static void *as_context(uint32_t ticket)
{
    return (void *)(uintptr_t)ticket; // NOLINT(performance-no-int-to-ptr)
}

/* The hub drops a second answer to a ticket. */
// NOLINTNEXTLINE(readability-non-const-parameter): the type is libpmix's
static void send_data(pmix_status_t status, char *data, size_t size, void *ticket)
{
    mdx_helper_tell(
        (struct mdx_pmix_message){MDX_PMIX_ANSWER, (uint32_t)(uintptr_t)ticket,
                                  .status = status == PMIX_SUCCESS ? MODEX_OK : MODEX_NOT_FOUND,
                                  .body = mdx_span(data, size)});
}

static void send_nothing(pmix_status_t status, void *ticket)
{
    (void)status;
    send_data(PMIX_ERR_NOT_FOUND, NULL, 0, ticket);
}

/* libpmix answers once the owner has made its first commit. */
static void request_data(uint32_t ticket, const pmix_proc_t *owner)
{
    pmix_status_t status =
        mdx_helper.server.lib.server_dmodex_request(owner, send_data, as_context(ticket));
    if (status != PMIX_SUCCESS)
        send_nothing(status, as_context(ticket));
}

static bool is_committed(const struct awaited *awaited)
{
    pmix_info_t only_here = mdx_pmix_info(PMIX_OPTIONAL, mdx_pmix_true());
    pmix_value_t *value = NULL;
    pmix_status_t status =
        mdx_helper.server.lib.Get(&awaited->owner, awaited->key, &only_here, 1, &value);
    if (value)
        mdx_helper.server.lib.Value_destruct(value);
    free(value);
    return status != PMIX_ERR_NOT_FOUND;
}

static void stop_awaiting(struct awaited *awaited)
{
    request_data(awaited->ticket, &awaited->owner);
    LIST_REMOVE(awaited, link);
    free(awaited);
}

/* libpmix's thread takes calls in order. So the callback of a call that does nothing comes after
 * the data, if the owner has committed any. */
static void answer_now(uint32_t ticket)
{
    static const pmix_proc_t nobody = {"modex-nobody", 0};
    struct awaited *awaited;
    LIST_FOREACH (awaited, &awaited_keys, link)
        if (awaited->ticket == ticket)
            break;
    if (awaited)
        stop_awaiting(awaited);
    mdx_helper.server.lib.server_deregister_client(&nobody, send_nothing, as_context(ticket));
}

void mdx_pmix_serve_data(uint32_t ticket, const struct mdx_request *request)
{
    struct awaited wanted = {.ticket = ticket};
    memcpy(wanted.key, request->key.data, mdx_min(request->key.size, sizeof wanted.key - 1));
    struct awaited *awaited = NULL;
    if (request->kind == MDX_REQUEST_CANCEL) {
        answer_now(ticket);
    } else if (mdx_helper_name(request->process, &wanted.owner) < 0) {
        send_nothing(PMIX_ERR_NOT_FOUND, as_context(ticket));
    } else if (mdx_is(request->key, any_key) || is_committed(&wanted) ||
               !(awaited = malloc(sizeof *awaited))) {
        request_data(ticket, &wanted.owner);
    } else {
        *awaited = wanted;
        LIST_INSERT_HEAD(&awaited_keys, awaited, link);
    }
}

uint32_t mdx_pmix_look_for_awaited_keys(void)
{
    static struct mdx_wait pause;
    if (LIST_EMPTY(&awaited_keys))
        return 0;
    if (mdx_wait_is_over(&pause)) {
        for (struct awaited *at = LIST_FIRST(&awaited_keys), *later; at; at = later) {
            later = LIST_NEXT(at, link);
            if (is_committed(at))
                stop_awaiting(at);
        }
        pause = mdx_wait_for(LOOK_AGAIN_MS);
    }
    return LOOK_AGAIN_MS;
}
