/* torchrun. Its workers meet in the agent's store, as clients of their own beside those of
 * torch.distributed. */
#include "bootstrap/rendezvous.h"

#include "base/error.h"
#include "base/inet.h"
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
static const struct mdx_rendezvous_ops *choose_rendezvous(const char *shared)
{
    if (shared && strcmp(shared, "True") == 0 && !store_is_too_old())
        return &mdx_rendezvous_store;
    bool one_host = mdx_variable_number("LOCAL_WORLD_SIZE") == mdx_variable_number("WORLD_SIZE");
    return one_host ? &mdx_rendezvous_host : &mdx_rendezvous_folder;
}

static modex_status_t open_worker(struct mdx_bootstrap *bootstrap,
                                  const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    /* Most scripts give every run one id and port, so it takes MASTER_ADDR to tell jobs apart in a
     * folder. But the nodes of a static rendezvous may spell that differently, so it counts only
     * where nothing else does. */
    static const char *const run[] = {"MASTER_ADDR", "TORCHELASTIC_RUN_ID", "MASTER_PORT", NULL};
    (void)request, (void)wait;
    const char *shared = mdx_variable("TORCHELASTIC_USE_AGENT_STORE");
    const char *master = mdx_variable("MASTER_ADDR");
    const struct mdx_rendezvous_ops *ops = choose_rendezvous(shared);
    union mdx_address loopback;
    bool by_master = ops == &mdx_rendezvous_folder && !mdx_variable("MODEX_SECRET");
    char address[PATH_MAX];
    snprintf(address, sizeof address, "%s:%s", master, mdx_variable("MASTER_PORT"));
    return mdx_rendezvous_open(
        bootstrap,
        &(struct mdx_rendezvous_spec){
            .launcher = "torchrun",
            .rank_variable = "RANK",
            .rank = mdx_variable_number("RANK"),
            .size = mdx_variable_number("WORLD_SIZE"),
            .several_hosts = mdx_variable_number("GROUP_WORLD_SIZE") > 1,
            .job_variables = by_master ? run : run + 1,
            .name_is_unique = by_master && shared && !mdx_loopback_parse(master, &loopback),
            .ops = ops,
            .address = ops == &mdx_rendezvous_store ? address : NULL,
        });
}

const struct mdx_bootstrap_ops mdx_bootstrap_torchrun = {"torchrun", detect, open_worker,
                                                         MDX_RENDEZVOUS_OPS};
