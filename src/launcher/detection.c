#include "launcher/detection.h"

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "format/fault.h"
#include "launcher/gather.h"
#include "launcher/nesting.h"

static struct mdx_task task_by(const char *rank_variable, const char *size_variable)
{
    return (struct mdx_task){rank_variable, size_variable, mdx_variable_number(rank_variable),
                             mdx_variable_number(size_variable)};
}

/* As torchrun, DeepSpeed and Kubeflow say it. Batch scripts often export the size alone. */
static struct mdx_task torch_task(void)
{
    struct mdx_task task = task_by("RANK", "WORLD_SIZE");
    return task.rank >= 0 && task.size > 0 ? task : (struct mdx_task){.size = 1};
}

struct mdx_task mdx_find_task(void)
{
    /* The innermost launcher first. */
    static const char *const variables[][2] = {
        {"PMI_RANK", "PMI_SIZE"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"MODEX_RANK", "MODEX_SIZE"},
        {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
        {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
        {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
    };
    if (mdx_torchrun_is_innermost())
        return torch_task();
    for (size_t i = 0; i < MDX_COUNT(variables); i++) {
        struct mdx_task task = task_by(variables[i][0], variables[i][1]);
        if (task.size > 0)
            return task;
    }
    /* SLURM_NTASKS is no sign: a batch script has it too. */
    struct mdx_task task = task_by("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
    return task.size > 0 && !mdx_slurm_step_is_inherited() ? task : torch_task();
}

/* A rank with no size may be one of any number, rank 0 too. A batch script is Slurm's task 0. */
static const char *find_rank_without_size(void)
{
    static const struct {
        const char *name;
        int least;
    } ranks[] = {
        {"PMI_RANK", 0},
        {"PMI_ID", 0},
        {"OMPI_COMM_WORLD_RANK", 0},
        {"MV2_COMM_WORLD_RANK", 0},
        {"PALS_RANKID", 0},
        {"ALPS_APP_PE", 0},
        {"FLUX_TASK_RANK", 0},
        {"JSM_NAMESPACE_RANK", 0},
        {"MODEX_RANK", 1},
        {"SLURM_PROCID", 1},
    };
    for (size_t i = 0; i < MDX_COUNT(ranks); i++)
        if (mdx_variable_number(ranks[i].name) >= ranks[i].least)
            return ranks[i].name;
    return NULL;
}

bool mdx_is_only_task(void)
{
    struct mdx_task task = mdx_find_task();
    if (task.size == 1 && torch_task().size > 1)
        task = torch_task();
    const char *rank = task.size_variable ? NULL : find_rank_without_size();
    if (task.size > 1)
        mdx_set_error("this is one of several tasks (%s=%d, %s=%s)", task.size_variable, task.size,
                      task.rank_variable, task.rank < 0 ? "?" : mdx_variable(task.rank_variable));
    else if (!task.size_variable && mdx_variable("PMIX_RANK"))
        mdx_set_error("a PMIx launcher started this process (PMIX_RANK is set)");
    else if (!task.size_variable && mdx_variable("PMI_FD"))
        mdx_set_error("a PMI launcher started this process (PMI_FD is set)");
    else if (rank)
        mdx_set_error("this may be one of several tasks (%s=%d)", rank, mdx_variable_number(rank));
    else
        return true;
    return false;
}

modex_status_t mdx_uplink_open(struct mdx_uplink *uplink, const struct mdx_uplink_ops *backend,
                               const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    *uplink = (struct mdx_uplink){.ops = backend};
    modex_status_t status = backend->open(uplink, request, wait);
    if (status != MODEX_OK)
        return status;
    if (uplink->size > MDX_RANKS_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a job has at most %d ranks, not %d", MDX_RANKS_MAX,
                        uplink->size);
    if (uplink->rank < 0 || uplink->rank >= uplink->size)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "the launcher gives no usable rank and size (%d of %d); under PMI, look at "
                        "PMI_RANK and PMI_SIZE",
                        uplink->rank, uplink->size);
    mdx_trace("rank %d of %d through %s (%s), values of %zu bytes", uplink->rank, uplink->size,
              uplink->ops->name, uplink->launcher, uplink->value_max);
    return MODEX_OK;
}

void mdx_uplink_close(struct mdx_uplink *uplink, bool goodbye)
{
    if (uplink->state)
        uplink->ops->close(uplink, goodbye);
    uplink->state = NULL;
}

bool mdx_uplink_is_open(const struct mdx_uplink *uplink)
{
    return uplink->state && (!uplink->ops->is_open || uplink->ops->is_open(uplink));
}

bool mdx_uplink_abort(struct mdx_uplink *uplink, int status)
{
    bool connected = uplink->released ? uplink->ops->reconnect && uplink->ops->reconnect()
                                      : mdx_uplink_is_open(uplink);
    if (!connected || !uplink->ops->abort)
        return false;
    uplink->ops->abort(uplink, mdx_exit_code(status));
    return true;
}

/* Launchers disagree on a second publish and on unpublishing nothing, so look first. */
static modex_status_t use_name_service(struct mdx_uplink *uplink, enum mdx_request_kind kind,
                                       const char *name, const char *value,
                                       struct mdx_buffer *found, struct mdx_wait *wait)
{
    if (!uplink->ops->name_service)
        return mdx_fail(MODEX_UNSUPPORTED, "%s offers no name service", uplink->launcher);
    modex_status_t status = mdx_barrier_finish(uplink, wait);
    if (status == MODEX_OK)
        status = uplink->ops->name_service(uplink, MDX_NAME_LOOKUP, name, value, found, wait);
    if (kind == MDX_NAME_PUBLISH && status == MODEX_OK)
        return mdx_name_taken(mdx_text(name));
    if ((kind == MDX_NAME_PUBLISH && status == MODEX_NOT_FOUND) ||
        (kind == MDX_NAME_UNPUBLISH && status == MODEX_OK))
        status = uplink->ops->name_service(uplink, kind, name, value, found, wait);
    return status == MODEX_NOT_FOUND ? mdx_name_absent(mdx_text(name)) : status;
}

modex_status_t mdx_uplink_ask(struct mdx_uplink *uplink, const struct mdx_request *request,
                              struct mdx_buffer *found, struct mdx_wait *wait)
{
    struct mdx_buffer strings = {0};
    mdx_write_string(&strings, request->key);
    mdx_write_string(&strings, request->value);
    const char *name = (const char *)strings.data;
    modex_status_t status = strings.failed
                                ? mdx_no_memory()
                                : use_name_service(uplink, request->kind, name,
                                                   name + request->key.size + 1, found, wait);
    mdx_buffer_free(&strings);
    return status;
}
