#include "cli/bench/simulation.h"

#include "base/descriptor.h"
#include "base/thread.h"
#include "cli/bench/other_hosts.h"
#include "cli/bench/simulated_rank.h"
#include "client/cards.h"
#include "core/puts.h"

#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

enum { TIMED_GETS = 1 << 21, SPARE_DESCRIPTORS = 256, PATIENCE_MS = 60000 };

struct simulation {
    struct mdx_simulated_host host;
    struct mdx_other_hosts others;
    struct mdx_simulated_rank *ranks;
    int started;
};

static uint64_t own_memory(const char *field)
{
    char line[128];
    uint64_t kib = 0;
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtoull(line + strlen(field), NULL, 10);
    if (status)
        fclose(status);
    return kib * 1024;
}

/* Memory that an earlier round freed would hide this one's growth. */
static modex_status_t reset_peak(void)
{
    malloc_trim(0);
    FILE *control = fopen("/proc/self/clear_refs", "we");
    if (control)
        fputs("5", control);
    return control && fclose(control) == 0 ? MODEX_OK : mdx_fail_system("measure peak memory");
}

/* Goes round the job in steps of `stride` ranks. */
static double time_gets(const modex_cards_t *cards, int ranks, int stride)
{
    int64_t start = mdx_now_ns();
    volatile size_t sizes = 0;
    for (int i = 0, rank = 0; i < TIMED_GETS; i++) {
        sizes += modex_card(cards, rank).size;
        rank += rank < ranks - stride ? stride : stride - ranks;
    }
    (void)sizes;
    return (double)(mdx_now_ns() - start) / TIMED_GETS;
}

static modex_status_t read_table(const struct mdx_made_up_job *job, int fd,
                                 struct mdx_host_cost *cost)
{
    struct stat table = {0};
    modex_cards_t *cards = NULL;
    if (fd >= 0 && fstat(fd, &table) != 0)
        return mdx_fail_system("measure the table");
    cost->table_bytes = (uint64_t)table.st_size;
    cost->peak_bytes += cost->table_bytes;
    modex_status_t status = mdx_cards_open(fd, job->ranks, 0, &cards);
    if (status == MODEX_OK)
        status = mdx_check_made_up(job->cards, cards, job->ranks);
    if (status == MODEX_OK) {
        cost->get_ns = time_gets(cards, job->ranks, 1);
        /* The golden ratio keeps each get far from the last ones. */
        cost->random_get_ns = time_gets(cards, job->ranks, (int)(job->ranks * 0.618) | 1);
    }
    modex_cards_free(cards);
    return status;
}

static modex_status_t set_up(struct simulation *run)
{
    struct mdx_simulated_host *host = &run->host;
    const struct mdx_made_up_job *job = host->job;
    struct mdx_milestone *milestones[] = {&host->in_barrier, &host->joined, &host->go, &host->done};
    modex_status_t status = mdx_settings_read(&host->settings);
    host->settings =
        (struct mdx_settings){.round_max = host->settings.round_max, .interfaces = "lo"};
    if (status == MODEX_OK && job->peers == 0)
        status =
            mdx_check_round_size((uint64_t)job->ranks * job->cards.size, host->settings.round_max);
    if (status == MODEX_OK)
        status = mdx_reserve_descriptors(3 * (size_t)job->per_host + SPARE_DESCRIPTORS);
    if (status == MODEX_OK)
        status = mdx_random_hex(host->job_key, MDX_TOKEN_LENGTH);
    for (size_t i = 0; i < MDX_COUNT(milestones); i++)
        if (status != MODEX_OK || (status = mdx_wakeup_create(&milestones[i]->wakeup)) != MODEX_OK)
            milestones[i]->wakeup = -1;
    if (status == MODEX_OK && !(run->ranks = calloc((size_t)job->per_host, sizeof *run->ranks)))
        status = mdx_no_memory();
    if (status == MODEX_OK)
        status = mdx_other_hosts_open(&run->others, job, host->host);
    if (status == MODEX_OK && host->host)
        mdx_contact_write(&host->contact, &run->others.contact);
    return status == MODEX_OK ? reset_peak() : status;
}

