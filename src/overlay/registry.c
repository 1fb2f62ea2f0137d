#include "overlay/registry.h"

#include "base/error.h"
#include "base/identity.h"

#include <stdio.h>
#include <stdlib.h>

struct entry {
    uint32_t hub, parent;
    struct mdx_host_name name;
    struct mdx_buffer procs;
};

static struct entry *entry_at(const struct mdx_registry *registry, uint32_t number)
{
    return (struct entry *)(void *)registry->entries.data + (number - 1);
}

static modex_status_t find_entry(struct mdx_registry *registry, const struct mdx_registration *host,
                                 uint32_t *number)
{
    uint32_t *known = &registry->entry_of[(uint32_t)registry->size + host->hub];
    struct entry entry = {host->hub, .parent = host->parent};
    snprintf(entry.name.text, sizeof entry.name.text, "%s", mdx_registration_host(host));
    if (!*known)
        mdx_write(&registry->entries, mdx_span(&entry, sizeof entry));
    if (registry->entries.failed)
        return mdx_no_memory();
    if (!*known)
        *known = (uint32_t)(registry->entries.size / sizeof entry);
    *number = *known;
    return MODEX_OK;
}

modex_status_t mdx_registry_add(struct mdx_registry *registry, struct mdx_span registration)
{
    struct mdx_registration host;
    uint32_t size = (uint32_t)registry->size;
    uint32_t number = 0;
    if (!registry->entry_of && !(registry->entry_of = calloc(2 * (size_t)size, sizeof(uint32_t))))
        return mdx_no_memory();
    if (!mdx_registration_read(&registration, &host) || registration.size > 0 || host.hub >= size ||
        host.parent >= size)
        return mdx_fail(MODEX_CORRUPT, "a hub's registration is malformed");
    modex_status_t status = find_entry(registry, &host, &number);
    struct mdx_roster_cursor cursor = mdx_registration_ranks(&host);
    for (struct mdx_proc proc;
         status == MODEX_OK && mdx_registration_next(&host, &cursor, &proc);) {
        if ((uint32_t)proc.rank >= size)
            return mdx_fail(MODEX_CORRUPT, "a hub has registered a rank outside the job");
        if (registry->entry_of[proc.rank])
            return mdx_fail(MODEX_MISMATCH,
                            "rank %d has come twice, on %s and on %s; two jobs have met, or two "
                            "tasks were given one rank",
                            proc.rank, entry_at(registry, registry->entry_of[proc.rank])->name.text,
                            mdx_escape(mdx_text(mdx_registration_host(&host))).text);
        registry->entry_of[proc.rank] = number;
        registry->counted++;
        mdx_write(&entry_at(registry, number)->procs, mdx_span(&proc, sizeof proc));
        status = mdx_buffer_status(&entry_at(registry, number)->procs);
    }
    return status != MODEX_OK || mdx_registration_has_ended(&host, &cursor)
               ? status
               : mdx_fail(MODEX_CORRUPT, "a hub's registration is malformed");
}

/* Each host goes out at its lowest rank, and is empty from then on. */
modex_status_t mdx_registry_write_map(struct mdx_registry *registry, struct mdx_buffer *map)
{
    for (int rank = 0; rank < registry->size; rank++) {
        struct entry *entry = entry_at(registry, registry->entry_of[rank]);
        if (entry->procs.size == 0)
            continue;
        mdx_registration_write(map, &(struct mdx_registration){entry->hub, .parent = entry->parent},
                               entry->name.text, (void *)entry->procs.data,
                               entry->procs.size / sizeof(struct mdx_proc));
        mdx_buffer_free(&entry->procs);
    }
    return mdx_buffer_status(map);
}

struct mdx_phrase mdx_registry_name_missing(const struct mdx_registry *registry)
{
    struct mdx_buffer ranks = {0};
    for (int rank = 0; rank < registry->size; rank++)
        if (!registry->entry_of || !registry->entry_of[rank])
            mdx_write(&ranks, mdx_span(&rank, sizeof rank));
    struct mdx_phrase phrase = mdx_name_ranks((const void *)ranks.data, ranks.size / sizeof(int));
    mdx_buffer_free(&ranks);
    return phrase;
}

void mdx_registry_free(struct mdx_registry *registry)
{
    for (uint32_t number = 1; number <= registry->entries.size / sizeof(struct entry); number++)
        mdx_buffer_free(&entry_at(registry, number)->procs);
    mdx_buffer_free(&registry->entries);
    free(registry->entry_of);
    registry->entry_of = NULL;
}
