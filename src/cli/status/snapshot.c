#include "cli/status/snapshot.h"

#include "base/error.h"
#include "format/frame.h"

#include <stdlib.h>

modex_status_t mdx_snapshot_add(struct mdx_snapshot *snapshot, struct mdx_span bytes)
{
    struct mdx_host_report report;
    if (!snapshot->hosts) {
        snapshot->host_count = snapshot->layout.size ? snapshot->layout.host_count : 1;
        snapshot->hosts = calloc((size_t)snapshot->host_count, sizeof *snapshot->hosts);
    }
    if (!snapshot->hosts)
        return mdx_no_memory();
    if (!mdx_host_report_read(bytes, &report) || report.host >= (uint32_t)snapshot->host_count ||
        snapshot->hosts[report.host].bytes.size > 0)
        return mdx_fail(MODEX_CORRUPT, "a hub's report is damaged");
    struct mdx_seen_host *host = &snapshot->hosts[report.host];
    mdx_write(&host->bytes, bytes);
    if (!mdx_host_report_read(mdx_buffer_span(&host->bytes), &host->report))
        return mdx_no_memory();
    if (snapshot->reported++ == 0)
        snapshot->own = &host->report;
    return MODEX_OK;
}

bool mdx_snapshot_expects_more(const struct mdx_snapshot *snapshot)
{
    return !snapshot->own ||
           (snapshot->own->transport == MDX_LINKS && snapshot->reported < snapshot->host_count);
}

struct mdx_span mdx_snapshot_host_name(const struct mdx_snapshot *snapshot, int host)
{
    const char *name = snapshot->layout.size ? mdx_layout_host_name(&snapshot->layout, host) : NULL;
    return name ? mdx_text(name) : host == 0 ? snapshot->hosts[0].report.name : mdx_text("?");
}

static uint64_t key_of(uint32_t job, uint32_t rank)
{
    return (uint64_t)job << 32 | rank;
}

static uint64_t key_of_rank(const struct mdx_seen_rank *rank)
{
    return key_of(rank->fact.rank.job, rank->fact.rank.rank);
}

static int compare_ranks(const void *left, const void *right)
{
    return (key_of_rank(left) > key_of_rank(right)) - (key_of_rank(left) < key_of_rank(right));
}

/* The index of the first rank whose key is not below this one. */
static size_t find_rank_from(const struct mdx_snapshot *snapshot, uint64_t key)
{
    size_t low = 0;
    for (size_t high = snapshot->rank_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (key_of_rank(&snapshot->ranks[middle]) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static modex_status_t list_ranks(struct mdx_snapshot *snapshot)
{
    struct mdx_buffer list = {0};
    for (int host = 0; host < snapshot->host_count; host++) {
        struct mdx_seen_rank seen = {.host = host};
        for (struct mdx_span facts = snapshot->hosts[host].report.facts;
             mdx_fact_read(&facts, &seen.fact);)
            if (seen.fact.type == MDX_FACT_RANK)
                mdx_write(&list, mdx_span(&seen, sizeof seen));
    }
    for (int rank = 0; rank < snapshot->layout.size; rank++) {
        struct mdx_seen_rank seen = {
            {MDX_FACT_RANK, .rank = {.rank = (uint32_t)rank, .activity = MDX_ACTIVITY_UNKNOWN}},
            mdx_layout_host_of(&snapshot->layout, rank)};
        if (seen.host >= 0 && snapshot->hosts[seen.host].bytes.size == 0)
            mdx_write(&list, mdx_span(&seen, sizeof seen));
    }
    snapshot->ranks = (void *)list.data;
    snapshot->rank_count = list.size / sizeof *snapshot->ranks;
    if (snapshot->rank_count > 0)
        qsort(snapshot->ranks, snapshot->rank_count, sizeof *snapshot->ranks, compare_ranks);
    return mdx_buffer_status(&list);
}

/* NULL without memory. */
static struct mdx_seen_round *find_round(struct mdx_snapshot *snapshot, const struct mdx_fact *fact,
                                         int host)
{
    for (size_t i = 0; i < snapshot->round_count; i++) {
        struct mdx_fact *known = &snapshot->rounds[i].fact;
        if (known->round.sequence != fact->round.sequence ||
            memcmp(known->round.group, fact->round.group, sizeof known->round.group) != 0)
            continue;
        known->round.waited_ms = (uint32_t)mdx_max(known->round.waited_ms, fact->round.waited_ms);
        return &snapshot->rounds[i];
    }
    struct mdx_seen_round *rounds =
        reallocarray(snapshot->rounds, snapshot->round_count + 1, sizeof *rounds);
    if (!rounds)
        return NULL;
    snapshot->rounds = rounds;
    struct mdx_seen_round *round = &rounds[snapshot->round_count++];
    *round = (struct mdx_seen_round){*fact, host, calloc(snapshot->rank_count + 1, 1)};
    return round->presence ? round : NULL;
}

/* Raises the marks of a run's ranks. A spawned rank is not known unless its host has reported. */
static void mark(const struct mdx_snapshot *snapshot, uint8_t *marks, const struct mdx_fact *run,
                 uint8_t value)
{
    uint64_t first = key_of(run->ranks.job, run->ranks.first);
    uint64_t step = run->ranks.step;
    for (uint64_t member = 0; member < run->ranks.count;) {
        size_t index = find_rank_from(snapshot, first + member * step);
        if (index >= snapshot->rank_count || snapshot->ranks[index].fact.rank.job != run->ranks.job)
            return;
        uint64_t distance = key_of_rank(&snapshot->ranks[index]) - first;
        member = distance / step;
        if (distance % step == 0 && member < run->ranks.count && marks[index] < value)
            marks[index] = value;
        member++;
    }
}

static modex_status_t take_runs(struct mdx_snapshot *snapshot, int host)
{
    struct mdx_seen_round *round = NULL;
    struct mdx_fact fact;
    for (struct mdx_span facts = snapshot->hosts[host].report.facts;
         mdx_fact_read(&facts, &fact);) {
        if (fact.type == MDX_FACT_ROUND && !(round = find_round(snapshot, &fact, host)))
            return mdx_no_memory();
        if (round && fact.type == MDX_FACT_MEMBERS && round->first_host == host)
            mark(snapshot, round->presence, &fact, MDX_MISSING);
        if (fact.type == MDX_FACT_LOST && &snapshot->hosts[host].report == snapshot->own)
            mark(snapshot, snapshot->is_lost, &fact, true);
        if (round && fact.type == MDX_FACT_ARRIVED)
            mark(snapshot, round->presence, &fact, MDX_PRESENT);
    }
    return MODEX_OK;
}

modex_status_t mdx_snapshot_finish(struct mdx_snapshot *snapshot)
{
    modex_status_t status = list_ranks(snapshot);
    if (status == MODEX_OK && !(snapshot->is_lost = calloc(snapshot->rank_count + 1, 1)))
        status = mdx_no_memory();
    for (int host = 0; status == MODEX_OK && host < snapshot->host_count; host++)
        status = take_runs(snapshot, host);
    return status;
}

void mdx_snapshot_free(struct mdx_snapshot *snapshot)
{
    for (int host = 0; snapshot->hosts && host < snapshot->host_count; host++)
        mdx_buffer_free(&snapshot->hosts[host].bytes);
    for (size_t i = 0; i < snapshot->round_count; i++)
        free(snapshot->rounds[i].presence);
    free(snapshot->hosts);
    free(snapshot->ranks);
    free(snapshot->is_lost);
    free(snapshot->rounds);
}
