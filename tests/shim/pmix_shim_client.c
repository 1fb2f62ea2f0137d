/* A PMIx client for what is particular to the shim. The argument is the scenario. */
#include "expect.h"
#include "launcher/libpmix_compat.h"

#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static pmix_proc_t me;
static uint32_t size;
static char *argument;

static pmix_proc_t peer(pmix_rank_t rank)
{
    pmix_proc_t process = me;
    process.rank = rank;
    return process;
}

static void put(pmix_scope_t scope, const char *key, uint32_t number)
{
    OK(PMIx_Put(scope, key, &(pmix_value_t){PMIX_UINT32, .data.uint32 = number}));
}

/* -1 if it is absent. */
static long get(pmix_rank_t rank, const char *key)
{
    pmix_proc_t owner = peer(rank);
    pmix_value_t *value = NULL;
    pmix_status_t status = PMIx_Get(&owner, key, NULL, 0, &value);
    EXPECT(status == PMIX_SUCCESS || status == PMIX_ERR_NOT_FOUND);
    long number = value ? (long)value->data.uint32 : -1;
    free(value);
    return number;
}

static void fence(void)
{
    OK(PMIx_Commit());
    OK(PMIx_Fence(NULL, 0, NULL, 0));
}

/* A key may have one value for its host and one for the others, and the last commit wins. */
static void scopes(void)
{
    put(PMIX_LOCAL, "both", 1);
    put(PMIX_REMOTE, "both", 2);
    put(PMIX_LOCAL, "near", 3);
    put(PMIX_INTERNAL, "own", 4);
    put(PMIX_GLOBAL, "again", 5);
    fence();
    fence();
    put(PMIX_GLOBAL, "again", 6);
    fence();
    EXPECT(get(me.rank, "own") == 4);
    for (pmix_rank_t rank = 0; rank < size; rank++) {
        bool is_near = get(rank, PMIX_NODEID) == get(me.rank, PMIX_NODEID);
        EXPECT(get(rank, "again") == 6);
        EXPECT(get(rank, "near") == (is_near ? 3 : -1));
        EXPECT(rank == me.rank || get(rank, "both") == (is_near ? 1 : 2));
        EXPECT(rank == me.rank || get(rank, "own") == -1);
    }
}

static void post(pmix_status_t status, void *semaphore)
{
    OK(status);
    sem_post(semaphore);
}

/* Rank 0 gets, publishes and looks up inside a fence that the last rank enters only after that. */
static void overlap(void)
{
    sem_t over;
    pmix_info_t name = {"go", .value = {PMIX_BOOL, .data.flag = true}};
    pmix_info_t wait = {PMIX_WAIT, .value = {PMIX_BOOL, .data.flag = true}};
    pmix_pdata_t found = {.key = "go"};
    sem_init(&over, 0, 0);
    put(PMIX_GLOBAL, "card", me.rank);
    fence();
    if (me.rank == size - 1)
        OK(PMIx_Lookup(&found, 1, &wait, 1));
    OK(PMIx_Fence_nb(NULL, 0, NULL, 0, post, &over));
    if (me.rank == 0) {
        EXPECT(get(size - 1, "card") == size - 1);
        EXPECT(sem_trywait(&over) != 0);
        OK(PMIx_Publish(&name, 1));
    }
    sem_wait(&over);
}

static void *meet_neighbour(void *rank)
{
    pmix_proc_t pair[] = {me, peer(*(pmix_rank_t *)rank)};
    for (int i = 0; i < 5; i++)
        OK(PMIx_Fence(pair, 2, NULL, 0));
    return NULL;
}

/* In turn, this would be a deadlock around the ring. */
static void threads(void)
{
    pthread_t thread;
    pmix_rank_t left = (me.rank + size - 1) % size;
    pmix_rank_t right = (me.rank + 1) % size;
    EXPECT(pthread_create(&thread, NULL, meet_neighbour, &left) == 0);
    meet_neighbour(&right);
    pthread_join(thread, NULL);
}

/* As a second MPI session does. */
static void again(void)
{
    put(PMIX_GLOBAL, "old", 1);
    fence();
    OK(PMIx_Finalize(NULL, 0));
    EXPECT(!PMIx_Initialized());
    OK(PMIx_Init(&me, NULL, 0));
    put(PMIX_GLOBAL, "new", 2);
    fence();
    EXPECT(get(0, "old") == -1 && get(size - 1, "new") == 2);
}

