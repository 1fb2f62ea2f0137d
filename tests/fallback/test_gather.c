/* The leaders' allgather, over a launcher in memory with one thread for each host. */
#include "base/dict.h"
#include "format/segment.h"
#include "launcher/gather.h"
#include "unit.h"

#include <pthread.h>
#include <stdio.h>

/* Each host has two ranks, so that a host's number is not its leader's. */
enum { HOSTS_MAX = 70, RANKS_PER_HOST = 2, ROUNDS = 2 };
enum damage { NONE, LOST, CUT, CHANGED };

struct job {
    int host_count;
    bool text;
    size_t value_max, budget;
    uint64_t total_max;
    enum damage damage;
    const char *damaged_key;
    bool refuse_again;
    size_t sizes[HOSTS_MAX];
};

struct launcher {
    const struct job *job;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct mdx_dict hidden, visible;
    int entered, gone;
    size_t barriers, carried, most_carried;
};

struct host {
    struct launcher *launcher;
    struct mdx_uplink uplink;
    struct mdx_buffer layout, mine, all;
    size_t awaited_barrier, agains;
    modex_status_t status;
    char error[MDX_ERROR_MAX];
};

/* It refuses what a strict launcher would: a long value, and a key that was put before. */
static modex_status_t put(struct mdx_uplink *uplink, const char *key, struct mdx_span value,
                          __attribute__((unused)) struct mdx_wait *wait)
{
    struct launcher *launcher = ((struct host *)uplink->state)->launcher;
    pthread_mutex_lock(&launcher->lock);
    modex_status_t status =
        value.size == 0 || value.size > uplink->value_max ||
                mdx_dict_find(&launcher->hidden, mdx_text(key)) ||
                mdx_dict_find(&launcher->visible, mdx_text(key))
            ? mdx_fail(MODEX_LAUNCHER_FAILED, "refused %zu bytes for %s", value.size, key)
            : mdx_dict_set(&launcher->hidden, (struct mdx_entry){mdx_text(key), value, false});
    launcher->carried += value.size;
    pthread_mutex_unlock(&launcher->lock);
    return status;
}

static void reveal(const struct mdx_entry *entry, void *visible)
{
    if (mdx_dict_set(visible, *entry) != MODEX_OK)
        abort();
}

static modex_status_t enter(struct mdx_uplink *uplink,
                            __attribute__((unused)) struct mdx_wait *wait)
{
    struct host *host = uplink->state;
    struct launcher *launcher = host->launcher;
    pthread_mutex_lock(&launcher->lock);
    host->awaited_barrier = launcher->barriers + 1;
    if (++launcher->entered == launcher->job->host_count) {
        mdx_dict_visit(&launcher->hidden, reveal, &launcher->visible);
        mdx_dict_clear(&launcher->hidden);
        launcher->most_carried = mdx_max(launcher->most_carried, launcher->carried);
        launcher->carried = 0;
        launcher->entered = 0;
        launcher->barriers++;
        pthread_cond_broadcast(&launcher->changed);
    }
    pthread_mutex_unlock(&launcher->lock);
    return MODEX_OK;
}

/* Where a real launcher would hang, this one fails. */
static modex_status_t finish(struct mdx_uplink *uplink,
                             __attribute__((unused)) struct mdx_wait *wait)
{
    struct host *host = uplink->state;
    struct launcher *launcher = host->launcher;
    pthread_mutex_lock(&launcher->lock);
    while (launcher->barriers < host->awaited_barrier && launcher->gone == 0)
        pthread_cond_wait(&launcher->changed, &launcher->lock);
    bool passed = launcher->barriers >= host->awaited_barrier;
    pthread_mutex_unlock(&launcher->lock);
    return passed ? MODEX_OK : mdx_fail(MODEX_PEER_LOST, "a host never entered the barrier");
}

static void fetch_one(const struct launcher *launcher, struct mdx_fetch *fetch)
{
    const struct job *job = launcher->job;
    enum damage damage = job->damage && !strcmp(fetch->key, job->damaged_key) ? job->damage : NONE;
    const struct mdx_entry *entry = mdx_dict_find(&launcher->visible, mdx_text(fetch->key));
    fetch->found = entry && damage != LOST;
    if (!fetch->found)
        return;
    mdx_write(&fetch->value, mdx_span(entry->value.data, entry->value.size - (damage == CUT)));
    fetch->value.data[0] ^= damage == CHANGED;
}

static modex_status_t get(struct mdx_uplink *uplink, struct mdx_fetch *fetches, size_t count,
                          __attribute__((unused)) struct mdx_wait *wait)
{
    struct launcher *launcher = ((struct host *)uplink->state)->launcher;
    if (count == 0 || count > MDX_FETCH_BATCH)
        return mdx_fail(MODEX_LAUNCHER_FAILED, "refused a batch of %zu", count);
    pthread_mutex_lock(&launcher->lock);
    for (size_t i = 0; i < count; i++)
        fetch_one(launcher, &fetches[i]);
    pthread_mutex_unlock(&launcher->lock);
    return MODEX_OK;
}

