#include "format/layout.h"

#include "base/error.h"
#include "base/settings.h"

#include <stdlib.h>

static const char magic[] = "MXL";
enum { VERSION = 1, INT = sizeof(uint32_t), HEADER = 40, JOB_ID_AT = 20 };
enum { NAME_ROOM = 68, HOST_ENTRY = INT + NAME_ROOM };
#define NO_HOST UINT32_MAX
/* In a roster: so many more ranks follow, each as far from the last as that was from its own. */
#define REPEAT 0x80000000U

static uint32_t item(const uint8_t *array, int index)
{
    return mdx_load32(array + (size_t)index * INT);
}

static void write_field(struct mdx_buffer *out, struct mdx_span text, size_t room)
{
    text.size = mdx_min(text.size, room - 1);
    mdx_write(out, text);
    mdx_write_zeros(out, room - text.size);
}

void mdx_roster_write(struct mdx_buffer *out, const char *host_name, const int *ranks, size_t count)
{
    mdx_write_string(out, mdx_text(host_name));
    for (size_t i = 0; i < count;) {
        size_t end = i;
        while (i >= 2 && end < count && ranks[end] - ranks[end - 1] == ranks[i - 1] - ranks[i - 2])
            end++;
        mdx_write32(out, end > i ? REPEAT | (uint32_t)(end - i) : (uint32_t)ranks[i]);
        i = end > i ? end : i + 1;
    }
}

bool mdx_roster_next(struct mdx_roster_cursor *cursor)
{
    struct mdx_span rest = cursor->rest;
    uint32_t word;
    if (cursor->repeats == 0) {
        if (!mdx_read32(&rest, &word) ||
            (word & REPEAT &&
             (word == REPEAT || word - REPEAT > MDX_RANKS_MAX || cursor->count < 2)))
            return false;
        cursor->rest = rest;
        cursor->repeats = word & REPEAT ? word - REPEAT : 1;
        cursor->step = word & REPEAT ? cursor->step : word - cursor->rank;
    }
    cursor->repeats--;
    cursor->rank += cursor->step;
    cursor->count++;
    return true;
}

