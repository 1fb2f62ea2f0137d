#include "cli/placement.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

#include <limits.h>
#include <strings.h>

/* Open MPI's manual writes these words in either case. */
static bool skip(struct mdx_span *text, const char *word)
{
    size_t length = strlen(word);
    struct mdx_span skipped;
    return text->size >= length && strncasecmp((const char *)text->data, word, length) == 0 &&
           mdx_read_span(text, length, &skipped);
}

static bool is(struct mdx_span text, const char *word)
{
    return skip(&text, word) && text.size == 0;
}

/* Open MPI 4 puts commas between modifiers, and version 5 colons. */
static struct mdx_span read_modifier(struct mdx_span *rest)
{
    struct mdx_span ahead = *rest;
    return mdx_read_token(rest, mdx_contains(mdx_read_token(&ahead, ':'), ',') ? ',' : ':');
}

static bool read_level(struct mdx_span word, enum mdx_level *level)
{
    static const struct {
        const char *name;
        enum mdx_level level;
    } levels[] = {{"socket", MDX_PACKAGE},    {"package", MDX_PACKAGE}, {"numa", MDX_NUMA},
                  {"l3cache", MDX_L3},        {"l2cache", MDX_L2},      {"core", MDX_CORE},
                  {"hwthread", MDX_HWTHREAD}, {"cache3", MDX_L3},       {"cache2", MDX_L2},
                  {"sock", MDX_PACKAGE},      {"l1cache", MDX_CORE}};
    for (size_t i = 0; i < MDX_COUNT(levels); i++)
        if (is(word, levels[i].name)) {
            *level = levels[i].level;
            return true;
        }
    return false;
}

/* A later option replaces an earlier one. */
static struct mdx_binding *begin_binding(struct mdx_placement *placement, enum mdx_level level)
{
    struct mdx_binding *binding = &placement->binding;
    placement->has_bind_to = true;
    binding->bind_to = level;
    binding->width = 0;
    mdx_buffer_free(&binding->places);
    return binding;
}

/* Hydra's "0+2,4-7" is two places. */
static bool read_places(struct mdx_binding *binding, struct mdx_span list)
{
    do {
        struct mdx_cpus place = {0};
        struct mdx_span parts = mdx_read_token(&list, ',');
        do
            if (!mdx_cpus_add_list(&place, mdx_read_token(&parts, '+')))
                return false;
        while (parts.size > 0);
        mdx_write(&binding->places, mdx_span(&place, sizeof place));
    } while (list.size > 0);
    return true;
}

modex_status_t mdx_placement_bind_to(struct mdx_placement *placement, const char *text)
{
    struct mdx_span rest = mdx_text(text);
    struct mdx_span level = mdx_read_token(&rest, ':');
    bool is_list = is(level, "user");
    struct mdx_binding *binding = begin_binding(placement, is_list ? MDX_HWTHREAD : MDX_HOST);
    bool valid = is_list ? read_places(binding, rest)
                         : is(level, "none") || read_level(level, &binding->bind_to);
    while (valid && !is_list && rest.size > 0) {
        struct mdx_span word = read_modifier(&rest);
        valid = is(word, "overload-allowed") || is(word, "if-supported") ||
                mdx_parse_int(word, 1, MDX_CPUS_MAX, &binding->width);
    }
    return valid ? mdx_buffer_status(&binding->places)
                 : mdx_fail(MODEX_INVALID,
                            "--bind-to takes none, hwthread, core, l2cache, l3cache, numa or "
                            "socket, and :COUNT, or user:CPUS, not \"%s\"",
                            mdx_escape(mdx_text(text)).text);
}

static bool take_modifier(struct mdx_placement *placement, struct mdx_span word)
{
    if (skip(&word, "pe="))
        return mdx_parse_int(word, 1, MDX_CPUS_MAX, &placement->pe);
    if (is(word, "hwtcpus") || is(word, "corecpus"))
        placement->by_hwthread = is(word, "hwtcpus");
    else if (is(word, "oversubscribe"))
        placement->oversubscribe = true;
    else if (is(word, "nooversubscribe"))
        placement->no_oversubscribe = true;
    else if (is(word, "nolocal"))
        placement->skips_this_host = true;
    else if (is(word, "span"))
        placement->over_hosts = MDX_BY_SPAN;
    else /* which is how spawned ranks are placed */
        return is(word, "noinherit");
    return true;
}

modex_status_t mdx_placement_map_by(struct mdx_placement *placement, const char *text)
{
    struct mdx_binding *binding = &placement->binding;
    struct mdx_span rest = mdx_text(text);
    placement->has_map_by = true;
    binding->per_object = 0;
    binding->map_by = MDX_HOST;
    bool valid = !skip(&rest, "ppr:") ||
                 mdx_parse_int(mdx_read_token(&rest, ':'), 1, MDX_RANKS_MAX, &binding->per_object);
    struct mdx_span level = mdx_read_token(&rest, ':');
    placement->over_hosts = is(level, "node")  ? MDX_BY_HOST
                            : is(level, "seq") ? MDX_BY_LINE
                                               : MDX_BY_SLOT;
    valid &= level.size == 0 || is(level, "slot") || placement->over_hosts != MDX_BY_SLOT ||
             read_level(level, &binding->map_by);
    while (valid && rest.size > 0)
        valid = take_modifier(placement, read_modifier(&rest));
    return valid ? MODEX_OK
                 : mdx_fail(MODEX_INVALID,
                            "--map-by takes [ppr:COUNT:]LEVEL[:PE=COUNT][:oversubscribe], where "
                            "LEVEL is slot, node, seq or one of --bind-to's, not \"%s\"",
                            mdx_escape(mdx_text(text)).text);
}

