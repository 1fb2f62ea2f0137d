#include "core/spawn.h"

#include "base/limits.h"
#include "core/departure.h"
#include "core/failure.h"
#include "core/group.h"
#include "core/placement.h"
#include "core/requests.h"

#include <limits.h>
#include <stdlib.h>

static bool is_root(const struct mdx_core *core)
{
    return core->layout.here == 0;
}

static struct mdx_job *find(const struct mdx_core *core, uint32_t number)
{
    struct mdx_job *job;
    TAILQ_FOREACH (job, &core->jobs, next)
        if (job->spawned && job->spawned->number == number)
            return job;
    return NULL;
}

static void set_state(struct mdx_core *core, struct mdx_job *job, enum mdx_spawned_state state)
{
    job->spawned->state = state;
    job->spawned->since = core->now;
    core->changed = true;
}

/* To host 0, or from it to all. */
static void post(struct mdx_core *core, enum mdx_message_type type, uint32_t number,
                 modex_status_t result, struct mdx_span body)
{
    struct mdx_message message = {type, .job = {number, result}};
    bool upwards = type == MDX_MSG_JOB_READY || type == MDX_MSG_JOB_ENDED;
    message.body = body;
    if (core->layout.host_count > 1 && upwards != is_root(core))
        core->transport.ops->post(core->transport.state, message);
    modex_status_t status = is_root(core) ? mdx_spawn_receive(core, &message) : MODEX_OK;
    if (status != MODEX_OK)
        mdx_failure_raise_error(core, status, mdx_error());
}

modex_status_t mdx_spawn_ask(struct mdx_core *core, uint32_t ticket, const struct mdx_request *ask)
{
    struct mdx_spawn spawn;
    const struct mdx_job *parent = mdx_job_of(core, ask->process);
    int first = core->layout.size + core->spawning.processes;
    modex_status_t status = mdx_spawn_read(ask->value, &spawn);
    if (status != MODEX_OK)
        return status;
    if (!parent || spawn.size > INT_MAX - first)
        return mdx_fail(MODEX_TOO_BIG, "the job has used up its process numbers");
    struct mdx_buffer body = {0};
    mdx_write32(&body, (uint32_t)first);
    mdx_write32(&body, (uint32_t)ask->process);
    mdx_write32(&body, (uint32_t)(parent->spawned ? parent->spawned->ancestor : ask->process));
    mdx_write32(&body, (uint32_t)spawn.size);
    status = mdx_place_spawn(core, &spawn, mdx_host_of_process(core, ask->process), &body);
    mdx_write(&body, ask->value);
    if (status == MODEX_OK)
        status = mdx_buffer_status(&body);
    if (status == MODEX_OK) {
        uint32_t number = core->spawning.jobs + 1;
        post(core, MDX_MSG_JOB, number, MODEX_OK, mdx_buffer_span(&body));
        struct mdx_job *job = find(core, number);
        if (job)
            job->spawned->ticket = ticket;
    }
    mdx_buffer_free(&body);
    return status;
}

static modex_status_t mark_busy_hosts(const struct mdx_core *core, struct mdx_span hosts,
                                      struct mdx_spawned *spawned)
{
    for (uint32_t host; mdx_read32(&hosts, &host);) {
        if (host >= (uint32_t)core->layout.host_count)
            return mdx_fail(MODEX_CORRUPT, "it puts a rank on no host");
        spawned->hosts_busy += !spawned->is_busy[host];
        spawned->is_busy[host] = true;
    }
    return MODEX_OK;
}

static void mark_idle(struct mdx_spawned *spawned, int host)
{
    spawned->hosts_busy -= spawned->is_busy[host];
    spawned->is_busy[host] = false;
}

static modex_status_t read_job(const struct mdx_core *core, struct mdx_span in,
                               struct mdx_spawned *spawned, struct mdx_span *hosts)
{
    uint32_t first;
    uint32_t parent;
    uint32_t ancestor;
    uint32_t size;
    if (!mdx_read32(&in, &first) || !mdx_read32(&in, &parent) || !mdx_read32(&in, &ancestor) ||
        !mdx_read32(&in, &size) || !mdx_read_span(&in, (size_t)size * sizeof(int), hosts) ||
        mdx_spawn_read(in, &spawned->request) != MODEX_OK ||
        size != (uint32_t)spawned->request.size || size > INT_MAX - first ||
        first != (uint32_t)(core->layout.size + core->spawning.processes) || parent >= first ||
        ancestor >= (uint32_t)core->layout.size || spawned->number != core->spawning.jobs + 1)
        return mdx_fail(MODEX_CORRUPT, "it is not the next job");
    spawned->parent = (int)parent;
    spawned->ancestor = (int)ancestor;
    return mark_busy_hosts(core, *hosts, spawned);
}