static const struct mdx_uplink_ops in_memory = {
    .name = "memory", .put = put, .enter = enter, .finish = finish, .get = get};

static modex_status_t again(void *context)
{
    struct host *host = context;
    host->agains++;
    return host->launcher->job->refuse_again ? mdx_fail(MODEX_PEER_LOST, "no hub") : MODEX_OK;
}

static void *lead(void *argument)
{
    struct host *host = argument;
    struct launcher *launcher = host->launcher;
    struct mdx_layout layout;
    struct mdx_gather how = {.layout = &layout,
                             .total_max =
                                 launcher->job->total_max ? launcher->job->total_max : 1 << 30,
                             .again = again,
                             .context = host};
    host->status = mdx_layout_open(mdx_buffer_span(&host->layout), &layout);
    for (int round = 0; round < ROUNDS && host->status == MODEX_OK; round++)
        host->status =
            mdx_gather(&host->uplink, &how, mdx_buffer_span(&host->mine), &host->all, NULL);
    snprintf(host->error, sizeof host->error, "%s", mdx_error());
    pthread_mutex_lock(&launcher->lock);
    launcher->gone++;
    pthread_cond_broadcast(&launcher->changed);
    pthread_mutex_unlock(&launcher->lock);
    return NULL;
}

static void write_layout(struct mdx_buffer *out, int host_count, int own_rank)
{
    struct mdx_layout_builder builder;
    assert_ok(mdx_layout_begin(&builder, host_count * RANKS_PER_HOST));
    for (int leader = 0; leader < builder.size; leader += RANKS_PER_HOST) {
        mdx_roster_write(out, "host", (int[]){leader, leader + 1}, RANKS_PER_HOST);
        assert_ok(mdx_layout_add(&builder, mdx_buffer_span(out)));
        mdx_buffer_clear(out);
    }
    assert_ok(mdx_layout_write(out, &builder, "job", own_rank));
    mdx_layout_builder_free(&builder);
}

static struct launcher launcher;
static struct host hosts[HOSTS_MAX];

static void tear_down(void)
{
    for (size_t i = 0; i < HOSTS_MAX; i++) {
        mdx_buffer_free(&hosts[i].layout);
        mdx_buffer_free(&hosts[i].mine);
        mdx_buffer_free(&hosts[i].all);
    }
    mdx_dict_clear(&launcher.hidden);
    mdx_dict_clear(&launcher.visible);
}

