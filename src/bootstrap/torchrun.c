/* torchrun. Its workers meet in the agent's store, as clients of their own beside those of
 * torch.distributed. */
#include "bootstrap/meeting.h"

#include "base/error.h"
#include "base/settings.h"
#include "launcher/nesting.h"

#include <stdio.h>

static bool detect(bool demanded)
{
    if (!mdx_variable("TORCHELASTIC_RUN_ID") || mdx_variable_number("WORLD_SIZE") < 1)
        mdx_set_error("TORCHELASTIC_RUN_ID or WORLD_SIZE is not set");
    else if (!mdx_variable("MASTER_ADDR") || !mdx_variable("MASTER_PORT"))
        mdx_set_error("MASTER_ADDR or MASTER_PORT is not set");
    else if (!demanded && !mdx_torchrun_is_innermost())
        mdx_set_error("another launcher runs inside torchrun");
    else
        return true;
    return false;
}

/* Before PyTorch 2.2 the store numbers its queries otherwise, and would take our greeting for the
 * length of a key. That release also renamed a variable that the agent always sets. */
static bool store_is_too_old(void)
{
    return mdx_variable("NCCL_ASYNC_ERROR_HANDLING") &&
           !mdx_variable("TORCH_NCCL_ASYNC_ERROR_HANDLING");
}

/* Without the agent's store, MASTER_PORT is for torch.distributed to bind, and must stay free. */
static const struct mdx_place *choose_place(void)
{
    const char *shared = mdx_variable("TORCHELASTIC_USE_AGENT_STORE");
    if (shared && strcmp(shared, "True") == 0 && !store_is_too_old())
        return &mdx_place_store;
    bool one_host = mdx_variable_number("LOCAL_WORLD_SIZE") == mdx_variable_number("WORLD_SIZE");
    return one_host ? &mdx_place_host : &mdx_place_folder;
}

static modex_status_t open_worker(struct mdx_bootstrap *bootstrap,
                                  const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    /* Not MASTER_ADDR, which the nodes of a static rendezvous may spell differently. */
    static const char *const run[] = {"TORCHELASTIC_RUN_ID", "MASTER_PORT", NULL};
    (void)request, (void)wait;
    char address[PATH_MAX];
    snprintf(address, sizeof address, "%s:%s", mdx_variable("MASTER_ADDR"),
             mdx_variable("MASTER_PORT"));
    const struct mdx_place *place = choose_place();
    return mdx_meeting_open(bootstrap,
                            &(struct mdx_meeting_plan){
                                .launcher = "torchrun",
                                .rank_variable = "RANK",
                                .rank = mdx_variable_number("RANK"),
                                .size = mdx_variable_number("WORLD_SIZE"),
                                .several_hosts = mdx_variable_number("GROUP_WORLD_SIZE") > 1,
                                .job_variables = run,
                                .place = place,
                                .address = place == &mdx_place_store ? address : NULL,
                            });
}

const struct mdx_bootstrap_ops mdx_bootstrap_torchrun = {"torchrun", detect, open_worker,
                                                         MDX_MEETING_OPS};
