#include "pmix_shim/members.h"

#include "base/dict.h"
#include "base/text.h"
#include "pmix_shim/ending.h"
#include "pmix_shim/jobs.h"
#include "pmix_shim/value.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

/* Every member must come to the same lists, however it has named the processes. */
struct plan {
    struct mdx_buffer ranks; /* of our job: ints, ascending */
    struct mdx_buffer jobs;  /* the others' namespaces, each ended by NUL */
    uint64_t id;
};

static int compare_processes(const void *left, const void *right)
{
    const pmix_proc_t *a = left;
    const pmix_proc_t *b = right;
    int order = strncmp(a->nspace, b->nspace, sizeof a->nspace);
    return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

/* Of one job's names, which are sorted, so that a wildcard is the last. */
static pmix_status_t list_ranks(const pmix_proc_t *names, size_t count, struct mdx_buffer *ranks)
{
    uint32_t size;
    bool is_all = names[count - 1].rank == PMIX_RANK_WILDCARD;
    pmix_status_t status = mdx_pmix_learn_job(names, true, &size);
    if (status == PMIX_SUCCESS && !is_all && names[count - 1].rank >= size)
        status = PMIX_ERR_NOT_FOUND;
    for (size_t i = 0; status == PMIX_SUCCESS && i < (is_all ? size : count); i++)
        if (is_all || i == 0 || names[i].rank != names[i - 1].rank)
            mdx_write32(ranks, is_all ? (uint32_t)i : names[i].rank);
    return status == PMIX_SUCCESS && ranks->failed ? PMIX_ERR_NOMEM : status;
}

static pmix_status_t add_job(struct plan *plan, const pmix_proc_t *names, size_t count)
{
    struct mdx_buffer theirs = {0};
    struct mdx_buffer *ranks = mdx_pmix_is_ours(names) ? &plan->ranks : &theirs;
    struct mdx_span job = mdx_span(names->nspace, strnlen(names->nspace, PMIX_MAX_NSLEN));
    pmix_status_t status = list_ranks(names, count, ranks);
    plan->id = XXH3_64bits_withSeed(job.data, job.size, plan->id);
    plan->id = XXH3_64bits_withSeed(ranks->data, ranks->size, plan->id);
    if (ranks == &theirs)
        mdx_write_string(&plan->jobs, job);
    mdx_buffer_free(&theirs);
    return status == PMIX_SUCCESS && plan->jobs.failed ? PMIX_ERR_NOMEM : status;
}

/* The other jobs wait for our directory as we do for theirs, so our first member publishes first.
 */
static pmix_status_t introduce_job(const pmix_proc_t *names, size_t count)
{
    bool meets_others = false;
    bool is_member = false;
    pmix_rank_t first = mdx_pmix.me.rank;
    for (size_t i = 0; i < count; i++) {
        pmix_rank_t rank = names[i].rank;
        bool is_ours = mdx_pmix_is_ours(&names[i]);
        meets_others |= !is_ours;
        is_member |= is_ours && (rank == PMIX_RANK_WILDCARD || rank == mdx_pmix.me.rank);
        if (is_ours)
            first = rank == PMIX_RANK_WILDCARD ? 0 : (pmix_rank_t)mdx_min(first, rank);
    }
    if (!is_member)
        return PMIX_ERR_BAD_PARAM;
    return meets_others && mdx_pmix.is_supervised && first == mdx_pmix.me.rank
               ? mdx_pmix_publish_directory()
               : PMIX_SUCCESS;
}

static pmix_status_t make_plan(const struct mdx_pmix_round *round, struct plan *plan)
{
    pmix_status_t status = introduce_job(round->members, round->count);
    if (status != PMIX_SUCCESS)
        return status;
    pmix_proc_t *names = calloc(round->count, sizeof *names);
    if (!names)
        return PMIX_ERR_NOMEM;
    memcpy(names, round->members, round->count * sizeof *names);
    qsort(names, round->count, sizeof *names, compare_processes);
    plan->id = XXH3_64bits_withSeed(round->name, strlen(round->name),
                                    XXH3_64bits(round->call, strlen(round->call)));
    for (size_t first = 0, end = 0; status == PMIX_SUCCESS && end < round->count; first = end) {
        while (end < round->count &&
               strncmp(names[end].nspace, names[first].nspace, sizeof names->nspace) == 0)
            end++;
        status = add_job(plan, names + first, end - first);
    }
    free(names);
    return status;
}

/* One job may begin the next round of a series before another has taken its name of the last. */
static uint64_t count_round(uint64_t id)
{
    static struct mdx_dict counts;
    uint64_t count = 0;
    struct mdx_entry entry = {mdx_span(&id, sizeof id), mdx_span(&count, sizeof count), false};
    pthread_mutex_lock(&mdx_pmix.lock);
    const struct mdx_entry *old = mdx_dict_find(&counts, entry.key);
    if (old)
        memcpy(&count, old->value.data, sizeof count);
    count++;
    if (mdx_dict_set(&counts, entry) != MODEX_OK)
        mdx_pmix_end_job(mdx_error());
    pthread_mutex_unlock(&mdx_pmix.lock);
    return count;
}

static struct mdx_phrase letter(uint64_t id, uint64_t count, const char *from, const char *to)
{
    struct mdx_phrase name;
    snprintf(name.text, sizeof name.text, "modex-pmix round %016" PRIx64 " %" PRIu64 " %.99s %.99s",
             id, count, from, to);
    return name;
}

/* For the first of our members. Each name has one reader, who removes it. */
static modex_status_t trade(modex_t *subset, const struct plan *plan, struct mdx_span ours,
                            struct mdx_buffer *theirs)
{
    const char *us = mdx_pmix.me.nspace;
    uint64_t count = count_round(plan->id);
    modex_status_t status = MODEX_OK;
    struct mdx_span job;
    for (struct mdx_span jobs = mdx_buffer_span(&plan->jobs);
         status == MODEX_OK && mdx_read_until(&jobs, '\0', &job);)
        status = modex_name_publish_bytes(
            subset, letter(plan->id, count, us, (const char *)job.data).text, ours.data, ours.size);
    for (struct mdx_span jobs = mdx_buffer_span(&plan->jobs);
         status == MODEX_OK && mdx_read_until(&jobs, '\0', &job);) {
        struct mdx_phrase name = letter(plan->id, count, (const char *)job.data, us);
        modex_bytes_t bytes;
        status = modex_name_lookup_bytes(subset, name.text, true, &bytes);
        if (status == MODEX_OK) {
            mdx_write(theirs, mdx_span(bytes.data, bytes.size));
            status = modex_name_unpublish(subset, name.text);
        }
    }
    return status;
}

static modex_status_t gather_other_jobs(modex_t *subset, const struct plan *plan,
                                        struct mdx_buffer *all)
{
    struct mdx_buffer theirs = {0};
    modex_cards_t *cards = NULL;
    modex_status_t status =
        modex_rank(subset) == 0 ? trade(subset, plan, mdx_buffer_span(all), &theirs) : MODEX_OK;
    if (theirs.failed || all->failed)
        mdx_pmix_end_job("out of memory");
    if (status == MODEX_OK)
        status = modex_broadcast(subset, 0, theirs.data, theirs.size, &cards);
    if (status == MODEX_OK)
        mdx_write(all, mdx_span(modex_card(cards, 0).data, modex_card(cards, 0).size));
    modex_cards_free(cards);
    mdx_buffer_free(&theirs);
    return status;
}

static modex_status_t gather_own_job(modex_t *handle, struct mdx_span contribution,
                                     struct mdx_buffer *all)
{
    modex_cards_t *cards = NULL;
    pmix_proc_t member = mdx_pmix.me;
    modex_status_t status = modex_allgather(handle, contribution.data, contribution.size, &cards);
    for (int i = 0; status == MODEX_OK && i < modex_size(handle); i++) {
        member.rank = (pmix_rank_t)modex_job_rank(handle, i);
        all->failed |= mdx_items_write(all, PMIX_PROC, &member, 1) != PMIX_SUCCESS;
        mdx_write_sized(all, mdx_span(modex_card(cards, i).data, modex_card(cards, i).size));
    }
    modex_cards_free(cards);
    return status;
}

/* Without links there are no subsets across hosts, and the job's own handle must do. */
static pmix_status_t run_on_job(const struct mdx_pmix_round *round, struct mdx_buffer *all)
{
    pthread_mutex_lock(&mdx_pmix.lock);
    mdx_pmix_await_turn();
    if (gather_own_job(mdx_pmix.job, round->contribution, all) != MODEX_OK)
        mdx_pmix_end_job(modex_error());
    pthread_mutex_unlock(&mdx_pmix.lock);
    return PMIX_SUCCESS;
}

static pmix_status_t run(const struct mdx_pmix_round *round, const struct plan *plan,
                         struct mdx_buffer *all)
{
    char name[sizeof "0123456789abcdef"];
    modex_t *subset;
    int count = (int)(plan->ranks.size / sizeof(int));
    if (!mdx_pmix_has_links() && count == modex_size(mdx_pmix.job) && plan->jobs.size == 0)
        return run_on_job(round, all);
    snprintf(name, sizeof name, "%016" PRIx64, plan->id);
    modex_status_t status =
        modex_subset(mdx_pmix.job, (const void *)plan->ranks.data, count, name, &subset);
    if (status != MODEX_OK)
        return mdx_pmix_status(status, round->call);
    if (round->timeout_ms)
        status = modex_set_timeout(subset, round->timeout_ms / 1e3);
    if (status == MODEX_OK)
        status = gather_own_job(subset, round->contribution, all);
    if (status == MODEX_OK && plan->jobs.size > 0)
        status = gather_other_jobs(subset, plan, all);
    if (status == MODEX_OK)
        status = modex_finalize(subset);
    if (status != MODEX_OK)
        mdx_pmix_end_job(modex_error());
    return PMIX_SUCCESS;
}

pmix_status_t mdx_pmix_gather(const struct mdx_pmix_round *round, struct mdx_buffer *all)
{
    struct plan plan = {0};
    pmix_status_t status = make_plan(round, &plan);
    if (status == PMIX_SUCCESS)
        status = run(round, &plan, all);
    mdx_buffer_free(&plan.ranks);
    mdx_buffer_free(&plan.jobs);
    return status == PMIX_SUCCESS && all->failed ? PMIX_ERR_NOMEM : status;
}

bool mdx_pmix_next_contribution(struct mdx_span *all, pmix_proc_t *member, struct mdx_span *bytes)
{
    return mdx_items_read(all, PMIX_PROC, member, 1) == PMIX_SUCCESS && mdx_read_sized(all, bytes);
}
