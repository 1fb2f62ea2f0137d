#include "door/pmi_value_limit.h"

#include "core/requests.h"
#include "core/transport.h"

#include <stdio.h>

enum { MPICH_5_VALUE_MAX = 16384 }; /* its address has 4 KiB, and travels in hexadecimal */

static struct mdx_request request_of(enum mdx_request_kind kind, int process)
{
    return (struct mdx_request){kind, .scope.door = MDX_DOOR_PMI, .process = process,
                                .key = mdx_text("modex.pmi_value_max")};
}

void mdx_value_limit_choose(int *limit, struct mdx_core *core, bool for_mpich_5)
{
    bool has_links = mdx_can_reach_each_host(core);
    if (has_links && core->layout.here != 0)
        return;
    if (!*limit)
        *limit = has_links && for_mpich_5 ? MPICH_5_VALUE_MAX : MDX_CLASSIC_VALUE_MAX;
    if (!has_links || core->layout.host_count == 1)
        return;
    struct mdx_phrase number;
    snprintf(number.text, sizeof number.text, "%d", *limit);
    /* It has no publisher, so that it stays when a process withdraws all its names. */
    struct mdx_request request = request_of(MDX_NAME_PUBLISH, MDX_UNKNOWN_PUBLISHER);
    request.value = mdx_text(number.text);
    mdx_request_ask(core, (struct mdx_waiter){0}, &request);
}

void mdx_value_limit_ask(struct mdx_core *core, struct mdx_waiter waiter, int process)
{
    struct mdx_request request = request_of(MDX_NAME_AWAIT, process);
    mdx_request_ask(core, waiter, &request);
}

/* A failure is that of the whole job, which its barriers then report. */
void mdx_value_limit_take(int *limit, modex_status_t status, struct mdx_span answer)
{
    if (status != MODEX_OK || !mdx_parse_int(answer, MDX_CLASSIC_VALUE_MAX, MODEX_CARD_MAX, limit))
        *limit = MDX_CLASSIC_VALUE_MAX;
}
