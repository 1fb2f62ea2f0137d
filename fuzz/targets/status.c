/* `modex status`: reports as any bytes, and those of hubs in any state that get any question. */
#include "hub/status.h"
#include "cli/status/print.h"
#include "driven_core.h"
#include "hub/state.h"
#include "overlay/state.h"

enum { DEEDS_MAX = 6, STRAYS_MAX = 3 };

struct host {
    struct lone_core lone;    /* first, for its own callbacks */
    struct mdx_buffer report; /* the last that it has sent */
};

static void print(struct mdx_snapshot *snapshot)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    REQUIRE(out && mdx_snapshot_finish(snapshot) == MODEX_OK);
    mdx_snapshot_print(snapshot, out);
    mdx_snapshot_print_json(snapshot, &(struct mdx_json){.out = out});
    REQUIRE(fclose(out) == 0);
    for (size_t i = 0; i < size; i++)
        REQUIRE(text[i] == '\n' || (uint8_t)text[i] >= ' ');
    free(text);
}

static void decode(struct mdx_span bytes, struct mdx_layout layout)
{
    struct mdx_snapshot snapshot = {.layout = layout};
    if (mdx_snapshot_add(&snapshot, bytes) == MODEX_OK) {
        struct mdx_buffer again = {0};
        mdx_host_report_write(&again, snapshot.own);
        REQUIRE(mdx_equal(mdx_buffer_span(&again), bytes));
        REQUIRE(mdx_snapshot_add(&snapshot, bytes) == MODEX_CORRUPT);
        mdx_buffer_free(&again);
        print(&snapshot);
    }
    mdx_snapshot_free(&snapshot);
}

static void record(void *context, int neighbour, struct mdx_message message,
                   const struct mdx_slice *parts, size_t count)
{
    struct host *host = context;
    lone_send(context, neighbour, message, parts, count);
    if (message.type != MDX_MSG_STATUS)
        return;
    host->report.size = 0;
    mdx_write(&host->report, parts[0].span);
}

/* The hub has a copy of the core, and only reads it. No message may change the job's health. */
static void receive(struct host *host, int neighbour, struct mdx_message message)
{
    static struct mdx_overlay overlay;
    static struct mdx_connection *proxies[CHAIN_RANKS];
    struct mdx_hub hub = {.config.size = CHAIN_RANKS,
                          .stage = MDX_HUB_OPEN,
                          .progress.asked = true,
                          .joining.overlay = &overlay,
                          .proxies = proxies,
                          .core = host->lone.core};
    mdx_status_receive(&hub, neighbour, &message);
    REQUIRE(host->lone.core.failure.state == hub.core.failure.state);
}

static void play_host(struct mdx_span *choices, struct host *host, int own_rank)
{
    struct mdx_core *core = &host->lone.core;
    open_in_chain(&host->lone, own_rank);
    use_tree(&host->lone);
    ((struct mdx_tree *)core->transport.state)->links.send = record;
    for (uint32_t deeds = choose(choices, DEEDS_MAX); deeds > 0; deeds--)
        drive_core(choices, &host->lone);
    int neighbour = core->layout.here == 1 ? 2 * (int)choose(choices, 2) : 1;
    for (uint32_t strays = choose(choices, STRAYS_MAX); strays > 0; strays--) {
        struct mdx_message stray = {.type = MDX_MSG_ASK_STATUS + choose(choices, 2)};
        stray.status.asker = forge_number(choices);
        stray.body = choose_bytes(choices, MDX_FACT_WORDS);
        receive(host, neighbour, stray);
    }
    receive(host, neighbour,
            (struct mdx_message){MDX_MSG_ASK_STATUS, .status.asker = (uint32_t)neighbour});
}

/* With every report in, no rank is unknown, and one is in a round only if it waits or has gone. */
static void play(struct mdx_span choices)
{
    static const int hub_ranks[CHAIN_HOSTS] = {0, 1, 3};
    struct host hosts[CHAIN_HOSTS] = {0};
    struct mdx_span input = choices;
    for (int i = 0; i < CHAIN_HOSTS; i++)
        play_host(&choices, &hosts[i], hub_ranks[i]);
    struct mdx_snapshot snapshot = {.layout = hosts[0].lone.core.layout};
    decode(input, snapshot.layout);
    int answering = CHAIN_HOSTS - (int)choose(&choices, CHAIN_HOSTS);
    for (int i = 0; i < answering; i++)
        REQUIRE(mdx_snapshot_add(&snapshot, mdx_buffer_span(&hosts[i].report)) == MODEX_OK);
    REQUIRE(mdx_snapshot_expects_more(&snapshot) == (answering < CHAIN_HOSTS));
    print(&snapshot);
    REQUIRE(snapshot.rank_count == CHAIN_RANKS);
    for (size_t rank = 0; rank < CHAIN_RANKS; rank++) {
        uint32_t activity = snapshot.ranks[rank].fact.rank.activity;
        bool is_present = false;
        for (size_t i = 0; i < snapshot.round_count; i++)
            is_present |= snapshot.rounds[i].presence[rank] == MDX_PRESENT;
        REQUIRE((activity == MDX_ACTIVITY_UNKNOWN) == (snapshot.ranks[rank].host >= answering));
        REQUIRE(activity == MDX_HAS_EXITED || is_present == (activity == MDX_IS_WAITING));
    }
    mdx_snapshot_free(&snapshot);
    for (int i = 0; i < CHAIN_HOSTS; i++) {
        close_lone_core(&hosts[i].lone);
        mdx_buffer_free(&hosts[i].report);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode(mdx_span(data, size), (struct mdx_layout){0});
    play(mdx_span(data, size));
    return 0;
}
