#include "overlay/census.h"

#include "base/error.h"
#include "base/identity.h"

#include <stdio.h>
#include <stdlib.h>

struct entry {
    uint32_t hub, parent;
    struct mdx_host_name name;
    struct mdx_buffer procs;
};

static struct entry *entry_at(const struct mdx_census *census, uint32_t number)
{
    return (struct entry *)(void *)census->entries.data + (number - 1);
}

static modex_status_t find_entry(struct mdx_census *census, const struct mdx_registration *host,
                                 uint32_t *number)
{
    uint32_t *known = &census->entry_of[(uint32_t)census->size + host->hub];
    struct entry entry = {host->hub, .parent = host->parent};
    snprintf(entry.name.text, sizeof entry.name.text, "%s", mdx_registration_host(host));
    if (!*known)
        mdx_write(&census->entries, mdx_span(&entry, sizeof entry));
    if (census->entries.failed)
        return mdx_no_memory();
    if (!*known)
        *known = (uint32_t)(census->entries.size / sizeof entry);
    *number = *known;
    return MODEX_OK;
}

modex_status_t mdx_census_add(struct mdx_census *census, struct mdx_span registration)
{
    struct mdx_registration host;
    uint32_t size = (uint32_t)census->size;
    uint32_t number = 0;
    if (!census->entry_of && !(census->entry_of = calloc(2 * (size_t)size, sizeof(uint32_t))))
        return mdx_no_memory();
    if (!mdx_registration_read(&registration, &host) || registration.size > 0 || host.hub >= size ||
        host.parent >= size)
        return mdx_fail(MODEX_CORRUPT, "a hub's registration is malformed");
    modex_status_t status = find_entry(census, &host, &number);
    for (size_t i = 0, count = mdx_registration_count(&host); status == MODEX_OK && i < count;
         i++) {
        struct mdx_proc proc = mdx_registration_proc(&host, i);
        if ((uint32_t)proc.rank >= size)
            return mdx_fail(MODEX_CORRUPT, "a hub has registered a rank outside the job");
        if (census->entry_of[proc.rank])
            return mdx_fail(MODEX_MISMATCH,
                            "rank %d has come twice, on %s and on %s; two jobs have met, or two "
                            "tasks were given one rank",
                            proc.rank, entry_at(census, census->entry_of[proc.rank])->name.text,
                            mdx_escape(mdx_text(mdx_registration_host(&host))).text);
        census->entry_of[proc.rank] = number;
        census->counted++;
        mdx_write(&entry_at(census, number)->procs, mdx_span(&proc, sizeof proc));
        status = mdx_buffer_status(&entry_at(census, number)->procs);
    }
    return status;
}

/* Each host goes out at its lowest rank, and is empty from then on. */
modex_status_t mdx_census_write_plan(struct mdx_census *census, struct mdx_buffer *plan)
{
    for (int rank = 0; rank < census->size; rank++) {
        struct entry *entry = entry_at(census, census->entry_of[rank]);
        if (entry->procs.size == 0)
            continue;
        mdx_registration_write(
            plan, &(struct mdx_registration){entry->hub, .parent = entry->parent}, entry->name.text,
            (void *)entry->procs.data, entry->procs.size / sizeof(struct mdx_proc));
        mdx_buffer_free(&entry->procs);
    }
    return mdx_buffer_status(plan);
}

struct mdx_phrase mdx_census_name_missing(const struct mdx_census *census)
{
    struct mdx_buffer ranks = {0};
    for (int rank = 0; rank < census->size; rank++)
        if (!census->entry_of || !census->entry_of[rank])
            mdx_write(&ranks, mdx_span(&rank, sizeof rank));
    struct mdx_phrase phrase = mdx_name_ranks((const void *)ranks.data, ranks.size / sizeof(int));
    mdx_buffer_free(&ranks);
    return phrase;
}

void mdx_census_free(struct mdx_census *census)
{
    for (uint32_t number = 1; number <= census->entries.size / sizeof(struct entry); number++)
        mdx_buffer_free(&entry_at(census, number)->procs);
    mdx_buffer_free(&census->entries);
    free(census->entry_of);
    census->entry_of = NULL;
}
