#include "format/node_map.h"

#include "base/error.h"
#include "base/text.h"

#include <stdlib.h>

enum { INT = sizeof(uint32_t), REASONS_SHOWN = 3, DEPTH_MAX = 64 };

static int compare_procs(const void *left, const void *right)
{
    return ((const struct mdx_proc *)left)->rank - ((const struct mdx_proc *)right)->rank;
}

void mdx_registration_write(struct mdx_buffer *out, const struct mdx_registration *head,
                            const char *host_name, struct mdx_proc *procs, size_t count)
{
    bool numbered = false;
    bool is_sorted = true;
    struct mdx_buffer roster = {0};
    int *ranks = malloc(mdx_max(count, 1) * sizeof *ranks);
    for (size_t i = 0; i < count; i++) {
        numbered |= procs[i].appnum != 0;
        is_sorted &= i == 0 || procs[i - 1].rank < procs[i].rank;
    }
    if (!is_sorted)
        qsort(procs, count, sizeof *procs, compare_procs);
    for (size_t i = 0; ranks && i < count; i++)
        ranks[i] = procs[i].rank;
    mdx_roster_write(&roster, host_name, ranks, ranks ? count : 0);
    out->failed |= !ranks || roster.failed;
    mdx_write32(out, head->hub);
    mdx_write32(out, head->parent);
    mdx_write_sized(out, head->reason);
    mdx_write32(out, numbered ? (uint32_t)(count * INT) : 0);
    for (size_t i = 0; numbered && i < count; i++)
        mdx_write32(out, (uint32_t)procs[i].appnum);
    mdx_write_sized(out, mdx_buffer_span(&roster));
    mdx_buffer_free(&roster);
    free(ranks);
}

struct mdx_roster_cursor mdx_registration_ranks(const struct mdx_registration *registration)
{
    struct mdx_span ranks = registration->roster;
    mdx_read_token(&ranks, '\0');
    return (struct mdx_roster_cursor){.rest = ranks};
}

bool mdx_registration_read(struct mdx_span *in, struct mdx_registration *registration)
{
    if (!mdx_read32(in, &registration->hub) || !mdx_read32(in, &registration->parent) ||
        !mdx_read_sized(in, &registration->reason) || !mdx_read_sized(in, &registration->appnums) ||
        !mdx_read_sized(in, &registration->roster))
        return false;
    size_t size = mdx_registration_ranks(registration).rest.size;
    return size > 0 && size % INT == 0;
}

const char *mdx_registration_host(const struct mdx_registration *registration)
{
    return (const char *)registration->roster.data;
}

bool mdx_registration_next(const struct mdx_registration *registration,
                           struct mdx_roster_cursor *cursor, struct mdx_proc *proc)
{
    struct mdx_span appnums = registration->appnums;
    if (!mdx_roster_next(cursor) || (appnums.size > 0 && cursor->count > appnums.size / INT))
        return false;
    *proc = (struct mdx_proc){
        (int)cursor->rank,
        appnums.size ? (int)mdx_load32(appnums.data + (cursor->count - 1) * INT) : 0};
    return true;
}

bool mdx_registration_has_ended(const struct mdx_registration *registration,
                                const struct mdx_roster_cursor *cursor)
{
    return cursor->rest.size == 0 &&
           (registration->appnums.size == 0 || registration->appnums.size == cursor->count * INT);
}

static modex_status_t malformed(void)
{
    return mdx_fail(MODEX_CORRUPT, "the job's node map is malformed");
}

static modex_status_t add_host(struct mdx_node_map *map, struct mdx_layout_builder *builder,
                               const struct mdx_registration *host)
{
    uint32_t size = (uint32_t)builder->size;
    modex_status_t status = host->hub < size && host->parent < size
                                ? mdx_layout_add(builder, host->roster)
                                : malformed();
    if (status != MODEX_OK)
        return status;
    if (host->appnums.size > 0 && !map->appnums &&
        !(map->appnums = calloc(size, sizeof *map->appnums)))
        return mdx_no_memory();
    struct mdx_roster_cursor cursor = mdx_registration_ranks(host);
    for (struct mdx_proc proc;
         host->appnums.size > 0 && mdx_registration_next(host, &cursor, &proc);)
        map->appnums[proc.rank] = proc.appnum;
    if (host->appnums.size > 0 && !mdx_registration_has_ended(host, &cursor))
        return malformed();
    struct mdx_node node = {(int)host->hub, (int)host->parent};
    mdx_write(&map->hosts, mdx_span(&node, sizeof node));
    return mdx_buffer_status(&map->hosts);
}

/* Turns each parent from a hub's rank into a host, and refuses anything but a tree. */
static modex_status_t link_hosts(struct mdx_node_map *map)
{
    struct mdx_node *hosts = (void *)map->hosts.data;
    struct mdx_layout layout;
    modex_status_t status = mdx_layout_open(mdx_buffer_span(&map->layout), &layout);
    if (status != MODEX_OK)
        return status;
    for (int host = 0; host < layout.host_count; host++)
        hosts[host].parent = host ? mdx_layout_host_of(&layout, hosts[host].parent) : -1;
    for (int host = 0; host < layout.host_count; host++)
        for (int at = host, depth = 0; at != 0; at = hosts[at].parent)
            if (++depth > DEPTH_MAX)
                return malformed();
    return MODEX_OK;
}

modex_status_t mdx_node_map_read(struct mdx_span in, int size, const char *job_id, int own_rank,
                                 struct mdx_node_map *map)
{
    struct mdx_layout_builder builder;
    size_t reasons = 0;
    *map = (struct mdx_node_map){0};
    modex_status_t status = mdx_layout_begin(&builder, size);
    while (status == MODEX_OK && builder.next_leader < size) {
        struct mdx_registration host = {0};
        status = mdx_registration_read(&in, &host) ? add_host(map, &builder, &host) : malformed();
        if (status == MODEX_OK && host.reason.size > 0 && reasons++ < REASONS_SHOWN)
            mdx_printf(&map->reasons, "%s%s", reasons > 1 ? "; " : "",
                       mdx_escape(host.reason).text);
    }
    if (reasons > REASONS_SHOWN)
        mdx_printf(&map->reasons, "; and %zu more hosts", reasons - REASONS_SHOWN);
    if (status == MODEX_OK)
        status = in.size ? malformed() : mdx_layout_write(&map->layout, &builder, job_id, own_rank);
    mdx_layout_builder_free(&builder);
    return status == MODEX_OK ? link_hosts(map) : status;
}

void mdx_node_map_free(struct mdx_node_map *map)
{
    mdx_buffer_free(&map->layout);
    mdx_buffer_free(&map->hosts);
    mdx_buffer_free(&map->reasons);
    free(map->appnums);
    map->appnums = NULL;
}
