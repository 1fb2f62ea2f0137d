/* Any other way to start tasks, such as ssh or Kubernetes: the user says where they meet. */
#include "bootstrap/rendezvous.h"

#include "base/error.h"
#include "base/settings.h"
#include "launcher/detection.h"

bool mdx_rendezvous_is_by_hand(void)
{
    bool ranked_by_modex = mdx_variable("MODEX_MARK");
    return mdx_variable("MODEX_RENDEZVOUS") && mdx_variable("MODEX_RANK") && !ranked_by_modex;
}

static bool detect(bool demanded)
{
    (void)demanded;
    if (mdx_variable("MODEX_RENDEZVOUS"))
        return true;
    mdx_set_error("MODEX_RENDEZVOUS is not set");
    return false;
}

static modex_status_t open_task(struct mdx_bootstrap *bootstrap,
                                const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    /* Only the secret names the job, since hosts may reach one folder by different paths. */
    static const char *const nameless[] = {NULL};
    (void)request, (void)wait;
    struct mdx_task task = mdx_find_task();
    if (mdx_variable("MODEX_RANK") || mdx_variable("MODEX_SIZE") || !task.size_variable)
        task = (struct mdx_task){"MODEX_RANK", "MODEX_SIZE", mdx_variable_number("MODEX_RANK"),
                                 mdx_variable_number("MODEX_SIZE")};
    if (task.size < 1)
        return mdx_fail(MODEX_INVALID, "MODEX_RENDEZVOUS is set, so MODEX_SIZE must be the number "
                                       "of tasks, and MODEX_RANK this one's rank");
    return mdx_rendezvous_open(bootstrap, &(struct mdx_rendezvous_spec){
                                              .launcher = "MODEX_RENDEZVOUS",
                                              .rank_variable = task.rank_variable,
                                              .rank = task.rank,
                                              .size = task.size,
                                              .job_variables = nameless,
                                              .ops = &mdx_rendezvous_folder,
                                          });
}

const struct mdx_bootstrap_ops mdx_bootstrap_rendezvous = {"rendezvous", detect, open_task,
                                                           MDX_RENDEZVOUS_OPS};