static void set_up(const struct job *job)
{
    tear_down();
    launcher = (struct launcher){
        .job = job, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    for (int i = 0; i < job->host_count; i++) {
        hosts[i] = (struct host){.launcher = &launcher,
                                 .mine = random_bytes(job->sizes[i]),
                                 .uplink = {.ops = &in_memory,
                                            .state = &hosts[i],
                                            .rank = i * RANKS_PER_HOST,
                                            .size = job->host_count * RANKS_PER_HOST,
                                            .text_only = job->text,
                                            .value_max = job->value_max,
                                            .barrier_budget = job->budget}};
        write_layout(&hosts[i].layout, job->host_count, hosts[i].uplink.rank);
    }
}

static void run(const struct job *job)
{
    pthread_t threads[HOSTS_MAX];
    set_up(job);
    for (int i = 0; i < job->host_count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, lead, &hosts[i]), 0);
    for (int i = 0; i < job->host_count; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static modex_status_t outcome_of(int host)
{
    return mdx_fail(hosts[host].status, "%s", hosts[host].error);
}

/* Returns the barriers that a round took. */
static size_t assert_gathers(const struct job *job)
{
    struct mdx_buffer expected = {0};
    run(job);
    for (int i = 0; i < ROUNDS * job->host_count; i++) {
        mdx_write64(&expected, job->sizes[i % job->host_count]);
        mdx_write(&expected, mdx_buffer_span(&hosts[i % job->host_count].mine));
    }
    for (int i = 0; i < job->host_count; i++) {
        assert_ok(outcome_of(i));
        assert_span_equal(mdx_buffer_span(&hosts[i].all), mdx_buffer_span(&expected));
        assert_int_equal(hosts[i].agains + ROUNDS, launcher.barriers);
    }
    mdx_buffer_free(&expected);
    return launcher.barriers / ROUNDS;
}

TEST(any_value_limit_takes_one_barrier)
{
    static const size_t limits[] = {1, 2, 5, 23, 24, 25, 29, 30, 31, 1023, 30000, MDX_SEGMENT_MAX};
    for (size_t i = 0; i < 2 * MDX_COUNT(limits); i++) {
        struct job job = {4, i % 2, limits[i / 2], .sizes = {0, 36, 590, 3072}};
        assert_int_equal(assert_gathers(&job), 1);
    }
}

TEST(one_host_and_more_hosts_than_a_batch_both_work)
{
    struct job job = {1, true, 40, .sizes = {100}};
    assert_int_equal(assert_gathers(&job), 1);
    for (job.host_count = 0; job.host_count < HOSTS_MAX; job.host_count++)
        job.sizes[job.host_count] = random_below(100);
    assert_int_equal(assert_gathers(&job), 1);
}

TEST(each_segment_is_put_once_and_fetched_once)
{
    struct job job = {3, false, 100, .sizes = {0, 100 - MDX_ENVELOPE, 101 - MDX_ENVELOPE}};
    assert_int_equal(assert_gathers(&job), 1);
    assert_int_equal(hosts[0].uplink.operations, ROUNDS * (1 + 1 + 2 + 1));
}

TEST(a_budget_spreads_the_largest_message_over_barriers)
{
    struct job job = {3, false, 100, 600, .sizes = {0, 1000 - MDX_ENVELOPE, 300}};
    assert_int_equal(assert_gathers(&job), 5);
    job.sizes[1]++;
    assert_int_equal(assert_gathers(&job), 6);
}

TEST(a_budget_holds_where_one_value_from_each_host_would_pass_it)
{
    struct job job = {4, false, 1 << 20, 1 << 20, .sizes = {1 << 20, 1 << 20, 1 << 20, 1 << 20}};
    assert_gathers(&job);
    assert_in_range(launcher.most_carried, job.budget / 2, job.budget);
}

TEST(all_hosts_agree_on_the_barriers_under_any_budget)
{
    for (int trial = 0; trial < 150; trial++) {
        struct job job = {.host_count = 1 + (int)random_below(4)};
        job.text = random_below(2);
        job.value_max = 1 + random_below(trial % 2 ? 30 : 300);
        job.budget = 1 + random_below(1000);
        for (int i = 0; i < job.host_count; i++)
            job.sizes[i] = random_below(2) * random_below(400);
        assert_gathers(&job);
        /* Values this short are not cut further, so each host may send one. */
        assert_in_range(launcher.most_carried, 1,
                        mdx_max(job.budget, (size_t)job.host_count * job.value_max));
    }
}

TEST(damage_is_blamed_on_the_launcher_and_names_the_sender)
{
    static const char *const words[] = {[LOST] = "rank 2: segment 1 is missing",
                                        [CUT] = "rank 2: segment 1 was cut",
                                        [CHANGED] = "rank 2: its checksum is wrong"};
    for (enum damage damage = LOST; damage <= CHANGED; damage++) {
        struct job job = {
            3, false, 40, .damage = damage, .damaged_key = "mx1.2.1", .sizes = {100, 100, 100}};
        run(&job);
        assert_fails(outcome_of(0), MODEX_CORRUPT, words[damage]);
        assert_fails(outcome_of(2), MODEX_CORRUPT, "the launcher damaged");
    }
}

TEST(a_round_past_its_limit_is_refused_from_the_envelopes)
{
    struct job job = {3, true, 40, .total_max = 1000, .sizes = {0, 500, 500}};
    assert_gathers(&job);
    job.sizes[2] = 600;
    run(&job);
    assert_fails(outcome_of(0), MODEX_TOO_BIG, "raise MODEX_ROUND_MAX");
    assert_int_equal(hosts[0].uplink.operations, 1 + 1 + 2);
    job.sizes[2] = 1001;
    run(&job);
    assert_fails(outcome_of(0), MODEX_TOO_BIG, "the message from rank 4 is refused");
}

TEST(a_host_that_cannot_enter_another_barrier_stops)
{
    struct job job = {2, false, 40, 80, .refuse_again = true, .sizes = {100}};
    run(&job);
    assert_fails(outcome_of(1), MODEX_PEER_LOST, "no hub");
    assert_int_equal(launcher.barriers, 1);
}

TEST(a_published_message_is_collected_after_a_barrier)
{
    struct job job = {1, true, 7, .sizes = {0}};
    set_up(&job);
    struct mdx_uplink *uplink = &hosts[0].uplink;
    struct mdx_buffer *got = &hosts[0].all;
    assert_ok(mdx_publish(uplink, mdx_text("secret"), NULL));
    assert_fails(mdx_collect(uplink, 0, 6, got, NULL), MODEX_CORRUPT, "segment 0 is missing");
    assert_ok(mdx_barrier(uplink, NULL));
    assert_fails(mdx_collect(uplink, 0, 5, got, NULL), MODEX_TOO_BIG, "claims 6 bytes");
    assert_ok(mdx_collect(uplink, 0, 6, got, NULL));
    assert_span_is(mdx_buffer_span(got), "secret");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_value_limit_takes_one_barrier),
        cmocka_unit_test(one_host_and_more_hosts_than_a_batch_both_work),
        cmocka_unit_test(each_segment_is_put_once_and_fetched_once),
        cmocka_unit_test(a_budget_spreads_the_largest_message_over_barriers),
        cmocka_unit_test(a_budget_holds_where_one_value_from_each_host_would_pass_it),
        cmocka_unit_test(all_hosts_agree_on_the_barriers_under_any_budget),
        cmocka_unit_test(damage_is_blamed_on_the_launcher_and_names_the_sender),
        cmocka_unit_test(a_round_past_its_limit_is_refused_from_the_envelopes),
        cmocka_unit_test(a_host_that_cannot_enter_another_barrier_stops),
        cmocka_unit_test(a_published_message_is_collected_after_a_barrier),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