static modex_status_t add_job(struct mdx_core *core, const struct mdx_message *message)
{
    struct mdx_span hosts;
    struct mdx_spawned *spawned =
        calloc(1, sizeof *spawned + message->body.size + (size_t)core->layout.host_count);
    if (!spawned)
        return mdx_no_memory();
    if (message->body.size > 0)
        memcpy(spawned->bytes, message->body.data, message->body.size);
    spawned->number = message->job.number;
    spawned->is_busy = (bool *)spawned->bytes + message->body.size;
    int first = core->layout.size + core->spawning.processes;
    modex_status_t status =
        read_job(core, mdx_span(spawned->bytes, message->body.size), spawned, &hosts);
    if (status == MODEX_OK)
        status = mdx_job_add(core, first, spawned->request.size, (const void *)hosts.data);
    if (status != MODEX_OK) {
        mdx_job_remove(core, mdx_job_of(core, first));
        free(spawned);
        return status;
    }
    spawned->hosts_unready = spawned->hosts_busy;
    mdx_job_of(core, first)->spawned = spawned;
    core->spawning.jobs++;
    core->spawning.processes += spawned->request.size;
    core->changed = true;
    return MODEX_OK;
}

/* Ranks that never start are nobody's fault. */
static void cancel_ranks(struct mdx_core *core, struct mdx_job *job)
{
    job->spawned->request.awaited = false;
    for (int index = 0; index < job->local_size; index++)
        mdx_rank_end(core, job->ranks[index].process, (struct mdx_ending_of_rank){.known = true});
}

/* At once, so that the parent's door knows the job before the answer that follows. */
static void start(struct mdx_core *core, struct mdx_job *job)
{
    uint8_t answer[sizeof(uint32_t) + MDX_JOB_ID_LENGTH];
    set_state(core, job, MDX_SPAWNED_RUNNING);
    if (mdx_is_healthy(core))
        core->actions.start_job(core->actions.context, job);
    else
        cancel_ranks(core, job);
    mdx_store32(answer, (uint32_t)job->first);
    memcpy(answer + sizeof(uint32_t), job->id, MDX_JOB_ID_LENGTH);
    if (is_root(core))
        mdx_request_answered(core, job->spawned->ticket, MODEX_OK, mdx_span(answer, sizeof answer));
}

static void take_readiness(struct mdx_spawned *spawned, const struct mdx_message *message)
{
    spawned->hosts_unready--;
    if (message->job.status != MODEX_OK && spawned->refusal.status == MODEX_OK)
        spawned->refusal = mdx_fault(mdx_failure_from_wire(message->job.status), false, "%.*s",
                                     MDX_SPAN_ARGS(message->body));
}

modex_status_t mdx_spawn_receive(struct mdx_core *core, const struct mdx_message *message)
{
    if (message->type == MDX_MSG_JOB)
        return add_job(core, message);
    struct mdx_job *job = find(core, message->job.number);
    if (!job || job->spawned->state >= MDX_SPAWNED_OVER)
        return MODEX_OK;
    core->changed = true;
    if (message->type == MDX_MSG_JOB_READY) {
        take_readiness(job->spawned, message);
    } else if (message->type == MDX_MSG_JOB_ENDED) {
        mark_idle(job->spawned, (int)message->from);
    } else if (message->type == MDX_MSG_JOB_OVER) {
        if (job->spawned->state < MDX_SPAWNED_RUNNING)
            cancel_ranks(core, job);
        set_state(core, job, MDX_SPAWNED_OVER);
    } else if (job->spawned->state < MDX_SPAWNED_RUNNING) {
        /* What this host has not agreed to does not start, whatever its peer says. */
        if (job->local_size > 0 && (job->spawned->state != MDX_SPAWNED_CHECKED ||
                                    job->spawned->refusal.status != MODEX_OK))
            return mdx_fail(MODEX_CORRUPT, "it starts a job that this host has not accepted");
        start(core, job);
    }
    return MODEX_OK;
}

