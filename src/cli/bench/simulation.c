#include "cli/bench/simulation.h"

#include "base/descriptor.h"
#include "base/socket.h"
#include "client/errand.h"
#include "client/job.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { TIMED_GETS = 1 << 21, SPARE_DESCRIPTORS = 32 };

struct simulation {
    const struct mdx_made_up_job *job;
    struct mdx_wait wait;
    struct mdx_seat leader;
    struct mdx_channel *others; /* by rank; 0 is unused */
    int connected;
};

static struct mdx_channel *link_of(struct simulation *run, int rank)
{
    return rank == 0 ? &run->leader.link : &run->others[rank];
}

static modex_status_t connect_rank(struct simulation *run, const struct mdx_identity *identity)
{
    int rank = run->connected++;
    struct mdx_channel *link = link_of(run, rank);
    struct mdx_frame frame = {
        .hello = {(uint32_t)rank, MDX_ROLE_MEMBER, .size = (uint32_t)run->job->ranks}};
    modex_status_t status =
        mdx_channel_open(link, identity->address, identity->token, frame, &run->wait);
    return status == MODEX_OK ? mdx_channel_expect(link, MDX_ADMITTED, &frame, &run->wait) : status;
}

/* The answers to the roll call show that the hub has taken the layout. */
static modex_status_t hand_over_layout(struct simulation *run, const char *job_id)
{
    struct mdx_seat *leader = &run->leader;
    struct mdx_buffer layout = {0};
    modex_status_t status = mdx_made_up_layout(run->job, job_id, &layout);
    struct mdx_frame frame = {.type = MDX_LAYOUT, .body = mdx_buffer_span(&layout)};
    if (status == MODEX_OK)
        status = mdx_channel_send(&leader->link, &frame, &run->wait);
    mdx_buffer_free(&layout);
    if (status == MODEX_OK)
        status =
            mdx_channel_send(&leader->link, &(struct mdx_frame){.type = MDX_ROLL_CALL}, &run->wait);
    if (status == MODEX_OK)
        status = mdx_channel_expect(&leader->link, MDX_MEMBERS, &frame, &run->wait);
    return status == MODEX_OK ? mdx_seat_await_welcome(leader, &run->wait) : status;
}

static modex_status_t set_up(struct simulation *run)
{
    const struct mdx_made_up_job *job = run->job;
    struct mdx_hub_config config = {.size = job->ranks};
    int listener;
    run->others = calloc((size_t)job->per_host, sizeof *run->others);
    modex_status_t status = run->others ? mdx_settings_read(&config.settings) : mdx_no_memory();
    run->leader.settings = config.settings;
    if (status == MODEX_OK)
        status =
            mdx_round_check_size((uint64_t)job->ranks * job->cards.size, config.settings.round_max);
    if (status == MODEX_OK)
        status = mdx_reserve_descriptors(2 * (size_t)job->per_host + SPARE_DESCRIPTORS);
    if (status == MODEX_OK)
        status = mdx_other_hosts_open(job, &run->leader.uplink);
    if (status == MODEX_OK)
        status = mdx_identity_create(&config.identity);
    if (status == MODEX_OK)
        status = mdx_listen(config.identity.address, &listener);
    if (status == MODEX_OK)
        status = mdx_hub_thread_start(&run->leader.hub, &config, listener);
    while (status == MODEX_OK && run->connected < job->per_host)
        status = connect_rank(run, &config.identity);
    return status == MODEX_OK ? hand_over_layout(run, config.identity.job_id) : status;
}

static modex_status_t allgather(struct simulation *run)
{
    struct mdx_records records = {0};
    struct mdx_frame frame = {.type = MDX_ARRIVE, .arrive.kind = MDX_ALLGATHER};
    modex_status_t status = MODEX_OK;
    for (int rank = 0; status == MODEX_OK && rank < run->connected; rank++) {
        status = mdx_made_up_records(run->job, rank, rank + 1, &records);
        frame.body = mdx_buffer_span(&records.bytes);
        if (status == MODEX_OK)
            status = mdx_channel_send(link_of(run, rank), &frame, &run->wait);
    }
    mdx_records_clear(&records);
    if (status == MODEX_OK)
        status = mdx_run_errands(&run->leader, &frame, &run->wait);
    return status == MODEX_OK && frame.type != MDX_RESULT ? mdx_channel_unexpected(&frame) : status;
}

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

static modex_status_t read_table(struct simulation *run, struct mdx_host_cost *cost)
{
    const struct mdx_made_up_job *job = run->job;
    struct stat table = {0};
    modex_cards_t *cards = NULL;
    int fd = run->leader.link.passed;
    if (fd >= 0 && fstat(fd, &table) != 0)
        return mdx_fail_system("measure the table");
    cost->table_bytes = (uint64_t)table.st_size;
    cost->peak_bytes += cost->table_bytes;
    modex_status_t status =
        mdx_cards_open(&(modex_t){.layout = &run->leader.layout}, MDX_ALLGATHER, fd, &cards);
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

modex_status_t mdx_simulate(const struct mdx_made_up_job *job, double *ms,
                            struct mdx_host_cost *cost)
{
    struct simulation run = {job, mdx_wait_for(0), .leader = MDX_NO_SEAT};
    modex_status_t status = set_up(&run);
    if (status == MODEX_OK)
        status = reset_peak();
    uint64_t resident = own_memory("VmRSS:");
    int64_t start = mdx_now_ns();
    if (status == MODEX_OK)
        status = allgather(&run);
    *ms = (double)(mdx_now_ns() - start) / 1e6;
    cost->peak_bytes = mdx_max(own_memory("VmHWM:"), resident) - resident;
    cost->operations = run.leader.uplink.operations;
    if (status == MODEX_OK)
        status = read_table(&run, cost);
    mdx_seat_leave(&run.leader, false);
    mdx_unmap(&run.leader.layout_bytes);
    for (int rank = 1; rank < run.connected; rank++)
        mdx_channel_close(&run.others[rank]);
    free(run.others);
    return status;
}
