/* Waits that last too long: one notice, and the time-out. Both say who is missing. */
#include "hub/hub.h"

#include "base/log.h"
#include "base/wait.h"

#include <stdio.h>

/* The host of a missing rank can say more than we can, so it gets a head start. */
enum { HEAD_START_MS = 1000 };

void mdx_stall_begin(struct mdx_hub *hub, int64_t since)
{
    if (!hub->stall.since)
        hub->stall = (struct mdx_stall){.since = since, .deadline = MDX_NEVER};
    else if (since < hub->stall.since)
        hub->stall.since = since;
}

/* Outside a round we only know who has never come. */
static bool is_missing(const struct mdx_hub *hub, int index)
{
    bool in_doubt =
        hub->round.arrived == 0 && hub->unseen_waiters > 0 && hub->joined < hub->layout.local_size;
    return in_doubt ? !hub->members[index].joined : !hub->round.present[index];
}

static void name_missing(const struct mdx_hub *hub, bool joined, struct mdx_buffer *text)
{
    struct mdx_buffer ranks = {0};
    for (int i = 0; i < hub->layout.local_size; i++)
        if (is_missing(hub, i) && hub->members[i].joined == joined)
            mdx_write(&ranks, mdx_span(&hub->members[i].rank, sizeof(int)));
    if (ranks.size > 0)
        mdx_printf(text, "%s%s on %s (%s)", text->size ? " and " : "",
                   mdx_name_ranks((const void *)ranks.data, ranks.size / sizeof(int)).text,
                   mdx_hub_host(hub), joined ? "connected" : "never connected");
    mdx_buffer_free(&ranks);
}

/* Sets mdx_error(). */
static void describe(const struct mdx_hub *hub, const char *consequence)
{
    const struct mdx_layout *layout = &hub->layout;
    struct mdx_buffer who = {0};
    name_missing(hub, false, &who);
    name_missing(hub, true, &who);
    if (mdx_round_is_complete(&hub->round))
        mdx_printf(&who, "a rank on %s",
                   layout->host_count == 2 ? mdx_layout_host_name(layout, 1 - layout->here)
                                           : "another host");
    int64_t tenths = hub->stall.since ? (mdx_now_ms() - hub->stall.since + 50) / 100 : 0;
    char waited[48] = "in time";
    if (tenths > 0)
        snprintf(waited, sizeof waited, "within %jd.%d s", (intmax_t)(tenths / 10),
                 (int)(tenths % 10));
    mdx_set_error("%.*s did not reach %s %s; %s", MDX_SPAN_ARGS(mdx_buffer_span(&who)),
                  hub->round.arrived ? mdx_tag_name(hub->round.tag).text : "the exchange", waited,
                  consequence);
    mdx_buffer_free(&who);
}

void mdx_stall_report_ours(struct mdx_hub *hub)
{
    if (mdx_round_is_complete(&hub->round))
        return;
    describe(hub, "timed out");
    mdx_say("%s", mdx_error());
}

static void watch_time_out(struct mdx_hub *hub, bool ours)
{
    const struct mdx_stall *stall = &hub->stall;
    uint32_t limit = hub->config.supervisor ? hub->config.settings.timeout_ms : 0;
    bool fatal = limit > 0 && stall->since + limit <= stall->deadline;
    int64_t deadline = fatal ? stall->since + limit : stall->deadline;
    if (deadline == MDX_NEVER ||
        !mdx_hub_is_due(hub, deadline + (ours || !hub->config.supervisor ? 0 : HEAD_START_MS)))
        return;
    describe(hub, "timed out");
    struct mdx_fault fault = mdx_fault_now(MODEX_TIMED_OUT, fatal);
    mdx_hub_raise(hub, &fault);
}

/* Where the missing rank's host may not know of the wait, the first two hosts speak up, later:
 * one of them may be that host. */
static void watch_notice(struct mdx_hub *hub, bool ours)
{
    int64_t patience = hub->config.settings.stall_ms;
    if (patience == 0 || hub->stall.noticed ||
        (!ours && (hub->exchange.clock_shared || hub->layout.here > 1)) ||
        !mdx_hub_is_due(hub, hub->stall.since + (ours ? patience : 2 * patience)))
        return;
    hub->stall.noticed = true;
    describe(hub, "still waiting (MODEX_TIMEOUT sets a limit)");
    mdx_say("%s", mdx_error());
}

void mdx_stall_review(struct mdx_hub *hub)
{
    if (hub->failure.fault.status != MODEX_OK)
        return;
    if (hub->unseen_waiters > 0 && hub->joined < hub->layout.local_size)
        mdx_stall_begin(hub, hub->now);
    else if (hub->round.arrived == 0 && !hub->exchange.clock_shared)
        hub->stall = (struct mdx_stall){0};
    if (!hub->stall.since || hub->departed > 0)
        return;
    bool ours = !mdx_round_is_complete(&hub->round);
    if (!ours && hub->layout.host_count == 1)
        return;
    watch_time_out(hub, ours);
    if (hub->failure.fault.status == MODEX_OK)
        watch_notice(hub, ours);
}
