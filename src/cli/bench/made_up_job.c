#include "cli/bench/made_up_job.h"

#include "overlay/tree.h"

#include <stdio.h>

int mdx_made_up_local_size(const struct mdx_made_up_job *job, int host)
{
    return (int)mdx_min((size_t)(job->ranks - host * job->per_host), (size_t)job->per_host);
}

/* A full hub sends those that come later to each of its children in turn. */
int mdx_made_up_parent(int host)
{
    int parent = 0;
    for (int place = host, stride = 1; place > MDX_FAN_OUT; place = (place - 1) / MDX_FAN_OUT) {
        parent += ((place - 1) % MDX_FAN_OUT + 1) * stride;
        stride *= MDX_FAN_OUT;
    }
    return parent;
}

int mdx_made_up_branch(int here, int host)
{
    while (host != 0 && mdx_made_up_parent(host) != here)
        host = mdx_made_up_parent(host);
    return host != 0 ? host : -1;
}

modex_status_t mdx_made_up_records(const struct mdx_made_up_job *job, int first, int count,
                                   struct mdx_records *records)
{
    uint8_t *card = malloc(job->cards.size + 1);
    if (!card)
        return mdx_no_memory();
    mdx_records_clear(records);
    for (int rank = first; rank < first + count && job->cards.size > 0; rank++) {
        mdx_make_up_card(job->cards, rank, card);
        mdx_records_add(records, &(struct mdx_record){.rank = (uint32_t)rank,
                                                      .card = mdx_span(card, job->cards.size)});
    }
    free(card);
    return mdx_buffer_status(&records->bytes);
}

modex_status_t mdx_made_up_registration(const struct mdx_made_up_job *job, int host,
                                        struct mdx_buffer *out)
{
    int count = mdx_made_up_local_size(job, host);
    struct mdx_proc *procs = calloc((size_t)count, sizeof *procs);
    char name[32];
    if (!procs)
        return mdx_no_memory();
    for (int i = 0; i < count; i++)
        procs[i].rank = host * job->per_host + i;
    snprintf(name, sizeof name, "host%d", host);
    struct mdx_registration head = {(uint32_t)(host * job->per_host),
                                    .parent = (uint32_t)(mdx_made_up_parent(host) * job->per_host)};
    mdx_registration_write(out, &head, name, procs, (size_t)count);
    free(procs);
    return mdx_buffer_status(out);
}

modex_status_t mdx_made_up_entry(const struct mdx_made_up_job *job, int host,
                                 struct mdx_codec *codec, struct mdx_buffer *out)
{
    struct mdx_records records = {0};
    modex_status_t status =
        mdx_made_up_records(job, host * job->per_host, mdx_made_up_local_size(job, host), &records);
    struct mdx_bundle head = {.tag.kind = MDX_ALLGATHER, .count = records.count, .host = host};
    if (status == MODEX_OK && records.count > 0)
        status = mdx_bundle_write_entry(out, &head, mdx_buffer_span(&records.bytes), codec);
    mdx_records_clear(&records);
    return status;
}
