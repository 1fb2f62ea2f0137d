#include "cli/bench/other_hosts.h"

#include "base/error.h"
#include "format/bundle.h"
#include "format/layout.h"
#include "format/segment.h"

#include <stdio.h>
#include <stdlib.h>

enum { PMI_VALUE_MAX = 1023 };

struct other_hosts {
    int per_host, count;
    struct {
        struct mdx_buffer text;
        struct mdx_span unread;
    } parcels[];
};

static int end_of_host(const struct mdx_made_up_job *job, int first)
{
    return job->ranks - first < job->per_host ? job->ranks : first + job->per_host;
}

modex_status_t mdx_made_up_records(const struct mdx_made_up_job *job, int first, int end,
                                   struct mdx_records *records)
{
    uint8_t *card = malloc(job->cards.size + 1);
    if (!card)
        return mdx_no_memory();
    mdx_records_clear(records);
    for (int rank = first; rank < end && job->cards.size > 0; rank++) {
        mdx_make_up_card(job->cards, rank, card);
        mdx_records_add(records, &(struct mdx_record){.rank = (uint32_t)rank,
                                                      .card = mdx_span(card, job->cards.size)});
    }
    free(card);
    return mdx_buffer_status(&records->bytes);
}

modex_status_t mdx_made_up_layout(const struct mdx_made_up_job *job, const char *job_id,
                                  struct mdx_buffer *layout)
{
    struct mdx_layout_builder builder;
    struct mdx_buffer roster = {0};
    int *ranks = calloc((size_t)job->per_host, sizeof *ranks);
    modex_status_t status = mdx_layout_begin(&builder, job->ranks);
    if (status == MODEX_OK && !ranks)
        status = mdx_no_memory();
    for (int first = 0; status == MODEX_OK && first < job->ranks; first += job->per_host) {
        char name[32];
        size_t count = 0;
        snprintf(name, sizeof name, "host%d", first / job->per_host);
        for (int rank = first; rank < end_of_host(job, first); rank++)
            ranks[count++] = rank;
        roster.size = 0;
        mdx_roster_write(&roster, name, ranks, count);
        status =
            roster.failed ? mdx_no_memory() : mdx_layout_add(&builder, mdx_buffer_span(&roster));
    }
    if (status == MODEX_OK)
        status = mdx_layout_write(layout, &builder, job_id, 0);
    mdx_layout_builder_free(&builder);
    mdx_buffer_free(&roster);
    free(ranks);
    return status;
}

static modex_status_t put(struct mdx_uplink *uplink, const char *key, struct mdx_span value,
                          struct mdx_wait *wait)
{
    (void)uplink, (void)key, (void)value, (void)wait;
    return MODEX_OK;
}

static modex_status_t pass_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    (void)uplink, (void)wait;
    return MODEX_OK;
}

/* A parcel's segments are asked for in order, so the keys need no reading. */
static modex_status_t get(struct mdx_uplink *uplink, struct mdx_fetch *fetches, size_t count,
                          struct mdx_wait *wait)
{
    (void)wait;
    struct other_hosts *hosts = uplink->state;
    for (struct mdx_fetch *fetch = fetches; fetch < fetches + count; fetch++) {
        struct mdx_span *unread = &hosts->parcels[fetch->sender / hosts->per_host].unread;
        struct mdx_span segment = {0};
        fetch->found = mdx_read_span(unread, mdx_min(unread->size, PMI_VALUE_MAX), &segment);
        mdx_write(&fetch->value, segment);
        if (fetch->value.failed)
            return mdx_no_memory();
    }
    return MODEX_OK;
}

static void close_uplink(struct mdx_uplink *uplink, bool goodbye)
{
    (void)goodbye;
    struct other_hosts *hosts = uplink->state;
    for (int host = 0; host < hosts->count; host++)
        mdx_buffer_free(&hosts->parcels[host].text);
    free(hosts);
}

static modex_status_t write_parcel(const struct mdx_made_up_job *job, int first,
                                   struct mdx_codec *codec, struct mdx_buffer *text)
{
    struct mdx_records records = {0};
    struct mdx_buffer bundle = {0};
    modex_status_t status = mdx_made_up_records(job, first, end_of_host(job, first), &records);
    struct mdx_bundle head = {.tag.kind = MDX_ALLGATHER, .count = records.count};
    if (status == MODEX_OK)
        status = mdx_bundle_write(&bundle, &head, mdx_buffer_span(&records.bytes), codec);
    if (status == MODEX_OK)
        status = mdx_parcel_write(text, (struct mdx_parcel_label){0, (uint32_t)first, true},
                                  PMI_VALUE_MAX, mdx_buffer_span(&bundle));
    mdx_buffer_free(&bundle);
    mdx_records_clear(&records);
    return status;
}

modex_status_t mdx_other_hosts_open(const struct mdx_made_up_job *job, struct mdx_uplink *uplink)
{
    static const struct mdx_uplink_ops ops = {.name = "simulated",
                                              .put = put,
                                              .enter = pass_barrier,
                                              .finish = pass_barrier,
                                              .get = get,
                                              .close = close_uplink};
    int count = mdx_made_up_hosts(job);
    struct other_hosts *hosts = calloc(1, sizeof *hosts + (size_t)count * sizeof *hosts->parcels);
    *uplink = (struct mdx_uplink){&ops, hosts, .size = job->ranks, .text_only = true,
                                  .value_max = PMI_VALUE_MAX};
    if (!hosts)
        return mdx_no_memory();
    hosts->per_host = job->per_host;
    hosts->count = count;
    struct mdx_codec codec = {0};
    modex_status_t status = MODEX_OK;
    for (int host = 1; status == MODEX_OK && host < count; host++) {
        status = write_parcel(job, host * job->per_host, &codec, &hosts->parcels[host].text);
        hosts->parcels[host].unread = mdx_buffer_span(&hosts->parcels[host].text);
    }
    mdx_codec_free(&codec);
    return status;
}
