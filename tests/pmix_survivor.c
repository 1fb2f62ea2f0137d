/* pmix_survivor HOW RANK...: those ranks end, and the others say what PMIx tells them of it and
 * how their collectives go on. HOW is "kill", an exit status, "early" for an exit before PMIx_Init,
 * "inside" for a kill while the others wait in a fence, "task" for a kill of the rank's parent,
 * "time-out" for a kill after which a fence times out, or "late" for a kill after PMIx_Finalize.
 * BRIEF=1 leaves out what PRRTE hangs in. */
#include "launcher/libpmix_compat.h"

#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RANKS_MAX = 16 };

static pmix_proc_t me;
static bool dies;
static sem_t heard;

static void hear(size_t handler, pmix_status_t code, const pmix_proc_t *source,
                 pmix_info_t details[], size_t count, pmix_info_t results[], size_t result_count,
                 pmix_event_notification_cbfunc_fn_t done, void *context)
{
    (void)handler, (void)results, (void)result_count;
    int affected = -1;
    int exit_code = -1;
    for (size_t i = 0; i < count; i++)
        if (strcmp(details[i].key, PMIX_EVENT_AFFECTED_PROC) == 0)
            affected = (int)details[i].value.data.proc->rank;
        else if (strcmp(details[i].key, PMIX_EXIT_CODE) == 0)
            exit_code = details[i].value.data.integer;
    /* libpmix repeats an event that came during the registration, with us as its source. */
    if (dies || source->rank == me.rank) {
        done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
        return;
    }
    printf("%u hears %d from %u of %d, with %d\n", me.rank, code, source->rank, affected,
           exit_code);
    sem_post(&heard);
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

static pmix_proc_t peer(pmix_rank_t rank)
{
    pmix_proc_t process = me;
    process.rank = rank;
    return process;
}

static bool is_victim(char **victims, pmix_rank_t rank)
{
    while (*victims && strtoul(*victims, NULL, 10) != rank)
        victims++;
    return *victims;
}

static void show(const char *what, pmix_status_t status)
{
    printf("%u %s: %d\n", me.rank, what, status);
}

/* Every survivor's card must come by the fence. */
static void exchange(const char *key, const pmix_proc_t *survivors, size_t count)
{
    pmix_info_t collect = {PMIX_COLLECT_DATA, .value = {PMIX_BOOL, .data.flag = true}};
    PMIx_Put(PMIX_GLOBAL, key, &(pmix_value_t){PMIX_UINT32, .data.uint32 = me.rank});
    PMIx_Commit();
    pmix_status_t status = PMIx_Fence(NULL, 0, &collect, 1);
    for (size_t i = 0; status == PMIX_SUCCESS && i < count; i++) {
        pmix_value_t *card = NULL;
        status = PMIx_Get(&survivors[i], key, NULL, 0, &card);
        if (status == PMIX_SUCCESS && card->data.uint32 != survivors[i].rank)
            status = PMIX_ERROR;
        free(card);
    }
    show(key, status);
}

static void make_group(const char *name, const pmix_proc_t *members, size_t count)
{
#if PMIX_VERSION_MAJOR >= 4
    pmix_info_t id = {PMIX_GROUP_ASSIGN_CONTEXT_ID, .value = {PMIX_BOOL, .data.flag = true}};
    pmix_info_t *results = NULL;
    size_t result_count = 0;
    pmix_status_t status =
        PMIx_Group_construct(name, members, count, &id, 1, &results, &result_count);
    show(name, status == PMIX_SUCCESS ? PMIx_Group_destruct(name, NULL, 0) : status);
#else
    (void)members, (void)count;
    show(name, PMIX_SUCCESS);
#endif
}

/* The second of two survivors comes only after the first has given up. */
static void time_out(const pmix_proc_t *survivors)
{
    pmix_info_t limit = {PMIX_TIMEOUT, .value = {PMIX_INT, .data.integer = 1}};
    pmix_info_t wait = {PMIX_WAIT, .value = {PMIX_INT, .data.integer = 0}};
    if (me.rank == survivors[0].rank) {
        show("time-out", PMIx_Fence(NULL, 0, &limit, 1));
        PMIx_Publish(&(pmix_info_t){"given up", .value = {PMIX_INT, .data.integer = 0}}, 1);
    } else {
        PMIx_Lookup(&(pmix_pdata_t){.key = "given up"}, 1, &wait, 1);
    }
}

static void die(const char *how)
{
    if (*how >= '0' && *how <= '9')
        _exit((int)strtol(how, NULL, 10));
    if (strcmp(how, "inside") == 0)
        usleep(300000);
    kill(strcmp(how, "task") == 0 ? getppid() : getpid(), SIGKILL);
    pause();
}

int main(int argc, char **argv)
{
    pmix_proc_t everyone[RANKS_MAX] = {0};
    pmix_proc_t survivors[RANKS_MAX] = {0};
    pmix_value_t *size = NULL;
    const char *rank = getenv("PMIX_RANK");
    if (argc < 3 || !rank)
        return EXIT_FAILURE;
    dies = is_victim(argv + 2, (pmix_rank_t)strtoul(rank, NULL, 10));
    if (dies && strcmp(argv[1], "early") == 0)
        return 3;
    setvbuf(stdout, NULL, _IOLBF, 0);
    sem_init(&heard, 0, 0);
    if (PMIx_Init(&me, NULL, 0) != PMIX_SUCCESS)
        return EXIT_FAILURE;
    pmix_proc_t job = peer(PMIX_RANK_WILDCARD);
    if (PMIx_Get(&job, PMIX_JOB_SIZE, NULL, 0, &size) != PMIX_SUCCESS ||
        size->data.uint32 > RANKS_MAX)
        return EXIT_FAILURE;
    uint32_t total = size->data.uint32;
    size_t count = 0;
    free(size);
    for (pmix_rank_t i = 0; i < total; i++) {
        everyone[i] = peer(i);
        if (!is_victim(argv + 2, i))
            survivors[count++] = everyone[i];
    }
    pmix_status_t codes[] = {PMIX_ERR_PROC_ABORTED_BY_SIG, PMIX_ERR_PROC_TERM_WO_SYNC};
    PMIx_Register_event_handler(codes, 2, NULL, 0, hear, NULL, NULL);
    PMIx_Fence(NULL, 0, NULL, 0);
    bool is_late = strcmp(argv[1], "late") == 0;
    if (is_late && PMIx_Finalize(NULL, 0) != PMIX_SUCCESS)
        return EXIT_FAILURE;
    if (dies)
        die(argv[1]);
    if (is_late)
        return EXIT_SUCCESS;
    if (strcmp(argv[1], "inside") == 0)
        exchange("inside", survivors, count);
    for (int lost = 2; lost < argc; lost++)
        sem_wait(&heard);
    if (strcmp(argv[1], "time-out") == 0)
        time_out(survivors);
    show("survivors", PMIx_Fence(survivors, count, NULL, 0));
    make_group("group", survivors, count);
    exchange("job", survivors, count);
    if (!getenv("BRIEF")) {
        show("listed", PMIx_Fence(everyone, total, NULL, 0));
        make_group("whole", &job, 1);
        pmix_proc_t lost = peer((pmix_rank_t)strtoul(argv[2], NULL, 10));
        show("absent", PMIx_Get(&lost, "job", NULL, 0, &(pmix_value_t *){NULL}) == PMIX_SUCCESS);
    }
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