void mdx_spawn_lose_host(struct mdx_core *core, int host)
{
    const struct mdx_job *job;
    TAILQ_FOREACH (job, &core->jobs, next) {
        struct mdx_spawned *spawned = job->spawned;
        if (!is_root(core) || !spawned || !spawned->is_busy[host])
            continue;
        mark_idle(spawned, host);
        if (spawned->state >= MDX_SPAWNED_RUNNING)
            continue;
        spawned->hosts_unready = 0;
        spawned->refusal = mdx_fault(MODEX_PEER_LOST, false, "host %s was lost during the spawn",
                                     mdx_core_host_name(core, host));
    }
}

static void check(struct mdx_core *core, struct mdx_job *job)
{
    set_state(core, job, MDX_SPAWNED_CHECKED);
    if (job->local_size == 0)
        return;
    modex_status_t status = mdx_is_healthy(core)
                                ? core->actions.check_job(core->actions.context, job)
                                : mdx_fail(MODEX_PEER_LOST, "the job has failed");
    struct mdx_fault refusal = mdx_fault(status, false, "on %s, %s",
                                         mdx_core_host_name(core, core->layout.here), mdx_error());
    if (status != MODEX_OK && job->spawned->refusal.status == MODEX_OK)
        job->spawned->refusal = refusal;
    post(core, MDX_MSG_JOB_READY, job->spawned->number, status,
         mdx_text(status == MODEX_OK ? "" : refusal.text));
}

static void decide(struct mdx_core *core, struct mdx_job *job)
{
    const struct mdx_spawned *spawned = job->spawned;
    bool cleared = spawned->refusal.status == MODEX_OK;
    post(core, cleared ? MDX_MSG_JOB_START : MDX_MSG_JOB_OVER, spawned->number, MODEX_OK,
         mdx_span(NULL, 0));
    if (!cleared)
        mdx_request_answered(core, spawned->ticket, spawned->refusal.status,
                             mdx_text(spawned->refusal.text));
}

static void watch(struct mdx_core *core, struct mdx_job *job)
{
    struct mdx_spawned *spawned = job->spawned;
    if (job->local_size > 0 && job->ended == job->local_size && !spawned->end_told) {
        spawned->end_told = true;
        post(core, MDX_MSG_JOB_ENDED, spawned->number, MODEX_OK, mdx_span(NULL, 0));
    }
    if (is_root(core) && spawned->hosts_busy == 0)
        post(core, MDX_MSG_JOB_OVER, spawned->number, MODEX_OK, mdx_span(NULL, 0));
}

static void forget(struct mdx_core *core, struct mdx_job *job)
{
    core->actions.forget_job(core->actions.context, job);
    mdx_store_drop_job(&core->store, job->first, job->size);
    mdx_job_remove(core, job);
}

static void advance(struct mdx_core *core, struct mdx_job *job)
{
    const struct mdx_spawned *spawned = job->spawned;
    switch (spawned->state) {
    case MDX_SPAWNED_ANNOUNCED:
        check(core, job);
        break;
    case MDX_SPAWNED_CHECKED:
        if (core->failure.fault.fatal && job->ended < job->local_size) {
            cancel_ranks(core, job); /* host 0 may be what has failed */
            core->changed = true;
        }
        if (is_root(core) && spawned->hosts_unready <= 0)
            decide(core, job);
        break;
    case MDX_SPAWNED_RUNNING:
        watch(core, job);
        break;
    case MDX_SPAWNED_OVER: /* survivors may go on naming its lost processes in their rounds */
        if (mdx_is_healthy(core) && !job->has_losses && job->ended == job->local_size &&
            mdx_is_due(core, spawned->since + MDX_JOB_LINGER_MS) && mdx_job_rest(core, job))
            set_state(core, job, MDX_SPAWNED_RESTING);
        break;
    case MDX_SPAWNED_RESTING:
        if (mdx_is_healthy(core))
            forget(core, job);
        break;
    }
}

void mdx_spawn_progress(struct mdx_core *core)
{
    for (struct mdx_job *job = TAILQ_FIRST(&core->jobs), *later; job; job = later) {
        later = TAILQ_NEXT(job, next);
        if (job->spawned)
            advance(core, job);
    }
}
