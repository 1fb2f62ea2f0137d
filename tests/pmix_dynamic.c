/* A PMIx client of 4 ranks, two on each host, that goes beyond fences over the whole job. The
 * argument is the scenario. Rank 0 prints what it finds. */
#include "launcher/libpmix_compat.h"

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pmix_proc_t me;

static pmix_proc_t peer(pmix_rank_t rank)
{
    pmix_proc_t process = me;
    process.rank = rank;
    return process;
}

static pmix_info_t info(const char *key, pmix_value_t value)
{
    pmix_info_t made = {.value = value};
    snprintf(made.key, sizeof made.key, "%s", key);
    return made;
}

static pmix_value_t number(uint32_t value)
{
    return (pmix_value_t){.type = PMIX_UINT32, .data.uint32 = value};
}

static const char *word(pmix_status_t status)
{
    return status == PMIX_SUCCESS             ? "ok"
           : status == PMIX_ERR_NOT_FOUND     ? "absent"
           : status == PMIX_ERR_TIMEOUT       ? "late"
           : status == PMIX_ERR_DUPLICATE_KEY ? "taken"
           : status == PMIX_ERR_NOT_SUPPORTED ? "refused"
                                              : "error";
}

static void show_card(pmix_rank_t rank)
{
    pmix_proc_t owner = peer(rank);
    pmix_value_t *card = NULL;
    pmix_status_t status = PMIx_Get(&owner, "card", NULL, 0, &card);
    printf("card of %u: %s %u\n", rank, word(status), card ? card->data.uint32 : 0);
    free(card);
}

static void commit_card(void)
{
    pmix_value_t card = number(100 + me.rank);
    PMIx_Put(PMIX_GLOBAL, "card", &card);
    PMIx_Commit();
}

/* A get with no fence before it, and then the even ranks alone, each naming them in its own order.
 */
static void subset(void)
{
    pmix_proc_t even[] = {peer(me.rank), peer(2 - me.rank)};
    pmix_info_t collect = info(PMIX_COLLECT_DATA, (pmix_value_t){PMIX_BOOL, .data.flag = true});
    commit_card();
    if (me.rank == 0)
        show_card(3);
    pmix_status_t status = me.rank % 2 ? PMIX_SUCCESS : PMIx_Fence(even, 2, &collect, 1);
    if (me.rank == 0)
        printf("fence: %s\n", word(status));
    if (me.rank == 0 && status == PMIX_SUCCESS)
        show_card(2);
}

/* Below PMIX_EXTERNAL_ERR_BASE, which the headers of libpmix 4.0 define wrongly. */
enum { OUR_EVENT = -3001 };

static sem_t last_event_heard;