static void packing(void)
{
    pmix_data_buffer_t buffer = {0};
    char text[] = "text";
    char *texts[] = {text, NULL};
    int numbers[] = {1, -2, 3};
    pmix_proc_t process;
    OK(PMIx_Data_pack(NULL, &buffer, &me, 1, PMIX_PROC));
    OK(PMIx_Data_pack(NULL, &buffer, (void *)texts, 2, PMIX_STRING));
    OK(PMIx_Data_pack(NULL, &buffer, numbers, 3, PMIX_INT));
    memset(numbers, 0, sizeof numbers);
    EXPECT(PMIx_Data_unpack(NULL, &buffer, numbers, &(int32_t){3}, PMIX_INT) != PMIX_SUCCESS);
    OK(PMIx_Data_unpack(NULL, &buffer, &process, &(int32_t){1}, PMIX_PROC));
    OK(PMIx_Data_unpack(NULL, &buffer, (void *)texts, &(int32_t){2}, PMIX_STRING));
    EXPECT(PMIx_Data_unpack(NULL, &buffer, numbers, &(int32_t){2}, PMIX_INT) != PMIX_SUCCESS);
    OK(PMIx_Data_unpack(NULL, &buffer, numbers, &(int32_t){3}, PMIX_INT));
    EXPECT(PMIx_Data_unpack(NULL, &buffer, numbers, &(int32_t){3}, PMIX_INT) != PMIX_SUCCESS);
    EXPECT(process.rank == me.rank && strcmp(process.nspace, me.nspace) == 0);
    EXPECT(strcmp(texts[0], "text") == 0 && !texts[1] && numbers[1] == -2 && numbers[2] == 3);
    free(texts[0]);
    free(buffer.base_ptr);
}

static void refusals(void)
{
    if (me.rank > 0)
        return;
    EXPECT(PMIx_Get_nb(&me, "key", NULL, 0, NULL, NULL) == PMIX_ERR_NOT_SUPPORTED);
    EXPECT(PMIx_Put(PMIX_GLOBAL, "key", &(pmix_value_t){PMIX_POINTER, .data.ptr = &me}) ==
           PMIX_ERR_NOT_SUPPORTED);
    EXPECT(PMIx_Fence((pmix_proc_t[]){me, {"other", 0}}, 2, NULL, 0) == PMIX_ERR_NOT_SUPPORTED);
    EXPECT(PMIx_Fence((pmix_proc_t[]){me, peer(size)}, 2, NULL, 0) == PMIX_ERR_NOT_FOUND);
    EXPECT(PMIx_Fence((pmix_proc_t[]){peer(1)}, 1, NULL, 0) == PMIX_ERR_BAD_PARAM);
    EXPECT(get(size, PMIX_NODEID) == -1);
}

/* As Open MPI picks a network card. A machine may have none, but libpmix must have been at work. */
static void distances(void)
{
#if PMIX_NUMERIC_VERSION >= 0x40200
    pmix_topology_t topology = {0};
    pmix_cpuset_t cpus = {0};
    pmix_device_distance_t *found = NULL;
    size_t count = 0;
    EXPECT(getenv("HWLOC_THISSYSTEM_ALLOWED_RESOURCES"));
    OK(PMIx_Get_cpuset(&cpus, PMIX_CPUBIND_THREAD));
    OK(PMIx_Load_topology(&topology));
    EXPECT(cpus.bitmap && topology.topology);
    EXPECT(PMIx_Compute_distances(&topology, &cpus, NULL, 0, &found, &count) != PMIX_ERR_INIT);
#endif
}

static void child(void)
{
    int status;
    pid_t process = fork();
    if (process == 0)
        exit(EXIT_SUCCESS);
    EXPECT(waitpid(process, &status, 0) == process && status == 0);
}

/* Each rank has a file removed, and then the last one ends as the argument says. The others wait
 * in no call of PMIx, as inside an MPI. */
static void lose_rank(void)
{
    char path[PATH_MAX];
    pmix_info_t order = {PMIX_REGISTER_CLEANUP, .value = {PMIX_STRING, .data.string = path}};
    EXPECT(getcwd(path, sizeof path - sizeof "/4294967295"));
    snprintf(strchr(path, '\0'), sizeof "/4294967295", "/%u", me.rank);
    FILE *file = fopen(path, "w");
    EXPECT(file && fclose(file) == 0);
    OK(PMIx_Job_control_nb(NULL, 0, &order, 1, NULL, NULL));
    fence();
    if (strcmp(argument, "finalize") == 0)
        return;
    while (me.rank < size - 1)
        pause();
    if (strcmp(argument, "abort") == 0)
        PMIx_Abort(7, "no more", NULL, 0);
    if (strcmp(argument, "kill") == 0)
        raise(SIGKILL);
    exit(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {{"scopes", scopes},
                                                {"overlap", overlap},
                                                {"threads", threads},
                                                {"again", again},
                                                {"packing", packing},
                                                {"refusals", refusals},
                                                {"distances", distances},
                                                {"child", child},
                                                {"lose-rank", lose_rank},
                                                {"fence", fence},
                                                {0}};
    argument = argv[argc - 1];
    pmix_status_t status = PMIx_Init(&me, NULL, 0);
    if (status != PMIX_SUCCESS) {
        puts(status == PMIX_ERR_UNREACH ? "alone" : "refused");
        return EXIT_SUCCESS;
    }
    size = (uint32_t)get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE);
    run_scenario(scenarios, argc > 1 ? argv[1] : "fence");
    fence();
    OK(PMIx_Finalize(NULL, 0));
    if (me.rank == 0)
        printf("done: %u ranks\n", size);
    return EXIT_SUCCESS;
}
