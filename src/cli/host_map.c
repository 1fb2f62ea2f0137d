#include "cli/host_map.h"

#include "base/error.h"
#include "base/settings.h"

#include <stdlib.h>

/* A place in the order of hosts. Under Hydra's rule a host may have several. */
struct share {
    int host, slots;
    int most; /* 0 for no limit */
    int mentions;
    bool is_bare, means_all; /* as its first mention */
    int ranks;               /* of the program that is being mapped */
};

struct shares {
    struct share *at;
    int count;
    int slots; /* of all */
};

static int add_up(int a, int b)
{
    return (int)mdx_min((size_t)a + (size_t)b, MDX_RANKS_MAX);
}

static int allocated(const struct mdx_allocation *allocation, int host, struct mdx_map_rules rules)
{
    int slots = mdx_allocation_host(allocation, host)->slots;
    return slots > 0 ? slots : (int)mdx_max((size_t)rules.cores, 1);
}

/* `last` has each host's latest share, counted from 1. */
static void add_mention(struct shares *shares, int *last, struct mdx_host_entry entry,
                        enum mdx_map_rule rule)
{
    int *number = &last[entry.host];
    bool joins = rule == MDX_FOLLOW_LIST ? *number == shares->count : rule != MDX_ONE_FOR_EACH_LINE;
    if (!*number || !joins) {
        shares->at[shares->count++] =
            (struct share){entry.host, .is_bare = entry.slots == 0, .means_all = entry.means_all};
        *number = shares->count;
    }
    struct share *share = &shares->at[*number - 1];
    share->slots = add_up(share->slots, entry.slots > 0 ? entry.slots : 1);
    /* A mention without a limit lifts it. */
    share->most = entry.most > 0 && (share->most > 0 || share->mentions == 0)
                      ? add_up(share->most, entry.most)
                      : 0;
    share->mentions++;
}

/* For Open MPI a file only picks from an allocation, and adds no slots to it. */
static int slots_of(const struct share *share, const struct mdx_allocation *allocation,
                    struct mdx_map_rules rules)
{
    int all = allocated(allocation, share->host, rules);
    bool is_allocated = mdx_allocation_host(allocation, share->host)->slots > 0;
    if (rules.per_host > 0 || rules.rule == MDX_ONE_FOR_EACH_LINE)
        return rules.per_host > 0 ? rules.per_host : 1;
    if (rules.rule == MDX_FOLLOW_HOSTS && share->is_bare)
        return all;
    if (rules.rule != MDX_FILL_HOSTS || !share->means_all)
        return share->slots;
    return (share->is_bare && share->mentions == 1) || (is_allocated && share->slots > all)
               ? all
               : share->slots;
}

static int compare_hosts(const void *a, const void *b)
{
    return ((const struct share *)a)->host - ((const struct share *)b)->host;
}

/* Free `shares->at`, after a failure too. */
static modex_status_t find_shares(struct shares *shares, const struct mdx_allocation *allocation,
                                  struct mdx_span list, struct mdx_map_rules rules)
{
    const struct mdx_host_entry *entries = (const void *)list.data;
    size_t count = list.size > 0 ? list.size / sizeof *entries : (size_t)allocation->count;
    int *last = calloc((size_t)allocation->count, sizeof *last);
    *shares = (struct shares){.at = calloc(count, sizeof *shares->at)};
    bool has_memory = last && shares->at;
    for (size_t i = 0; has_memory && i < count; i++) {
        struct mdx_host_entry entry =
            list.size > 0
                ? entries[i]
                : (struct mdx_host_entry){(int)i, .slots = allocated(allocation, (int)i, rules)};
        bool is_outside = list.size == 0 && allocation->system &&
                          mdx_allocation_host(allocation, entry.host)->slots == 0;
        if (!is_outside && !(rules.skips_this_host && entry.host == allocation->here))
            add_mention(shares, last, entry, rules.rule);
    }
    free(last);
    for (int i = 0; i < shares->count; i++) {
        shares->at[i].slots = slots_of(&shares->at[i], allocation, rules);
        shares->slots = add_up(shares->slots, shares->at[i].slots);
    }
    if (!has_memory)
        return mdx_no_memory();
    if (rules.keeps_allocations_order)
        qsort(shares->at, (size_t)shares->count, sizeof *shares->at, compare_hosts);
    return shares->slots > 0 ? MODEX_OK
                             : mdx_fail(MODEX_INVALID, "no host is left for the ranks%s",
                                        rules.skips_this_host ? " without this one" : "");
}