modex_status_t mdx_placement_rank_by(struct mdx_placement *placement, const char *text)
{
    struct mdx_span word = mdx_text(text);
    placement->has_rank_by = true;
    placement->binding.fills = is(word, "fill") || is(word, "core");
    placement->numbering = is(word, "node")   ? MDX_ROUND_THE_HOSTS
                           : is(word, "span") ? MDX_AS_MAPPED
                                              : MDX_HOST_BY_HOST;
    return placement->binding.fills || is(word, "slot") || is(word, "node") || is(word, "span")
               ? MODEX_OK
               : mdx_fail(MODEX_INVALID,
                          "--rank-by takes slot, node, span, fill or core, not \"%s\"",
                          mdx_escape(word).text);
}

/* Intel's "0,4-7" is five places. */
static bool read_processors(struct mdx_binding *binding, struct mdx_span list)
{
    do {
        struct mdx_cpus range = {0};
        if (!mdx_cpus_add_list(&range, mdx_read_token(&list, ',')) || mdx_cpus_count(&range) == 0)
            return false;
        for (int cpu = 0; cpu < MDX_CPUS_MAX; cpu++)
            if (mdx_cpus_have(&range, cpu)) {
                struct mdx_cpus place = {0};
                CPU_SET_S((size_t)cpu, sizeof place.bits, place.bits);
                mdx_write(&binding->places, mdx_span(&place, sizeof place));
            }
    } while (list.size > 0 && binding->places.size <= MDX_CPUS_MAX * sizeof(struct mdx_cpus));
    return list.size == 0;
}

modex_status_t mdx_placement_processors(struct mdx_placement *placement, const char *text)
{
    struct mdx_span list = mdx_text(text);
    struct mdx_binding *binding =
        begin_binding(placement, is(list, "allcores") ? MDX_CORE : MDX_HWTHREAD);
    binding->list_repeats = true;
    return is(list, "allcores") || is(list, "all") || read_processors(binding, list)
               ? mdx_buffer_status(&binding->places)
               : mdx_fail(MODEX_INVALID, "it must be all, allcores or a list such as 0,4-7");
}

modex_status_t mdx_placement_domain(struct mdx_placement *placement, const char *text,
                                    const char *threads)
{
    struct mdx_span layout = mdx_text(text);
    struct mdx_span size = mdx_read_token(&layout, ':');
    struct mdx_binding *binding = begin_binding(placement, MDX_HWTHREAD);
    bool valid = layout.size == 0 || is(layout, "compact");
    if (is(size, "omp")) {
        struct mdx_span levels = mdx_text(threads ? threads : "auto");
        size = mdx_read_token(&levels, ',');
    }
    placement->is_domain = is(size, "auto") || mdx_parse_int(size, 1, INT_MAX, &binding->width);
    if (is(size, "node"))
        binding->bind_to = MDX_HOST;
    else
        valid &= placement->is_domain || read_level(size, &binding->bind_to);
    /* Intel's default order, "bunch", gives each package its part of the ranks. */
    if (!placement->has_map_by && binding->bind_to > MDX_PACKAGE) {
        binding->map_by = MDX_PACKAGE;
        binding->fills = true;
    }
    return valid ? MODEX_OK
                 : mdx_fail(MODEX_INVALID, "it must be core, cache2, cache3, numa, socket, node, "
                                           "omp, auto or a number, with no layout but :compact");
}

int64_t mdx_placement_implied_ranks(const struct mdx_placement *placement)
{
    const struct mdx_binding *binding = &placement->binding;
    return binding->per_object ? (int64_t)binding->per_object * mdx_objects_count(binding->map_by)
                               : 0;
}

/* A domain crosses packages where it would otherwise be shared. */
static void size_domain(struct mdx_binding *binding, int ranks)
{
    int cpus = mdx_objects_count(MDX_HWTHREAD);
    int packages = mdx_objects_count(MDX_PACKAGE);
    if (binding->width == 0 || binding->width > cpus)
        binding->width = binding->width ? cpus : cpus / ranks;
    if (binding->width > 0 && packages > 0 && cpus / packages / binding->width * packages < ranks)
        binding->map_by = MDX_HOST;
}

static modex_status_t apply_pe(struct mdx_placement *placement)
{
    struct mdx_binding *binding = &placement->binding;
    if (!placement->has_bind_to)
        binding->bind_to = placement->by_hwthread ? MDX_HWTHREAD : MDX_CORE;
    if (binding->bind_to < MDX_CORE || binding->places.size > 0)
        return mdx_fail(MODEX_INVALID, "with PE=%d, --bind-to must be core, hwthread or none",
                        placement->pe);
    binding->is_pe = true;
    binding->width = placement->pe;
    binding->fills |= !placement->has_rank_by;
    return MODEX_OK;
}

modex_status_t mdx_placement_finish(struct mdx_placement *placement, int ranks)
{
    struct mdx_binding *binding = &placement->binding;
    modex_status_t status = MODEX_OK;
    if (placement->has_bind_to && binding->bind_to == MDX_HOST)
        binding->width = 1;
    else if (placement->pe > 0)
        status = apply_pe(placement);
    else if (placement->is_domain)
        size_domain(binding, ranks);
    else if (!placement->has_bind_to)
        binding->bind_to = binding->map_by;
    if (binding->width == 0)
        binding->width = 1;
    /* A rank that is wider than an object takes the following ones. */
    if (binding->width > 1 && binding->map_by >= binding->bind_to && !binding->per_object)
        binding->map_by = MDX_HOST;
    return status == MODEX_OK ? mdx_binding_open(binding, ranks) : status;
}
