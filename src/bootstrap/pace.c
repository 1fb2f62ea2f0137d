#include "bootstrap/pace.h"

#include "base/span.h"

enum { BEAT_MIN_MS = 2, SHARE_OF_THE_WAIT = 32 };

/* The time between tries. */
static uint32_t beat_ms(int64_t since)
{
    size_t share = (size_t)(mdx_now_ms() - since) / SHARE_OF_THE_WAIT;
    return (uint32_t)mdx_min(BEAT_MIN_MS + share, MDX_BEAT_MAX_MS);
}

modex_status_t mdx_await_beat(int64_t since, struct mdx_wait *wait)
{
    int64_t deadline = wait->deadline;
    int64_t now = mdx_wait_now(wait);
    if (now >= deadline)
        return MODEX_TIMED_OUT;
    wait->deadline = now + beat_ms(since);
    modex_status_t status = mdx_await(-1, 0, wait, "rank 0");
    wait->deadline = deadline;
    return status == MODEX_TIMED_OUT ? MODEX_OK : status;
}
