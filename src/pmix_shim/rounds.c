#include "pmix_shim/rounds.h"

#include "base/dict.h"
#include "pmix_shim/cards.h"
#include "pmix_shim/ending.h"
#include "pmix_shim/members.h"
#include "pmix_shim/value.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <xxhash.h>

static struct mdx_dict groups; /* each one's members, by its name; under the lock */
static atomic_bool has_made_group;

/* A fence that has been called, and is to end on another thread. */
struct fence {
    pmix_op_cbfunc_t done;
    void *context;
    bool collects;
    uint32_t timeout_ms;
    size_t count;
    pmix_proc_t members[];
};

static bool is_whole_job(MDX_MEMBERS)
{
    return !members || count == 0 ||
           (count == 1 && mdx_pmix_is_ours(members) && members->rank == PMIX_RANK_WILDCARD);
}

static void require(modex_status_t status)
{
    if (status != MODEX_OK)
        mdx_pmix_end_job(modex_error());
}

/* Every fence of the job brings all cards, whether or not it is asked to: they are in one table
 * for the host. A time-out ends the job. */
static void start_job_fence(uint32_t timeout_ms, modex_status_t (*call)(modex_t *))
{
    mdx_pmix_await_turn();
    require(modex_set_timeout(mdx_pmix.job, (timeout_ms ? timeout_ms : mdx_pmix.timeout_ms) / 1e3));
    require(call(mdx_pmix.job));
    require(modex_set_timeout(mdx_pmix.job, mdx_pmix.timeout_ms / 1e3));
}

static void begin_job_fence(uint32_t timeout_ms)
{
    pthread_mutex_lock(&mdx_pmix.lock);
    start_job_fence(timeout_ms, modex_fence_begin);
    mdx_pmix.round_is_open = true;
    pthread_mutex_unlock(&mdx_pmix.lock);
}

/* Other threads may get and put meanwhile. */
static void end_job_fence(void)
{
    for (bool is_over = false; !is_over;) {
        poll(&(struct pollfd){modex_poll_fd(mdx_pmix.job), POLLIN, 0}, 1, -1);
        pthread_mutex_lock(&mdx_pmix.lock);
        require(modex_test(mdx_pmix.job, &is_over, NULL));
        mdx_pmix.round_is_open = !is_over;
        pthread_cond_broadcast(&mdx_pmix.changed);
        pthread_mutex_unlock(&mdx_pmix.lock);
    }
}

/* A group's name stands for its members, as a namespace does. */
static void list_members(struct mdx_buffer *out, MDX_MEMBERS)
{
    pmix_proc_t job = mdx_pmix.me;
    job.rank = PMIX_RANK_WILDCARD;
    if (is_whole_job(members, count)) {
        mdx_write(out, mdx_span(&job, sizeof job));
        return;
    }
    pthread_mutex_lock(&mdx_pmix.lock);
    for (const pmix_proc_t *member = members; member < members + count; member++) {
        const struct mdx_entry *group = mdx_dict_find(
            &groups, mdx_span(member->nspace, strnlen(member->nspace, PMIX_MAX_NSLEN)));
        if (group && member->rank == PMIX_RANK_WILDCARD)
            mdx_write(out, group->value);
        else if (group && member->rank < group->value.size / sizeof job)
            mdx_write(out, mdx_span(group->value.data + member->rank * sizeof job, sizeof job));
        else
            mdx_write(out, mdx_span(member, sizeof job));
    }
    pthread_mutex_unlock(&mdx_pmix.lock);
}

static pmix_status_t gather(struct mdx_pmix_round round, struct mdx_buffer *all)
{
    struct mdx_buffer members = {0};
    list_members(&members, round.members, round.count);
    round.members = (const void *)members.data;
    round.count = members.size / sizeof *round.members;
    pmix_status_t status = members.failed ? PMIX_ERR_NOMEM : mdx_pmix_gather(&round, all);
    mdx_buffer_free(&members);
    return status;
}

/* What a process of another job has put for its host comes with that job's directory. */
static pmix_status_t keep_collected(struct mdx_span all)
{
    pmix_status_t status = PMIX_SUCCESS;
    pmix_proc_t member;
    int here = modex_host_of(mdx_pmix.job, (int)mdx_pmix.me.rank);
    pthread_mutex_lock(&mdx_pmix.lock);
    for (struct mdx_span entries;
         status == PMIX_SUCCESS && mdx_pmix_next_contribution(&all, &member, &entries);) {
        bool is_ours = mdx_pmix_is_ours(&member);
        if (!is_ours || member.rank != mdx_pmix.me.rank)
            status = mdx_pmix_keep_commits(
                &member, is_ours && modex_host_of(mdx_pmix.job, (int)member.rank) == here, entries);
    }
    pthread_mutex_unlock(&mdx_pmix.lock);
    return status;
}