modex_status_t mdx_layout_begin(struct mdx_layout_builder *builder, int size)
{
    *builder = (struct mdx_layout_builder){.size = size};
    if (size < 1 || size > MDX_RANKS_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a job has 1 to %d ranks, not %d", MDX_RANKS_MAX, size);
    uint8_t *host_of = mdx_buffer_reserve(&builder->host_of, (size_t)size * INT);
    if (!host_of)
        return mdx_no_memory();
    builder->host_of.size = (size_t)size * INT;
    memset(host_of, 0xff, builder->host_of.size);
    return MODEX_OK;
}

static modex_status_t add_host(struct mdx_layout_builder *builder, struct mdx_span name)
{
    mdx_write32(&builder->hosts, (uint32_t)builder->next_leader);
    write_field(&builder->hosts, name, NAME_ROOM);
    builder->host_count++;
    while (builder->next_leader < builder->size &&
           item(builder->host_of.data, builder->next_leader) != NO_HOST)
        builder->next_leader++;
    return mdx_buffer_status(&builder->hosts);
}

modex_status_t mdx_layout_add(struct mdx_layout_builder *builder, struct mdx_span roster)
{
    struct mdx_span name;
    if (!mdx_read_until(&roster, '\0', &name) || name.size >= NAME_ROOM || roster.size == 0 ||
        roster.size % INT != 0 || mdx_load32(roster.data) != (uint32_t)builder->next_leader)
        return mdx_fail(MODEX_CORRUPT, "the roster of rank %d's host is malformed",
                        builder->next_leader);
    struct mdx_roster_cursor cursor = {.rest = roster};
    while (mdx_roster_next(&cursor)) {
        uint32_t rank = cursor.rank;
        if (rank >= (uint32_t)builder->size || item(builder->host_of.data, (int)rank) != NO_HOST)
            return mdx_fail(MODEX_CORRUPT, "rank %u is outside the job or on two hosts", rank);
        mdx_store32(builder->host_of.data + (size_t)rank * INT, (uint32_t)builder->host_count);
    }
    return cursor.rest.size == 0
               ? add_host(builder, name)
               : mdx_fail(MODEX_CORRUPT, "the roster of rank %d's host is malformed",
                          builder->next_leader);
}

modex_status_t mdx_layout_write(struct mdx_buffer *out, const struct mdx_layout_builder *builder,
                                const char *job_id, int own_rank)
{
    const uint8_t *host_of = builder->host_of.data;
    uint32_t here = item(host_of, own_rank);
    uint32_t local_size = 0;
    for (int rank = 0; rank < builder->size; rank++)
        local_size += item(host_of, rank) == here;
    mdx_write(out, mdx_text(magic));
    mdx_write(out, mdx_span(&(uint8_t){VERSION}, 1));
    mdx_write32(out, (uint32_t)builder->size);
    mdx_write32(out, (uint32_t)builder->host_count);
    mdx_write32(out, here);
    mdx_write32(out, local_size);
    write_field(out, mdx_text(job_id), HEADER - JOB_ID_AT);
    mdx_write(out, mdx_buffer_span(&builder->host_of));
    mdx_write(out, mdx_buffer_span(&builder->hosts));
    for (int rank = 0; rank < builder->size; rank++)
        if (item(host_of, rank) == here)
            mdx_write32(out, (uint32_t)rank);
    return mdx_buffer_status(out);
}

void mdx_layout_builder_free(struct mdx_layout_builder *builder)
{
    mdx_buffer_free(&builder->host_of);
    mdx_buffer_free(&builder->hosts);
}

modex_status_t mdx_layout_write_single(struct mdx_buffer *out, const char *job_id,
                                       const char *host_name, int size)
{
    struct mdx_layout_builder builder;
    modex_status_t status = mdx_layout_begin(&builder, size);
    if (status == MODEX_OK) {
        memset(builder.host_of.data, 0, builder.host_of.size);
        status = add_host(&builder, mdx_text(host_name));
    }
    if (status == MODEX_OK)
        status = mdx_layout_write(out, &builder, job_id, 0);
    mdx_layout_builder_free(&builder);
    return status;
}

modex_status_t mdx_layout_write_group(struct mdx_buffer *out, const struct mdx_layout *job,
                                      const int *hosts_in_job, int size, struct mdx_buffer *hosts)
{
    struct mdx_layout_builder builder;
    int *counted =
        calloc((size_t)job->host_count, sizeof *counted); /* from 1, by host of the job */
    int own_rank = -1;
    modex_status_t status = mdx_layout_begin(&builder, size);
    if (status == MODEX_OK && !counted)
        status = mdx_no_memory();
    for (int rank = 0; status == MODEX_OK && rank < size; rank++) {
        int host = hosts_in_job[rank];
        if (!counted[host]) {
            builder.next_leader = rank;
            status = add_host(&builder, mdx_text(mdx_layout_host_name(job, host)));
            counted[host] = builder.host_count;
            mdx_write(hosts, mdx_span(&host, sizeof host));
        }
        mdx_store32(builder.host_of.data + (size_t)rank * INT, (uint32_t)counted[host] - 1);
        own_rank = host == job->here ? rank : own_rank;
    }
    if (status == MODEX_OK)
        status = own_rank < 0 ? mdx_fail(MODEX_INVALID, "the group has no member on this host")
                              : mdx_layout_write(out, &builder, job->job_id, own_rank);
    mdx_layout_builder_free(&builder);
    free(counted);
    return status == MODEX_OK ? mdx_buffer_status(hosts) : status;
}

static bool local_ranks_agree(const struct mdx_layout *layout)
{
    for (int i = 0; i < layout->local_size; i++) {
        int rank = mdx_layout_local_rank(layout, i);
        if (rank <= mdx_layout_local_rank(layout, i - 1) ||
            mdx_layout_host_of(layout, rank) != layout->here)
            return false;
    }
    return mdx_layout_host_name(layout, layout->here) != NULL;
}

modex_status_t mdx_layout_open(struct mdx_span bytes, struct mdx_layout *layout)
{
    const uint8_t *at = bytes.data;
    if (bytes.size < HEADER || memcmp(at, magic, strlen(magic)) != 0)
        return mdx_fail(MODEX_CORRUPT, "the job's layout has no header");
    if (at[3] != VERSION)
        return mdx_fail(MODEX_UNSUPPORTED, "the job's layout has version %d; we read version %d",
                        at[3], VERSION);
    size_t size = item(at, 1);
    size_t hosts = item(at, 2);
    size_t here = item(at, 3);
    size_t local = item(at, 4);
    if (size > MDX_RANKS_MAX || hosts > size || here >= hosts || local == 0 || local > size ||
        at[HEADER - 1] != '\0' || bytes.size != HEADER + (size + local) * INT + hosts * HOST_ENTRY)
        return mdx_fail(MODEX_CORRUPT, "the job's layout does not match its header");
    struct mdx_layout view = {.size = (int)size,
                              .host_count = (int)hosts,
                              .here = (int)here,
                              .local_size = (int)local,
                              .job_id = (const char *)at + JOB_ID_AT,
                              .host_of = at + HEADER,
                              .hosts = at + HEADER + size * INT,
                              .local_ranks = at + bytes.size - local * INT};
    if (!local_ranks_agree(&view))
        return mdx_fail(MODEX_CORRUPT, "the job's layout contradicts itself");
    *layout = view;
    return MODEX_OK;
}

static int below(uint32_t value, int limit)
{
    return value < (uint32_t)limit ? (int)value : -1;
}

int mdx_layout_host_of(const struct mdx_layout *layout, int rank)
{
    if (rank < 0 || rank >= layout->size)
        return -1;
    return below(item(layout->host_of, rank), layout->host_count);
}

static const uint8_t *host_entry(const struct mdx_layout *layout, int host)
{
    return host < 0 || host >= layout->host_count ? NULL
                                                  : layout->hosts + (size_t)host * HOST_ENTRY;
}

const char *mdx_layout_host_name(const struct mdx_layout *layout, int host)
{
    const uint8_t *entry = host_entry(layout, host);
    return entry && entry[HOST_ENTRY - 1] == '\0' ? (const char *)entry + INT : NULL;
}

int mdx_layout_leader(const struct mdx_layout *layout, int host)
{
    const uint8_t *entry = host_entry(layout, host);
    return entry ? below(mdx_load32(entry), layout->size) : -1;
}

int mdx_layout_local_rank(const struct mdx_layout *layout, int index)
{
    if (index < 0 || index >= layout->local_size)
        return -1;
    return below(item(layout->local_ranks, index), layout->size);
}

int mdx_layout_local_index(const struct mdx_layout *layout, int rank)
{
    for (int low = 0, high = layout->local_size; low < high;) {
        int middle = low + (high - low) / 2;
        int found = mdx_layout_local_rank(layout, middle);
        if (found == rank)
            return middle;
        if (found < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

int mdx_layout_place_on_host(const struct mdx_layout *layout, int rank)
{
    int host = mdx_layout_host_of(layout, rank);
    int leader = mdx_layout_leader(layout, host);
    if (host == layout->here || leader < 0)
        return mdx_layout_local_index(layout, rank);
    int place = 0;
    for (int other = leader; other < rank; other++)
        place += item(layout->host_of, other) == (uint32_t)host;
    return place;
}

const char *mdx_layout_where(const struct mdx_layout *layout, int rank)
{
    const char *name = mdx_layout_host_name(layout, mdx_layout_host_of(layout, rank));
    return name ? name : "?";
}
