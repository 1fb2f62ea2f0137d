/* Rosters, and the layout built from them. */
#include "format/layout.h"
#include "support.h"

/* The samples' rosters belong to a job of four ranks. */
enum { SAMPLE_SIZE = 4, RANKS_MAX = 24, HOSTS_MAX = 6, HOST_NAME_BYTES = 67 };

static void check_hosts(const struct mdx_layout *layout, struct mdx_span bytes)
{
    for (int host = -1; host <= layout->host_count; host++) {
        const char *name = mdx_layout_host_name(layout, host);
        int leader = mdx_layout_leader(layout, host);
        REQUIRE(leader >= -1 && leader < layout->size);
        REQUIRE(!name || is_within(mdx_span(name, strlen(name) + 1), bytes));
        if (host < 0 || host == layout->host_count)
            REQUIRE(!name && leader == -1);
    }
}

static void check_ranks(const struct mdx_layout *layout)
{
    int local_count = 0;
    for (int rank = -1; rank <= layout->size; rank++) {
        int host = mdx_layout_host_of(layout, rank);
        int index = mdx_layout_local_index(layout, rank);
        REQUIRE(host >= -1 && host < layout->host_count);
        REQUIRE(strlen(mdx_layout_where(layout, rank)) <= HOST_NAME_BYTES);
        if (index < 0)
            continue;
        REQUIRE(index == local_count && host == layout->here);
        REQUIRE(mdx_layout_local_rank(layout, local_count++) == rank);
    }
    REQUIRE(local_count == layout->local_size && mdx_layout_local_rank(layout, local_count) == -1);
}

static bool decode(struct mdx_span bytes, struct mdx_layout *layout)
{
    if (mdx_layout_open(bytes, layout) != MODEX_OK)
        return false;
    REQUIRE(is_within(mdx_text(layout->job_id), bytes));
    check_hosts(layout, bytes);
    check_ranks(layout);
    return true;
}

/* Whatever roster is accepted must give a layout that opens. */
static void decode_roster(struct mdx_span roster)
{
    struct mdx_layout_builder builder;
    struct mdx_buffer out = {0};
    struct mdx_layout layout;
    REQUIRE(mdx_layout_begin(&builder, SAMPLE_SIZE) == MODEX_OK);
    if (mdx_layout_add(&builder, roster) == MODEX_OK) {
        REQUIRE(mdx_layout_write(&out, &builder, "job", 0) == MODEX_OK);
        REQUIRE(decode(mdx_buffer_span(&out), &layout));
        REQUIRE(mdx_layout_add(&builder, roster) == MODEX_CORRUPT);
    }
    mdx_layout_builder_free(&builder);
    mdx_buffer_free(&out);
}

static const char *const names[HOSTS_MAX] = {"a", "b", "", "d", "a", "f.example"};

static void add_next_host(struct mdx_layout_builder *builder, const uint32_t *machine_of)
{
    uint32_t machine = machine_of[builder->next_leader];
    int ranks[RANKS_MAX];
    size_t count = 0;
    for (int rank = 0; rank < builder->size; rank++)
        if (machine_of[rank] == machine)
            ranks[count++] = rank;
    struct mdx_buffer roster = {0};
    mdx_roster_write(&roster, names[machine], ranks, count);
    REQUIRE(mdx_layout_add(builder, mdx_buffer_span(&roster)) == MODEX_OK);
    mdx_buffer_free(&roster);
}

static void check_model(const struct mdx_layout *layout, const uint32_t *machine_of, int own_rank)
{
    for (int rank = 0; rank < layout->size; rank++) {
        int leader = 0;
        while (machine_of[leader] != machine_of[rank])
            leader++;
        REQUIRE(mdx_layout_leader(layout, mdx_layout_host_of(layout, rank)) == leader);
        REQUIRE(strcmp(mdx_layout_where(layout, rank), names[machine_of[rank]]) == 0);
        REQUIRE((mdx_layout_local_index(layout, rank) >= 0) ==
                (machine_of[rank] == machine_of[own_rank]));
    }
}

static void round_trip(struct mdx_span choices)
{
    int size = (int)choose(&choices, RANKS_MAX + 1);
    struct mdx_layout_builder builder;
    REQUIRE(mdx_layout_begin(&builder, size) == (size ? MODEX_OK : MODEX_TOO_BIG));
    if (size == 0)
        return;
    int own_rank = (int)choose(&choices, (uint64_t)size);
    uint32_t machine_of[RANKS_MAX] = {0};
    for (int rank = 0; rank < size; rank++)
        machine_of[rank] = choose(&choices, HOSTS_MAX);
    while (builder.next_leader < size)
        add_next_host(&builder, machine_of);
    struct mdx_buffer out = {0};
    struct mdx_layout layout;
    REQUIRE(mdx_layout_write(&out, &builder, "job", own_rank) == MODEX_OK);
    REQUIRE(decode(mdx_buffer_span(&out), &layout) && layout.size == size);
    check_model(&layout, machine_of, own_rank);

    out.size = 0;
    REQUIRE(mdx_layout_write_single(&out, "job", names[0], size) == MODEX_OK);
    REQUIRE(decode(mdx_buffer_span(&out), &layout) && layout.size == size);
    check_model(&layout, (uint32_t[RANKS_MAX]){0}, own_rank);
    mdx_layout_builder_free(&builder);
    mdx_buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_layout layout;
    decode(mdx_span(data, size), &layout);
    decode_roster(mdx_span(data, size));
    round_trip(mdx_span(data, size));
    return 0;
}