static modex_status_t await(const struct mdx_milestone *milestone)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    return mdx_await(milestone->wakeup, POLLIN, &wait, "the simulated ranks");
}

static modex_status_t init(struct simulation *run)
{
    struct mdx_simulated_host *host = &run->host;
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && run->started < mdx_made_up_local_size(host->job, host->host)) {
        struct mdx_simulated_rank *rank = &run->ranks[run->started];
        rank->host = host;
        rank->rank = host->host * host->job->per_host + run->started;
        status = mdx_simulated_rank_start(rank);
        run->started += status == MODEX_OK;
    }
    if (status == MODEX_OK && mdx_made_up_hosts(host->job) > 1) {
        status = await(&host->in_barrier);
        if (status == MODEX_OK)
            status = mdx_contact_read(mdx_buffer_span(&host->contact), &run->others.contact);
        if (status == MODEX_OK)
            status = run->others.contact.root.count > 0
                         ? mdx_other_hosts_join(&run->others)
                         : mdx_fail(MODEX_SYSTEM, "the simulation needs the loopback interface");
    }
    return status == MODEX_OK ? await(&host->joined) : status;
}

static modex_status_t exchange(struct simulation *run)
{
    mdx_wakeup_post(run->host.go.wakeup);
    modex_status_t status = run->host.job->peers
                                ? mdx_other_hosts_answer(&run->others, run->host.done.wakeup)
                                : mdx_other_hosts_allgather(&run->others);
    return status == MODEX_OK ? await(&run->host.done) : status;
}

static modex_status_t measure(struct simulation *run, struct mdx_host_cost *cost)
{
    const struct mdx_other_hosts *others = &run->others;
    uint64_t resident = own_memory("VmRSS:");
    size_t descriptors = mdx_count_descriptors();
    int64_t start = mdx_now_ns();
    modex_status_t status = init(run);
    int64_t joined = mdx_now_ns();
    /* Without the ends that the ranks and the other hosts hold. */
    cost->descriptors = mdx_count_descriptors() - descriptors -
                        (size_t)(run->started + others->child_count + others->here);
    if (status == MODEX_OK)
        status = exchange(run);
    cost->init_ms = (double)(joined - start) / 1e6;
    cost->exchange_ms = (double)(mdx_now_ns() - joined) / 1e6;
    cost->peak_bytes = mdx_max(own_memory("VmHWM:"), resident) - resident;
    cost->operations = run->host.operations;
    cost->connections = others->connections;
    cost->bytes_sent = others->bytes_from_hub;
    cost->bytes_received = others->bytes_to_hub;
    return status;
}

/* After a failure, closing the links ends the ranks' waits. */
static modex_status_t end_ranks(struct simulation *run, modex_status_t status)
{
    if (run->others.job)
        mdx_other_hosts_close(&run->others);
    mdx_wakeup_post(run->host.go.wakeup);
    for (int i = 0; i < run->started; i++) {
        pthread_join(run->ranks[i].thread, NULL);
        if (status == MODEX_OK && run->ranks[i].failure.status != MODEX_OK)
            status = mdx_fail(run->ranks[i].failure.status, "%s", run->ranks[i].failure.text);
    }
    return status;
}

modex_status_t mdx_simulate(const struct mdx_made_up_job *job, int host, struct mdx_host_cost *cost)
{
    struct simulation run = {.host = {.job = job, .host = host}};
    *cost = (struct mdx_host_cost){0};
    modex_status_t status = set_up(&run);
    if (status == MODEX_OK)
        status = measure(&run, cost);
    status = end_ranks(&run, status);
    if (status == MODEX_OK && job->peers == 0)
        status = read_table(job, run.ranks[0].table, cost);
    for (int i = 0; i < run.started; i++) {
        mdx_context_close(&run.ranks[i].context, false);
        mdx_close(&run.ranks[i].table);
    }
    mdx_close(&run.host.in_barrier.wakeup);
    mdx_close(&run.host.joined.wakeup);
    mdx_close(&run.host.go.wakeup);
    mdx_close(&run.host.done.wakeup);
    mdx_buffer_free(&run.host.contact);
    free(run.ranks);
    return status;
}
