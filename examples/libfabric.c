/* Wires up libfabric: endpoint names by put, fence and get, then a message between every pair of
 * ranks. FI_PROVIDER chooses the network.
 *
 *   modex run -n 4 ./libfabric
 */
#include <modex.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>

static modex_t *job;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *addresses;
static struct fid_cq *queue;
static struct fid_ep *endpoint;
static int pending; /* sends and receives that have not completed */

static void check_modex(modex_status_t status)
{
    if (status != MODEX_OK)
        modex_abort(job, 1, modex_error());
}

static void check_fabric(ssize_t result)
{
    if (result < 0)
        modex_abort(job, 1, fi_strerror((int)-result));
}

static void progress(void)
{
    struct fi_cq_entry entry;
    ssize_t count = fi_cq_read(queue, &entry, 1);
    if (count == -FI_EAGAIN)
        return;
    check_fabric(count);
    pending -= (int)count;
}

/* Takes the result of posting a send or a receive, and says whether to try it again. */
static bool must_retry(ssize_t result)
{
    if (result == -FI_EAGAIN) {
        progress();
        return true;
    }
    check_fabric(result);
    pending++;
    return false;
}

static struct fi_info *choose_provider(void)
{
    struct fi_info *hints = fi_allocinfo();
    if (!hints)
        modex_abort(job, 1, "out of memory");
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->av_type = FI_AV_TABLE; /* a peer's address is then its rank */
    struct fi_info *info;
    check_fabric(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    return info;
}

static void start_fabric(void)
{
    struct fi_info *info = choose_provider();
    struct fi_av_attr table = {.type = FI_AV_TABLE, .count = (size_t)modex_size(job)};
    struct fi_cq_attr plain = {.format = FI_CQ_FORMAT_CONTEXT};
    check_fabric(fi_fabric(info->fabric_attr, &fabric, NULL));
    check_fabric(fi_domain(fabric, info, &domain, NULL));
    check_fabric(fi_av_open(domain, &table, &addresses, NULL));
    check_fabric(fi_cq_open(domain, &plain, &queue, NULL));
    check_fabric(fi_endpoint(domain, info, &endpoint, NULL));
    check_fabric(fi_ep_bind(endpoint, &addresses->fid, 0));
    check_fabric(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
    check_fabric(fi_enable(endpoint));
    fi_freeinfo(info);
}

static void connect_all(void)
{
    char name[256];
    size_t length = sizeof name;
    check_fabric(fi_getname(&endpoint->fid, name, &length));
    check_modex(modex_put(job, "ofi.name", name, length));
    check_modex(modex_fence(job));
    for (int peer = 0; peer < modex_size(job); peer++) {
        modex_bytes_t card;
        check_modex(modex_get(job, peer, "ofi.name", &card));
        if (fi_av_insert(addresses, card.data, 1, NULL, 0, NULL) != 1)
            modex_abort(job, 1, "libfabric refuses a peer's address");
    }
}

/* In step s, each rank sends its number to the rank s places on. Returns how many it received. */
static int greet_all(void)
{
    int rank = modex_rank(job);
    int size = modex_size(job);
    int heard = 0;
    for (int step = 1; step < size; step++) {
        int sender = -1;
        uint64_t tag = (uint64_t)step;
        fi_addr_t to = (fi_addr_t)((rank + step) % size);
        while (must_retry(
            fi_trecv(endpoint, &sender, sizeof sender, NULL, FI_ADDR_UNSPEC, tag, 0, NULL)))
            continue;
        while (must_retry(fi_tsend(endpoint, &rank, sizeof rank, NULL, to, tag, NULL)))
            continue;
        while (pending > 0)
            progress();
        heard += sender == (rank + size - step) % size;
    }
    return heard;
}

static void stop_fabric(void)
{
    /* A peer may need our progress in order to finish, so the barrier comes in two halves. */
    check_modex(modex_fence_begin(job));
    for (bool done = false; !done;) {
        progress();
        check_modex(modex_test(job, &done, NULL));
    }
    check_fabric(fi_close(&endpoint->fid));
    check_fabric(fi_close(&queue->fid));
    check_fabric(fi_close(&addresses->fid));
    check_fabric(fi_close(&domain->fid));
    check_fabric(fi_close(&fabric->fid));
}

int main(void)
{
    check_modex(modex_init(&job));
    int peers = modex_size(job) - 1;
    start_fabric();
    connect_all();
    int heard = greet_all();
    printf("rank %d heard from %d of %d peers over libfabric\n", modex_rank(job), heard, peers);
    stop_fabric();
    return modex_finalize(job) == MODEX_OK && heard == peers ? 0 : 1;
}
