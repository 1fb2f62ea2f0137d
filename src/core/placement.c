#include "core/placement.h"

#include "base/text.h"
#include "core/loss.h"

/* PMIx numbers a host's ranks in 16 bits. */
enum { RANKS_ON_HOST_MAX = UINT16_MAX };

struct slots {
    int host;
    uint32_t count;
};

static bool is_called(const char *host, struct mdx_span name)
{
    struct mdx_span full = mdx_text(host);
    struct mdx_span rest = full;
    struct mdx_span brief = mdx_read_token(&rest, '.');
    return mdx_equal(name, full) || mdx_equal(name, brief) ||
           mdx_equal(mdx_read_token(&name, '.'), full);
}

/* Containers of one machine share its name, and the parent's own comes first. */
static int find_host(const struct mdx_core *core, struct mdx_span name, int parents_host)
{
    if (mdx_is(name, "localhost") || is_called(mdx_core_host_name(core, parents_host), name))
        return parents_host;
    for (int host = 0; host < core->layout.host_count; host++)
        if (is_called(mdx_core_host_name(core, host), name))
            return host;
    return -1;
}

static modex_status_t list_named(const struct mdx_core *core, struct mdx_span names,
                                 int parents_host, struct mdx_buffer *list)
{
    while (names.size > 0) {
        struct mdx_span number = mdx_read_token(&names, ',');
        struct mdx_span name = mdx_read_token(&number, ':');
        int count = 1;
        if (number.size > 0 && !mdx_parse_int(number, 1, MDX_RANKS_MAX, &count))
            return mdx_fail(MODEX_INVALID, "\"%s\" is no number of slots", mdx_escape(number).text);
        struct slots slots = {find_host(core, name, parents_host), (uint32_t)count};
        if (slots.host < 0)
            return mdx_fail(MODEX_INVALID,
                            "\"%s\" is no host of this job, and modex starts processes only on "
                            "those, such as \"%s\"",
                            mdx_escape(name).text, mdx_core_host_name(core, parents_host));
        if (mdx_host_is_lost(core, slots.host))
            return mdx_fail(MODEX_PEER_LOST, "the job has lost its host \"%s\"",
                            mdx_escape(name).text);
        mdx_write(list, mdx_span(&slots, sizeof slots));
    }
    return mdx_buffer_status(list);
}

/* Each spawn goes on where the last one stopped, so that many small ones spread too. */
static modex_status_t list_all(struct mdx_core *core, uint32_t size, struct mdx_buffer *list)
{
    uint32_t hosts = (uint32_t)core->layout.host_count;
    uint32_t last = core->spawning.last_host;
    core->spawning.last_host = (last + size) % hosts;
    for (uint32_t i = 1; i <= hosts && list->size / sizeof(struct slots) < size; i++) {
        struct slots slots = {(int)((last + i) % hosts), 1};
        if (!mdx_host_is_lost(core, slots.host))
            mdx_write(list, mdx_span(&slots, sizeof slots));
    }
    return mdx_buffer_status(list);
}

/* As if the slots were filled over and over, but a host's ranks are neighbours. */
static modex_status_t fill(const struct slots *list, size_t count, uint32_t size,
                           struct mdx_buffer *hosts)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += list[i].count;
    uint64_t rest = total ? size % total : 0;
    for (size_t i = 0; total && i < count; i++) {
        uint64_t extra = rest < list[i].count ? rest : list[i].count;
        uint64_t ranks = size / total * list[i].count + extra;
        if (ranks > RANKS_ON_HOST_MAX)
            return mdx_fail(MODEX_TOO_BIG, "a host takes at most %d ranks of a job",
                            RANKS_ON_HOST_MAX);
        for (rest -= extra; ranks > 0; ranks--)
            mdx_write32(hosts, (uint32_t)list[i].host);
    }
    return mdx_buffer_status(hosts);
}

modex_status_t mdx_place_spawn(struct mdx_core *core, const struct mdx_spawn *spawn,
                               int parents_host, struct mdx_buffer *hosts)
{
    modex_status_t status = MODEX_OK;
    struct mdx_span rest = spawn->programs;
    struct mdx_spawn_program program;
    while (status == MODEX_OK && mdx_spawn_next_program(&rest, &program)) {
        struct mdx_buffer list = {0};
        status = program.hosts.size > 0 ? list_named(core, program.hosts, parents_host, &list)
                                        : list_all(core, program.size, &list);
        if (status == MODEX_OK)
            status = fill((const void *)list.data, list.size / sizeof(struct slots), program.size,
                          hosts);
        mdx_buffer_free(&list);
    }
    return status;
}
