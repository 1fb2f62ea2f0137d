/* Wires up UCX: one allgather of worker addresses, then a message between every pair of ranks.
 *
 *   modex run -n 4 ./ucx
 */
#include <modex.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

static modex_t *job;
static ucp_context_h context;
static ucp_worker_h worker;

static void check_modex(modex_status_t status)
{
    if (status != MODEX_OK)
        modex_abort(job, 1, modex_error());
}

static void check_ucx(ucs_status_t status)
{
    if (status != UCS_OK)
        modex_abort(job, 1, ucs_status_string(status));
}

static void complete(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        check_ucx(UCS_PTR_STATUS(request));
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    check_ucx(ucp_request_check_status(request));
    ucp_request_free(request);
}

/* A peer may need our worker in order to get here, so the barrier comes in two halves. */
static void barrier_with_progress(void)
{
    check_modex(modex_fence_begin(job));
    for (bool done = false; !done;) {
        ucp_worker_progress(worker);
        check_modex(modex_test(job, &done, NULL));
    }
}

static void start_ucx(void)
{
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    check_ucx(ucp_init(&features, NULL, &context));
    check_ucx(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
}

/* Addresses differ in length from rank to rank, and nobody needs to know that beforehand. */
static void connect_all(ucp_ep_h *endpoints)
{
    ucp_address_t *address;
    size_t length;
    modex_cards_t *cards;
    check_ucx(ucp_worker_get_address(worker, &address, &length));
    check_modex(modex_allgather(job, address, length, &cards));
    ucp_worker_release_address(worker, address);
    for (int peer = 0; peer < modex_size(job); peer++) {
        ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = modex_card(cards, peer).data};
        check_ucx(ucp_ep_create(worker, &to, &endpoints[peer]));
    }
    modex_cards_free(cards);
}

/* In step s, each rank sends its number to the rank s places on. Returns how many it received. */
static int greet_all(ucp_ep_h *endpoints)
{
    const ucp_request_param_t plain = {0};
    int rank = modex_rank(job);
    int size = modex_size(job);
    int heard = 0;
    for (int step = 1; step < size; step++) {
        int sender = -1;
        ucs_status_ptr_t receiving =
            ucp_tag_recv_nbx(worker, &sender, sizeof sender, (ucp_tag_t)step, UINT64_MAX, &plain);
        complete(ucp_tag_send_nbx(endpoints[(rank + step) % size], &rank, sizeof rank,
                                  (ucp_tag_t)step, &plain));
        complete(receiving);
        heard += sender == (rank + size - step) % size;
    }
    return heard;
}

static void stop_ucx(ucp_ep_h *endpoints)
{
    barrier_with_progress();
    for (int peer = 0; peer < modex_size(job); peer++)
        complete(ucp_ep_close_nbx(endpoints[peer], &(ucp_request_param_t){0}));
    barrier_with_progress();
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

int main(void)
{
    check_modex(modex_init(&job));
    int peers = modex_size(job) - 1;
    ucp_ep_h *endpoints = calloc((size_t)modex_size(job), sizeof(ucp_ep_h));
    if (!endpoints)
        modex_abort(job, 1, "out of memory");
    start_ucx();
    connect_all(endpoints);
    int heard = greet_all(endpoints);
    printf("rank %d heard from %d of %d peers over UCX\n", modex_rank(job), heard, peers);
    stop_ucx(endpoints);
    free(endpoints);
    return modex_finalize(job) == MODEX_OK && heard == peers ? 0 : 1;
}