static pmix_status_t meet(const char *call, MDX_MEMBERS, bool collects, uint32_t timeout_ms)
{
    struct mdx_buffer own = {0};
    struct mdx_buffer all = {0};
    pthread_mutex_lock(&mdx_pmix.lock);
    if (collects)
        mdx_write(&own, mdx_pmix_own_commits());
    pthread_mutex_unlock(&mdx_pmix.lock);
    struct mdx_pmix_round round = {call, "", members, count, timeout_ms, mdx_buffer_span(&own)};
    pmix_status_t status = own.failed ? PMIX_ERR_NOMEM : gather(round, &all);
    if (status == PMIX_SUCCESS)
        status = keep_collected(mdx_buffer_span(&all));
    mdx_buffer_free(&own);
    mdx_buffer_free(&all);
    return status;
}

pmix_status_t mdx_serve_Fence(MDX_MEMBERS, MDX_SETTINGS)
{
    uint32_t timeout_ms = mdx_pmix_timeout_ms(settings, setting_count);
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (!is_whole_job(members, count))
        return meet("PMIx_Fence", members, count,
                    mdx_pmix_flag(settings, setting_count, PMIX_COLLECT_DATA), timeout_ms);
    begin_job_fence(timeout_ms);
    end_job_fence();
    return PMIX_SUCCESS;
}

static void finish_fence(void *context)
{
    struct fence *fence = context;
    pmix_status_t status = PMIX_SUCCESS;
    if (fence->count == 0)
        end_job_fence();
    else
        status =
            meet("PMIx_Fence", fence->members, fence->count, fence->collects, fence->timeout_ms);
    if (fence->done)
        fence->done(status, fence->context);
    free(fence);
}

pmix_status_t mdx_serve_Fence_nb(MDX_MEMBERS, MDX_SETTINGS, pmix_op_cbfunc_t done, void *context)
{
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    count = is_whole_job(members, count) ? 0 : count;
    struct fence *fence = malloc(sizeof *fence + count * sizeof *members);
    if (!fence)
        return PMIX_ERR_NOMEM;
    *fence =
        (struct fence){done, context, mdx_pmix_flag(settings, setting_count, PMIX_COLLECT_DATA),
                       mdx_pmix_timeout_ms(settings, setting_count), count};
    if (count > 0)
        memcpy(fence->members, members, count * sizeof *members);
    else
        begin_job_fence(fence->timeout_ms);
    if (mdx_pmix_in_background(finish_fence, fence) != PMIX_SUCCESS)
        mdx_pmix_end_job("a PMIx fence cannot go on without its thread");
    return PMIX_SUCCESS;
}

/* Open MPI polls for a fence every 100 us, since its peers may need it to make progress. That takes
 * the processors from ranks that have yet to arrive. It gives settings only to the fences of its
 * start, when there is no communicator unless a session has made one; so those can sleep. */
pmix_status_t mdx_serve_Fence_nb_of_mpi(MDX_MEMBERS, MDX_SETTINGS, pmix_op_cbfunc_t done,
                                        void *context)
{
    if (!mdx_pmix.job || !is_whole_job(members, count) || has_made_group || !done ||
        !mdx_pmix_setting(settings, setting_count, PMIX_COLLECT_DATA))
        return mdx_serve_Fence_nb(members, count, settings, setting_count, done, context);
    pthread_mutex_lock(&mdx_pmix.lock);
    start_job_fence(0, modex_fence);
    pthread_mutex_unlock(&mdx_pmix.lock);
    done(PMIX_SUCCESS, context);
    return PMIX_SUCCESS;
}

/* Any failure ends all jobs, so both only wait for the members. */
pmix_status_t mdx_serve_Connect(MDX_MEMBERS, MDX_SETTINGS)
{
    return mdx_pmix.job ? meet("PMIx_Connect", members, count, false,
                               mdx_pmix_timeout_ms(settings, setting_count))
                        : PMIX_ERR_INIT;
}

pmix_status_t mdx_serve_Disconnect(MDX_MEMBERS, MDX_SETTINGS)
{
    return mdx_serve_Connect(members, count, settings, setting_count);
}

/* Each member offers a context id that no process has offered before, and the highest is the
 * group's. The top bits keep jobs apart. */
static pmix_status_t write_offer(struct mdx_buffer *out, MDX_SETTINGS)
{
    enum { BITS_WITHIN_JOB = 40 };
    static atomic_uint_fast64_t offers;
    const char *job = mdx_pmix.me.nspace;
    mdx_write64(out, (XXH3_64bits(job, strlen(job)) >> 1 >> BITS_WITHIN_JOB << BITS_WITHIN_JOB) +
                         ++offers * (uint64_t)modex_size(mdx_pmix.job) + mdx_pmix.me.rank);
    pmix_status_t status = out->failed ? PMIX_ERR_NOMEM : PMIX_SUCCESS;
    for (size_t i = 0; status == PMIX_SUCCESS && i < setting_count; i++) {
        const pmix_value_t *value = &settings[i].value;
        const pmix_data_array_t *list = value->type == PMIX_DATA_ARRAY ? value->data.darray : NULL;
        if (strcmp(settings[i].key, PMIX_GROUP_INFO) == 0 && list && list->type == PMIX_INFO)
            status = mdx_items_write(out, PMIX_INFO, list->array, list->size);
    }
    return status;
}

