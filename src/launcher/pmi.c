/* Puts, barriers and gets over PMI-1 and PMI-2. */
#include "launcher/pmi.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/log.h"
#include "launcher/loaded_mpi.h"

#include <stdlib.h>
#include <sys/socket.h>

static const char *word(const struct mdx_pmi_uplink *pmi, const char *in_pmi1, const char *in_pmi2)
{
    return pmi->channel.pmi2 ? in_pmi2 : in_pmi1;
}

static modex_status_t settle_puts(struct mdx_pmi_uplink *pmi, size_t leave, struct mdx_wait *wait)
{
    modex_status_t status = MODEX_OK;
    for (; status == MODEX_OK && pmi->unanswered_puts > leave; pmi->unanswered_puts--) {
        struct mdx_pmi_message reply;
        status = mdx_pmi_expect(&pmi->channel, word(pmi, "put_result", "kvs-put-response"), &reply,
                                wait);
    }
    return status;
}

static modex_status_t pmi_put(struct mdx_uplink *uplink, const char *key, struct mdx_span value,
                              struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    if (strlen(key) > pmi->key_max)
        return mdx_fail(MODEX_LAUNCHER_FAILED, "the launcher's keys hold %zu bytes and we need %zu",
                        pmi->key_max, strlen(key));
    struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, word(pmi, "put", "kvs-put"));
    if (!pmi->channel.pmi2)
        mdx_pmi_add_text(&request, "kvsname", pmi->store);
    mdx_pmi_add_text(&request, "key", key);
    mdx_pmi_add(&request, "value", value);
    modex_status_t status = mdx_pmi_send(&pmi->channel, &request, wait);
    if (status != MODEX_OK)
        return status;
    pmi->unanswered_puts++;
    return settle_puts(pmi, pmi->window - 1, wait);
}

static modex_status_t pmi_enter(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    modex_status_t status = settle_puts(pmi, 0, wait);
    if (status != MODEX_OK)
        return status;
    struct mdx_pmi_writer request =
        mdx_pmi_request(&pmi->channel, word(pmi, "barrier_in", "kvs-fence"));
    return mdx_pmi_send(&pmi->channel, &request, wait);
}

static modex_status_t pmi_finish(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    struct mdx_pmi_message reply;
    return mdx_pmi_expect(&pmi->channel, word(pmi, "barrier_out", "kvs-fence-response"), &reply,
                          wait);
}

static struct mdx_pmi_writer request_get(struct mdx_pmi_uplink *pmi, const char *key)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, word(pmi, "get", "kvs-get"));
    mdx_pmi_add_text(&request, word(pmi, "kvsname", "jobid"), pmi->store);
    if (pmi->channel.pmi2)
        mdx_pmi_add_number(&request, "srcid", -1);
    mdx_pmi_add_text(&request, "key", key);
    return request;
}

static modex_status_t receive_value(struct mdx_pmi_uplink *pmi, struct mdx_fetch *fetch,
                                    struct mdx_wait *wait)
{
    struct mdx_pmi_message reply;
    const char *expected = word(pmi, "get_result", "kvs-get-response");
    modex_status_t status = mdx_pmi_receive(&pmi->channel, expected, &reply, wait);
    if (status != MODEX_OK)
        return status;
    struct mdx_span value = mdx_pmi_field(&reply, "value");
    fetch->found =
        value.data && mdx_pmi_succeeded(&reply) && !mdx_is(mdx_pmi_field(&reply, "found"), "FALSE");
    fetch->value.size = 0;
    mdx_write(&fetch->value, value);
    return mdx_buffer_status(&fetch->value);
}

static modex_status_t get_together(struct mdx_pmi_uplink *pmi, struct mdx_fetch *fetches,
                                   size_t count, struct mdx_wait *wait)
{
    modex_status_t status = MODEX_OK;
    for (size_t i = 0; status == MODEX_OK && i < count; i++) {
        struct mdx_pmi_writer request = request_get(pmi, fetches[i].key);
        status =
            i + 1 < count ? mdx_pmi_end(&request) : mdx_pmi_send(&pmi->channel, &request, wait);
    }
    for (size_t i = 0; status == MODEX_OK && i < count; i++)
        status = receive_value(pmi, &fetches[i], wait);
    return status;
}

static modex_status_t get_in_windows(struct mdx_pmi_uplink *pmi, struct mdx_fetch *fetches,
                                     size_t count, size_t window, struct mdx_wait *wait)
{
    modex_status_t status = MODEX_OK;
    for (size_t at = 0; status == MODEX_OK && at < count; at += window)
        status = get_together(pmi, fetches + at, mdx_min(window, count - at), wait);
    return status;
}

