/* The life of a job: its start, its fences and its end. */
#include "cli/conform/checks.h"

#include "cli/conform/sample.h"

#include <unistd.h>

enum { LATE_MS = 400, CLOCK_SLACK_MS = 20, OUTPUT_DELIVERY_MS = 200 };

void mdx_check_init(struct mdx_probe *probe)
{
    mdx_probe_tell(probe, MDX_KEY_ROOM, probe->key_room, "");
    mdx_probe_tell(probe, MDX_VALUE_ROOM, probe->value_room, "");
    mdx_probe_conclude(probe, MDX_PASS, "%s, %d rank%s", probe->version.text, probe->size,
                       probe->size == 1 ? "" : "s");
}

/* Needs no common clock. The last rank starts its nap only after it has read what rank 0 put after
 * `start`, so a busy machine can hide a fence that does not wait, but cannot blame one that does.
 */
static void check_waiting(struct mdx_probe *probe, bool collect)
{
    const struct mdx_sample signal = {.value_length = 8};
    int late = probe->size - 1;
    if (late == 0)
        mdx_probe_conclude(probe, MDX_SKIP, "needs two ranks");
    mdx_probe_sync(probe);
    int64_t start = mdx_now_ms();
    mdx_sample_put(probe, signal);
    mdx_probe_sync(probe);
    if (probe->rank == late) {
        mdx_sample_verify(probe, signal, 0);
        mdx_sleep_ms(LATE_MS);
    }
    probe->client->fence(probe, collect);
    bool early = probe->rank == 0 && mdx_now_ms() - start < LATE_MS - CLOCK_SLACK_MS;
    if (probe->protocol == MDX_PROTOCOL_PMI2)
        mdx_sample_get(probe, (struct mdx_sample){.serial = 1}, 0, false);
    if (!early)
        mdx_probe_conclude(probe, MDX_PASS, "it waits for a late rank");
    if (probe->protocol == MDX_PROTOCOL_PMI2 && mdx_now_ms() - start >= LATE_MS - CLOCK_SLACK_MS)
        mdx_probe_conclude(probe, MDX_WARN, "it returns at once; the next get that misses waits");
    mdx_probe_conclude(probe, MDX_FAIL, "rank 0 leaves it before rank %d has entered", late);
}

void mdx_check_fence(struct mdx_probe *probe)
{
    check_waiting(probe, true);
}

void mdx_check_plain_fence(struct mdx_probe *probe)
{
    check_waiting(probe, false);
}

void mdx_check_finalize(struct mdx_probe *probe)
{
    mdx_probe_close(probe);
    mdx_probe_conclude(probe, MDX_PASS, "it is answered, and the job succeeds");
}

/* Only the checker can see this pass. If the job lives on, the watchdog says so. */
void mdx_check_abort(struct mdx_probe *probe)
{
    mdx_probe_sync(probe);
    mdx_probe_tell(probe, MDX_STEP, 0, "an abort");
    mdx_sleep_ms(OUTPUT_DELIVERY_MS);
    mdx_probe_sync(probe);
    if (probe->rank == 0)
        probe->client->abort(probe, MDX_ABORT_CODE);
    mdx_probe_await(probe, "the abort to end the job");
    for (;;)
        pause();
}