static size_t highest_offer(struct mdx_span all)
{
    uint64_t highest = 0;
    uint64_t offer;
    pmix_proc_t member;
    for (struct mdx_span bytes; mdx_pmix_next_contribution(&all, &member, &bytes);)
        if (mdx_read64(&bytes, &offer) && offer > highest)
            highest = offer;
    return (size_t)highest;
}

static pmix_status_t keep_group(const char *name, size_t id, struct mdx_span all,
                                struct mdx_buffer *members)
{
    pmix_status_t status = PMIX_SUCCESS;
    pmix_proc_t member;
    pmix_info_t info;
    for (struct mdx_span told;
         status == PMIX_SUCCESS && mdx_pmix_next_contribution(&all, &member, &told);) {
        mdx_advance(&told, sizeof(uint64_t));
        while (status == PMIX_SUCCESS && told.size > 0 &&
               (status = mdx_items_read(&told, PMIX_INFO, &info, 1)) == PMIX_SUCCESS) {
            status = mdx_pmix_keep_for_group(&member, id, &info);
            mdx_items_release(PMIX_INFO, &info, 1);
        }
    }
    struct mdx_entry entry = {mdx_text(name), mdx_buffer_span(members), false};
    return status == PMIX_SUCCESS && mdx_dict_set(&groups, entry) != MODEX_OK ? PMIX_ERR_NOMEM
                                                                              : status;
}

/* Takes `members`. */
static pmix_status_t give_results(size_t id, struct mdx_buffer *members, pmix_info_t **results,
                                  size_t *count)
{
    pmix_data_array_t *array = malloc(sizeof *array);
    *results = array ? calloc(2, sizeof **results) : NULL;
    if (!*results) {
        free(array);
        return PMIX_ERR_NOMEM;
    }
    *array = (pmix_data_array_t){PMIX_PROC, members->size / sizeof(pmix_proc_t), members->data};
    *members = (struct mdx_buffer){0};
    (*results)[0] =
        mdx_pmix_info(PMIX_GROUP_CONTEXT_ID, (pmix_value_t){PMIX_SIZE, .data.size = id});
    (*results)[1] = mdx_pmix_info(PMIX_GROUP_MEMBERSHIP, (pmix_value_t){.type = PMIX_DATA_ARRAY});
    (*results)[1].value.data.darray = array;
    (*results)[1].flags = PMIX_INFO_ARRAY_END;
    *count = 2;
    return PMIX_SUCCESS;
}

static pmix_status_t construct(struct mdx_pmix_round round, pmix_info_t **results, size_t *count)
{
    struct mdx_buffer all = {0};
    struct mdx_buffer members = {0};
    list_members(&members, round.members, round.count);
    pmix_status_t status = members.failed ? PMIX_ERR_NOMEM : gather(round, &all);
    size_t id = highest_offer(mdx_buffer_span(&all));
    pthread_mutex_lock(&mdx_pmix.lock);
    if (status == PMIX_SUCCESS)
        status = keep_group(round.name, id, mdx_buffer_span(&all), &members);
    pthread_mutex_unlock(&mdx_pmix.lock);
    if (status == PMIX_SUCCESS && results && count)
        status = give_results(id, &members, results, count);
    mdx_buffer_free(&all);
    mdx_buffer_free(&members);
    return status;
}

pmix_status_t mdx_serve_Group_construct(const char *name, MDX_MEMBERS, MDX_SETTINGS,
                                        pmix_info_t **results, size_t *result_count)
{
    if (results && result_count) {
        *results = NULL;
        *result_count = 0;
    }
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (!name)
        return PMIX_ERR_BAD_PARAM;
    if (!members || count == 0 || mdx_pmix_setting(settings, setting_count, PMIX_GROUP_BOOTSTRAP) ||
        mdx_pmix_setting(settings, setting_count, PMIX_GROUP_ADD_MEMBERS))
        return mdx_pmix_refuse("a group that does not name all its members in the call");
    struct mdx_buffer offer = {0};
    has_made_group = true;
    pmix_status_t status = write_offer(&offer, settings, setting_count);
    if (status == PMIX_SUCCESS)
        status = construct((struct mdx_pmix_round){"PMIx_Group_construct", name, members, count,
                                                   mdx_pmix_timeout_ms(settings, setting_count),
                                                   mdx_buffer_span(&offer)},
                           results, result_count);
    mdx_buffer_free(&offer);
    return status;
}

/* Nothing of a group lies outside its members, so none need wait for the others. What they have
 * told it stays, since Open MPI reads that later. */
pmix_status_t mdx_serve_Group_destruct(const char *name, MDX_SETTINGS)
{
    (void)settings, (void)setting_count;
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    pthread_mutex_lock(&mdx_pmix.lock);
    bool existed = name && mdx_dict_remove(&groups, mdx_text(name));
    pthread_mutex_unlock(&mdx_pmix.lock);
    return existed ? PMIX_SUCCESS : PMIX_ERR_NOT_FOUND;
}

void mdx_pmix_forget_groups(void)
{
    mdx_dict_clear(&groups);
    has_made_group = false;
}
