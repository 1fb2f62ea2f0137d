#include "cli/placement.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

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

static bool read_level(struct mdx_span word, enum mdx_level *level)
{
    static const struct {
        const char *name;
        enum mdx_level level;
    } levels[] = {{"socket", MDX_PACKAGE},   {"package", MDX_PACKAGE}, {"numa", MDX_NUMA},
                  {"l3cache", MDX_L3},       {"l2cache", MDX_L2},      {"core", MDX_CORE},
                  {"hwthread", MDX_HWTHREAD}};
    for (size_t i = 0; i < MDX_COUNT(levels); i++)
        if (is(word, levels[i].name)) {
            *level = levels[i].level;
            return true;
        }
    return false;
}

modex_status_t mdx_placement_bind_to(struct mdx_placement *placement, const char *text)
{
    struct mdx_binding *binding = &placement->binding;
    struct mdx_span rest = mdx_text(text);
    struct mdx_span level = mdx_read_token(&rest, ':');
    placement->has_bind_to = true;
    binding->bind_to = MDX_HOST;
    bool valid = is(level, "none") || read_level(level, &binding->bind_to);
    while (valid && rest.size > 0) {
        struct mdx_span word = mdx_read_token(&rest, ':');
        valid = is(word, "overload-allowed") || is(word, "if-supported") ||
                mdx_parse_int(word, 1, MDX_CPUS_MAX, &binding->width);
    }
    return valid ? MODEX_OK
                 : mdx_fail(MODEX_INVALID,
                            "--bind-to takes none, hwthread, core, l2cache, l3cache, numa or "
                            "socket, and :COUNT, not \"%s\"",
                            mdx_escape(mdx_text(text)).text);
}

modex_status_t mdx_placement_map_by(struct mdx_placement *placement, const char *text)
{
    struct mdx_binding *binding = &placement->binding;
    struct mdx_span rest = mdx_text(text);
    placement->per_object = skip(&rest, "ppr:");
    bool valid = !placement->per_object ||
                 mdx_parse_int(mdx_read_token(&rest, ':'), 1, MDX_RANKS_MAX, &binding->block);
    struct mdx_span level = mdx_read_token(&rest, ':');
    binding->map_by = MDX_HOST;
    valid &= level.size == 0 || is(level, "slot") || is(level, "node") ||
             read_level(level, &binding->map_by);
    while (valid && rest.size > 0) {
        struct mdx_span word = mdx_read_token(&rest, ':');
        if (skip(&word, "pe="))
            valid = mdx_parse_int(word, 1, MDX_CPUS_MAX, &binding->width);
        else if (is(word, "hwtcpus"))
            placement->by_hwthread = true;
        else
            valid = is(word, "oversubscribe");
    }
    return valid ? MODEX_OK
                 : mdx_fail(MODEX_INVALID,
                            "--map-by takes [ppr:COUNT:]LEVEL[:PE=COUNT][:oversubscribe], where "
                            "LEVEL is slot, node or one of --bind-to's, not \"%s\"",
                            mdx_escape(mdx_text(text)).text);
}

modex_status_t mdx_placement_finish(struct mdx_placement *placement)
{
    struct mdx_binding *binding = &placement->binding;
    if (!placement->has_bind_to)
        binding->bind_to = binding->width == 0      ? binding->map_by
                           : placement->by_hwthread ? MDX_HWTHREAD
                                                    : MDX_CORE;
    if (binding->width == 0 || binding->bind_to == MDX_HOST)
        binding->width = 1;
    if (binding->block == 0)
        binding->block = 1;
    /* A rank that is wider than an object takes the following ones. */
    if (binding->width > 1 && binding->map_by >= binding->bind_to && !placement->per_object)
        binding->map_by = MDX_HOST;
    return mdx_binding_open(binding);
}