static void hear(size_t handler, pmix_status_t code, const pmix_proc_t *source,
                 pmix_info_t details[], size_t count, pmix_info_t results[], size_t result_count,
                 pmix_event_notification_cbfunc_fn_t done, void *context)
{
    (void)handler, (void)code, (void)results, (void)result_count;
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        if (strcmp(details[i].key, "text") == 0)
            text = details[i].value.data.string;
    printf("%u hears from %u: %s\n", me.rank, source->rank, text);
    if (strcmp(text, "all") == 0)
        sem_post(&last_event_heard);
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

static pmix_status_t notify(char *text, pmix_data_range_t range, pmix_proc_t *target)
{
    pmix_info_t details[] = {
        info("text", (pmix_value_t){PMIX_STRING, .data.string = text}),
        info(PMIX_EVENT_CUSTOM_RANGE, (pmix_value_t){PMIX_PROC, .data.proc = target})};
    return PMIx_Notify_event(OUR_EVENT, &me, range, details, target ? 2 : 1, NULL, NULL);
}

/* Rank 0 notifies its host, rank 3, and last the whole job. */
static void events(void)
{
    pmix_proc_t last = peer(3);
    sem_init(&last_event_heard, 0, 0);
    if (me.rank > 0)
        PMIx_Register_event_handler(&(pmix_status_t){OUR_EVENT}, 1, NULL, 0, hear, NULL, NULL);
    PMIx_Fence(NULL, 0, NULL, 0);
    if (me.rank > 0) {
        sem_wait(&last_event_heard);
        return;
    }
    notify((char[]){"host"}, PMIX_RANGE_LOCAL, NULL);
    notify((char[]){"you"}, PMIX_RANGE_CUSTOM, &last);
    notify((char[]){"all"}, PMIX_RANGE_NAMESPACE, NULL);
}

static void lone_event(void)
{
    if (me.rank == 0)
        notify((char[]){"all"}, PMIX_RANGE_NAMESPACE, NULL);
}

static void spawn_children(void)
{
    char *words[] = {program_invocation_name, (char[]){"child"}, NULL};
    pmix_nspace_t children;
    char *ours = NULL;
    char *theirs = NULL;
    if (me.rank != 3 || PMIx_Spawn(NULL, 0, &(pmix_app_t){words[0], words, .maxprocs = 1}, 1,
                                   children) != PMIX_SUCCESS)
        return;
    PMIx_Resolve_nodes(me.nspace, &ours);
    PMIx_Resolve_nodes(children, &theirs);
    printf("hosts: %s and %s\n", ours ? ours : "?", theirs ? theirs : "?");
    free(ours);
    free(theirs);
}

static void show_parent(void)
{
    pmix_value_t *parent = NULL;
    pmix_status_t status = PMIx_Get(&me, PMIX_PARENT_ID, NULL, 0, &parent);
    printf("parent: %s %u\n", word(status), parent ? parent->data.proc->rank : 0);
}

static void connections(void)
{
    pmix_proc_t ends[] = {peer(0), peer(3)};
    if (me.rank % 3 != 0)
        return;
    pmix_status_t connected = PMIx_Connect(ends, 2, NULL, 0);
    pmix_status_t parted = PMIx_Disconnect(ends, 2, NULL, 0);
    if (me.rank == 0)
        printf("connect: %s, disconnect: %s\n", word(connected), word(parted));
}

/* Rank 3 ends without a commit, and so there is no closing fence. */
static void departed(void)
{
    if (me.rank == 0)
        show_card(3);
    PMIx_Finalize(NULL, 0);
    exit(EXIT_SUCCESS);
}

static pmix_status_t publish(const char *key, pmix_value_t value, pmix_info_t setting)
{
    return PMIx_Publish((pmix_info_t[]){info(key, value), setting}, 2);
}

static pmix_info_t range(pmix_data_range_t value)
{
    return info(PMIX_RANGE, (pmix_value_t){PMIX_DATA_RANGE, .data.range = value});
}

static void look_up(const char *key, int seconds)
{
    pmix_info_t waiting[] = {info(PMIX_WAIT, (pmix_value_t){PMIX_INT, .data.integer = 0}),
                             info(PMIX_TIMEOUT, (pmix_value_t){PMIX_INT, .data.integer = seconds})};
    pmix_pdata_t name = {0};
    snprintf(name.key, sizeof name.key, "%s", key);
    pmix_status_t status = PMIx_Lookup(&name, 1, seconds ? waiting : NULL, seconds ? 2 : 0);
    printf("%s: %s", key, word(status));
    if (name.value.type == PMIX_UINT32)
        printf(" %u from %u", name.value.data.uint32, name.proc.rank);
    if (name.value.type == PMIX_BYTE_OBJECT) {
        printf(" %zu bytes to %c", name.value.data.bo.size,
               name.value.data.bo.bytes[name.value.data.bo.size - 1]);
        free(name.value.data.bo.bytes);
    }
    puts("");
}

/* Rank 3 commits the card well after its first commit, and after rank 0 has asked for it. Rank 2
 * never commits one, and ends. */
static void late(void)
{
    pmix_value_t early = number(1);
    pmix_proc_t owner = peer(2);
    pmix_value_t *value = NULL;
    PMIx_Put(PMIX_GLOBAL, "early", &early);
    PMIx_Commit();
    if (me.rank == 0) {
        printf("component: %s\n", word(PMIx_Get(&owner, "btl.absent.4.1", NULL, 0, &value)));
        publish("asking", early, range(PMIX_RANGE_SESSION));
        show_card(3);
        show_card(2);
    }
    if (me.rank >= 2) {
        look_up("asking", 30);
        usleep(300000);
    }
    if (me.rank == 3)
        commit_card();
    PMIx_Finalize(NULL, 0);
    exit(EXIT_SUCCESS);
}

/* One host stays away from a fence until the other has given up. Then both make a fence with a
 * limit that it does not reach. Each host has its turn. */
static void time_out(const pmix_proc_t *members, size_t count)
{
    pmix_info_t how[] = {info(PMIX_TIMEOUT, (pmix_value_t){PMIX_INT, .data.integer = 0}),
                         info(PMIX_COLLECT_DATA, (pmix_value_t){PMIX_BOOL, .data.flag = true})};
    commit_card();
    for (pmix_rank_t late_host = 0; late_host < 2; late_host++) {
        const char *name = late_host ? "second" : "first";
        how[0].value.data.integer = 2;
        if (me.rank / 2 == late_host) {
            look_up(name, 30);
        } else {
            printf("fence: %s\n", word(PMIx_Fence(members, count, how, 2)));
            if (me.rank % 2 == 0)
                publish(name, number(0), range(PMIX_RANGE_SESSION));
        }
        how[0].value.data.integer = 30;
        printf("next: %s\n", word(PMIx_Fence(members, count, how, 2)));
    }
}

static void time_outs(void)
{
    PMIx_Fence(NULL, 0, NULL, 0);
    time_out((pmix_proc_t[]){peer(PMIX_RANK_WILDCARD)}, 1);
}

static void time_outs_of_two(void)
{
    if (me.rank % 2 == 0)
        time_out((pmix_proc_t[]){peer(0), peer(2)}, 2);
}

static void names(void)
{
    char bytes[] = {'a', 0, 'z'};
    pmix_value_t once = {PMIX_PERSIST, .data.persist = PMIX_PERSIST_FIRST_READ};
    if (me.rank % 2 == 1)
        publish("host", number(me.rank), range(PMIX_RANGE_LOCAL));
    if (me.rank == 3) {
        publish("own", number(1), range(PMIX_RANGE_PROC_LOCAL));
        publish("once", number(2), info(PMIX_PERSISTENCE, once));
        publish("bytes", (pmix_value_t){PMIX_BYTE_OBJECT, .data.bo = {bytes, sizeof bytes}},
                range(PMIX_RANGE_SESSION));
    }
    PMIx_Fence(NULL, 0, NULL, 0);
    if (me.rank == 2) {
        usleep(200000);
        publish("slow", number(3), range(PMIX_RANGE_NAMESPACE));
    }
    if (me.rank == 0) {
        look_up("slow", 30);
        look_up("never", 1);
        const char *const keys[] = {"host", "own", "once", "once", "bytes"};
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
            look_up(keys[i], 0);
        printf("again: %s\n", word(publish("bytes", number(0), range(PMIX_RANGE_SESSION))));
        printf("not ours: %s\n",
               word(PMIx_Unpublish((char *[]){(char[]){"bytes"}, NULL}, NULL, 0)));
        look_up("bytes", 0);
    }
    PMIx_Fence(NULL, 0, NULL, 0);
    if (me.rank == 3)
        PMIx_Unpublish(NULL, NULL, 0);
    PMIx_Fence(NULL, 0, NULL, 0);
    if (me.rank == 0)
        look_up("bytes", 0);
}

#if PMIX_VERSION_MAJOR >= 4
static size_t context_id(const char *name, pmix_proc_t *members, size_t count)
{
    pmix_info_t wish =
        info(PMIX_GROUP_ASSIGN_CONTEXT_ID, (pmix_value_t){PMIX_BOOL, .data.flag = true});
    pmix_info_t *results = NULL;
    size_t result_count = 0;
    size_t id = 0;
    if (PMIx_Group_construct(name, members, count, &wish, 1, &results, &result_count) ==
            PMIX_SUCCESS &&
        PMIx_Group_destruct(name, NULL, 0) == PMIX_SUCCESS)
        for (size_t i = 0; i < result_count; i++)
            if (strcmp(results[i].key, PMIX_GROUP_CONTEXT_ID) == 0)
                id = results[i].value.data.size;
    PMIX_INFO_FREE(results, result_count);
    return id;
}

/* Every rank prints the ids of two groups that it is in. */
static void groups(void)
{
    pmix_proc_t alike[] = {peer(me.rank % 2), peer(me.rank % 2 + 2)};
    pmix_proc_t near[] = {peer(me.rank / 2 * 2), peer(me.rank / 2 * 2 + 1)};
    const char *first = me.rank % 2 ? "odd" : "even";
    const char *second = me.rank / 2 ? "high" : "low";
    printf("%s %zu\n", first, context_id(first, alike, 2));
    printf("%s %zu\n", second, context_id(second, near, 2));
}

static pmix_status_t construct_world(pmix_info_t setting, pmix_info_t *id)
{
    pmix_proc_t members[] = {peer(0), peer(1), peer(2), peer(3)};
    pmix_info_t settings[] = {
        info(PMIX_GROUP_ASSIGN_CONTEXT_ID, (pmix_value_t){PMIX_BOOL, .data.flag = true}), setting};
    pmix_info_t *results = NULL;
    size_t count = 0;
    pmix_status_t status = PMIx_Group_construct("all", members, 4, settings, 2, &results, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(results[i].key, PMIX_GROUP_CONTEXT_ID) == 0)
            *id = info(results[i].key, results[i].value);
    PMIX_INFO_FREE(results, count);
    return status;
}

/* Rank 0 reads what each member has told the group, as Open MPI does with communicator numbers. */
static void group_info(void)
{
    pmix_info_t told = info("told", number(200 + me.rank));
    pmix_data_array_t list = {PMIX_INFO, 1, &told};
    pmix_info_t how[] = {info(PMIX_TIMEOUT, (pmix_value_t){PMIX_INT, .data.integer = 2}), told};
    commit_card();
    construct_world(info(PMIX_GROUP_INFO, (pmix_value_t){PMIX_DATA_ARRAY, .data.darray = &list}),
                    &how[1]);
#ifdef PMIX_INFO_QUALIFIER
    how[1].flags = PMIX_INFO_QUALIFIER;
#endif
    for (pmix_rank_t rank = 1; me.rank == 0 && rank < 4; rank++) {
        pmix_proc_t member = peer(rank);
        pmix_value_t *value = NULL;
        pmix_status_t status = PMIx_Get(&member, "told", how, 2, &value);
        printf("%s %u\n", word(status), value ? value->data.uint32 : 0);
        free(value);
    }
}

static void process_sets(void)
{
    pmix_query_t query = {.keys = (char *[]){(char[]){PMIX_QUERY_PSET_NAMES}, NULL}};
    pmix_info_t *results = NULL;
    size_t count = 0;
    pmix_status_t status = PMIx_Query_info(&query, 1, &results, &count);
    const char *names = count == 1 ? results->value.data.string : "?";
    printf("%s [%s]\n", word(status), names ? names : "");
}

static void open_group(void)
{
    pmix_info_t id;
    pmix_value_t leaders = {PMIX_SIZE, .data.size = 4};
    printf("%s\n", word(construct_world(info(PMIX_GROUP_BOOTSTRAP, leaders), &id)));
}
#endif

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"subset", subset},
        {"connections", connections},
        {"events", events},
        {"lone-event", lone_event},
        {"spawn", spawn_children},
        {"child", show_parent},
        {"departed", departed},
        {"late", late},
        {"time-outs", time_outs},
        {"time-outs-of-two", time_outs_of_two},
        {"names", names},
#if PMIX_VERSION_MAJOR >= 4
        {"groups", groups},
        {"group-info", group_info},
        {"process-sets", process_sets},
        {"open-group", open_group},
#endif
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc != 2 || PMIx_Init(&me, NULL, 0) != PMIX_SUCCESS)
        return EXIT_FAILURE;
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(argv[1], scenarios[i].name) == 0)
            scenarios[i].run();
    return PMIx_Fence(NULL, 0, NULL, 0) != PMIX_SUCCESS || PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