static modex_status_t pmi_get(struct mdx_uplink *uplink, struct mdx_fetch *fetches, size_t count,
                              struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    modex_status_t status = get_in_windows(pmi, fetches, count, pmi->window, wait);
    /* Hydra lets a hit overtake a miss, and no reply names its key: ask again, one by one. */
    for (size_t i = 0; status == MODEX_OK && pmi->window > 1 && i < count; i++)
        if (!fetches[i].found)
            return get_in_windows(pmi, fetches, count, 1, wait);
    return status;
}

/* Hydra's PMI-2 fence returns at once, and a get of an absent key does the waiting. */
static modex_status_t pmi2_confirm(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    struct mdx_fetch absent = {.key = "mx-absent"};
    modex_status_t status =
        pmi->server == MDX_SLURM ? MODEX_OK : get_together(pmi, &absent, 1, wait);
    mdx_buffer_free(&absent.value);
    return status;
}

static bool pmi_is_open(const struct mdx_uplink *uplink)
{
    return mdx_pmi_is_open(&((const struct mdx_pmi_uplink *)uplink->state)->channel);
}

static void pmi_abort(struct mdx_uplink *uplink, int status)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    struct mdx_wait wait = mdx_wait_for(MDX_GOODBYE_MS);
    struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, "abort");
    if (pmi->channel.pmi2) {
        mdx_pmi_add_text(&request, "isworld", "TRUE");
        mdx_pmi_add_text(&request, "msg", "modex");
    }
    mdx_pmi_add_number(&request, "exitcode", status);
    if (mdx_pmi_send(&pmi->channel, &request, &wait) != MODEX_OK)
        mdx_trace("cannot abort the job: %s", mdx_error());
}

/* A finalize closes the connection for the whole process, so an MPI that uses it has the say. */
static bool goodbye_is_ours(const struct mdx_pmi_uplink *pmi)
{
    struct mdx_mpi mpi = mdx_find_mpi();
    return !pmi->joined && mdx_pmi_is_open(&pmi->channel) &&
           (pmi->sole_client || mpi.family != MDX_MPICH_FAMILY || !mpi.initialized);
}

static void pmi_close(struct mdx_uplink *uplink, bool goodbye)
{
    struct mdx_pmi_uplink *pmi = uplink->state;
    if (pmi->decoy >= 0 && recv(pmi->decoy, &(char){0}, 1, MSG_DONTWAIT) > 0)
        mdx_say("rank %d has started an MPI after modex_init, and Slurm answers one PMI init per "
                "task; " MDX_MPI_ORDER_CURE,
                uplink->rank);
    mdx_close(&pmi->decoy);
    if (goodbye && goodbye_is_ours(pmi)) {
        struct mdx_wait wait = mdx_wait_for(MDX_GOODBYE_MS);
        struct mdx_pmi_writer request = mdx_pmi_request(&pmi->channel, "finalize");
        struct mdx_pmi_message reply;
        if (mdx_pmi_call(&pmi->channel, &request, word(pmi, "finalize_ack", "finalize-response"),
                         &reply, &wait) != MODEX_OK)
            mdx_trace("cannot finalize PMI: %s", mdx_error());
    }
    mdx_pmi_disconnect(&pmi->channel);
    free(pmi);
}

static bool pmi1_detect(bool demanded)
{
    (void)demanded;
    return mdx_pmi_detect();
}

static bool pmi2_detect(bool demanded)
{
    if (!mdx_pmi_detect())
        return false;
    mdx_set_error("outside Slurm, PMI-1 is faster and the only safe opening");
    return demanded || mdx_pmi_server() == MDX_SLURM;
}

#define SHARED_OPS                                                                  \
    .open = mdx_pmi_open, .put = pmi_put, .enter = pmi_enter, .finish = pmi_finish, \
    .get = pmi_get, .is_open = pmi_is_open, .name_service = mdx_pmi_name_service,   \
    .abort = pmi_abort, .close = pmi_close

const struct mdx_uplink_ops mdx_uplink_pmi1 = {.name = "pmi1", .detect = pmi1_detect, SHARED_OPS};
const struct mdx_uplink_ops mdx_uplink_pmi2 = {
    .name = "pmi2", .detect = pmi2_detect, .confirm = pmi2_confirm, SHARED_OPS};