modex_status_t mdx_count_slots(const struct mdx_allocation *allocation, struct mdx_span list,
                               struct mdx_map_rules rules, int *slots)
{
    struct shares shares;
    modex_status_t status = find_shares(&shares, allocation, list, rules);
    *slots = shares.slots;
    free(shares.at);
    return status;
}

static void give_rank(struct mdx_host_map *map, struct share *share)
{
    map->host_of[map->size++] = share->host;
    map->used[share->host]++;
    share->ranks++;
}

static void follow(struct mdx_host_map *map, const struct shares *shares, int end, int earlier)
{
    int skipped = earlier % shares->slots;
    for (int i = 0; map->size < end; i = (i + 1) % shares->count)
        for (int slot = 0; slot < shares->at[i].slots && map->size < end; slot++)
            if (skipped > 0)
                skipped--;
            else
                give_rank(map, &shares->at[i]);
}

enum bound { SLOTS, SLOTS_FOR_EACH_PROGRAM, MAX_SLOTS };

static bool has_room(const struct mdx_host_map *map, const struct share *share, enum bound bound)
{
    int used = map->used[share->host];
    if (share->most > 0 && used >= share->most)
        return false;
    return bound == MAX_SLOTS || (bound == SLOTS ? used : share->ranks) < share->slots;
}

/* Goes round the hosts until there is no rank or no room left. */
static void deal(struct mdx_host_map *map, const struct shares *shares, int end, int turn,
                 enum bound bound)
{
    for (int before = -1; map->size < end && map->size > before;) {
        before = map->size;
        for (struct share *share = shares->at; share < shares->at + shares->count; share++)
            for (int given = 0; given < turn && map->size < end && has_room(map, share, bound);
                 given++)
                give_rank(map, share);
    }
}

/* Gives the hosts the same counts again, `turn` ranks at a time. */
static void renumber(struct mdx_host_map *map, const struct shares *shares, int rank, int turn)
{
    while (rank < map->size)
        for (int i = 0; i < shares->count; i++)
            for (int given = 0; given < turn && shares->at[i].ranks > 0; given++) {
                shares->at[i].ranks--;
                map->host_of[rank++] = shares->at[i].host;
            }
}

static modex_status_t fill(struct mdx_host_map *map, const struct shares *shares, int end,
                           struct mdx_map_rules rules)
{
    int first = map->size;
    if (!rules.ignores_slots)
        deal(map, shares, end, rules.turn ? rules.turn : MDX_RANKS_MAX,
             rules.per_host > 0 ? SLOTS_FOR_EACH_PROGRAM : SLOTS);
    deal(map, shares, end, 1, MAX_SLOTS);
    if (map->size < end)
        return mdx_fail(MODEX_INVALID, "%d ranks are more than the host file's max_slots allow",
                        end);
    int turn = rules.numbering == MDX_ROUND_THE_HOSTS ? 1
               : rules.numbering == MDX_AS_MAPPED     ? rules.turn
                                                      : 0;
    renumber(map, shares, first, turn ? turn : MDX_RANKS_MAX);
    return MODEX_OK;
}

modex_status_t mdx_host_map_add(struct mdx_host_map *map, const struct mdx_allocation *allocation,
                                struct mdx_span list, struct mdx_map_rules rules, int ranks,
                                int earlier)
{
    int end = map->size + ranks;
    int *host_of = realloc(map->host_of, (size_t)end * sizeof *host_of);
    map->host_of = host_of ? host_of : map->host_of;
    map->used = map->used ? map->used : calloc((size_t)allocation->count, sizeof *map->used);
    if (!host_of || !map->used)
        return mdx_no_memory();
    struct shares shares;
    modex_status_t status = find_shares(&shares, allocation, list, rules);
    if (status == MODEX_OK && rules.rule == MDX_FILL_HOSTS)
        status = fill(map, &shares, end, rules);
    else if (status == MODEX_OK)
        follow(map, &shares, end, earlier);
    free(shares.at);
    return status;
}

void mdx_host_map_free(struct mdx_host_map *map)
{
    free(map->host_of);
    free(map->used);
}
