/* A plain PMIx client: pmix_client exchange|subsets|spawn|names|log|linger|litter [FILE] */
#include <pmix.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pmix_proc_t me;

static void expect_success(pmix_status_t status)
{
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED)
        return;
    fprintf(stderr, "PMIx says %s\n", PMIx_Error_string(status));
    exit(EXIT_FAILURE);
}

static pmix_proc_t process(pmix_rank_t rank)
{
    pmix_proc_t other = me;
    other.rank = rank;
    return other;
}

static pmix_value_t *get(pmix_rank_t rank, const char *key)
{
    pmix_proc_t owner = process(rank);
    pmix_value_t *value;
    expect_success(PMIx_Get(&owner, key, NULL, 0, &value));
    return value;
}

/* Prints "RANK SUM PEERS". */
static void exchange(void)
{
    pmix_info_t collect = {PMIX_COLLECT_DATA, .value = {PMIX_BOOL, .data.flag = true}};
    uint32_t size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32;
    uint32_t sum = 0;
    expect_success(
        PMIx_Put(PMIX_GLOBAL, "k", &(pmix_value_t){PMIX_UINT32, .data.uint32 = me.rank}));
    expect_success(PMIx_Commit());
    expect_success(PMIx_Fence(NULL, 0, &collect, 1));
    for (uint32_t rank = 0; rank < size; rank++)
        sum += get(rank, "k")->data.uint32;
    printf("%u %u %s\n", me.rank, sum, get(PMIX_RANK_WILDCARD, PMIX_LOCAL_PEERS)->data.string);
}

static const char *outcome(pmix_status_t status)
{
    return status == PMIX_SUCCESS             ? "done"
           : status == PMIX_ERR_NOT_SUPPORTED ? "unsupported"
                                              : PMIx_Error_string(status);
}

/* On 2 hosts x 2 ranks: across the hosts, within the first, then all four by name. */
static void subsets(void)
{
    pmix_proc_t across[] = {process(me.rank % 2), process(me.rank % 2 + 2)};
    pmix_proc_t all[] = {process(0), process(1), process(2), process(3)};
    const char *first = outcome(PMIx_Fence(across, 2, NULL, 0));
    const char *second = me.rank < 2 ? outcome(PMIx_Fence(all, 2, NULL, 0)) : "-";
    printf("%u %s %s %s\n", me.rank, first, second, outcome(PMIx_Fence(all, 4, NULL, 0)));
}

static void spawn(void)
{
    char command[] = "true";
    pmix_app_t app = {command, (char *[]){command, NULL}, .maxprocs = 1};
    pmix_nspace_t child;
    puts(outcome(PMIx_Spawn(NULL, 0, &app, 1, child)));
}

/* Rank 0 publishes and unpublishes, and each rank prints what it finds before and after that. */
static void names(void)
{
    char port[] = "port-17";
    pmix_info_t entry = {"service", .value = {PMIX_STRING, .data.string = port}};
    for (int turn = 0; turn < 2; turn++) {
        pmix_pdata_t found = {.key = "service"};
        if (me.rank == 0)
            expect_success(turn == 0 ? PMIx_Publish(&entry, 1)
                                     : PMIx_Unpublish((char *[]){entry.key, NULL}, NULL, 0));
        expect_success(PMIx_Fence(NULL, 0, NULL, 0));
        bool known = PMIx_Lookup(&found, 1, NULL, 0) == PMIX_SUCCESS;
        printf("%s%c", known ? found.value.data.string : "absent", turn == 0 ? ' ' : '\n');
        expect_success(PMIx_Fence(NULL, 0, NULL, 0));
    }
}

static void log_lines(void)
{
    char output[] = "for output";
    char errors[] = "for errors\n";
    pmix_info_t lines[] = {{PMIX_LOG_STDOUT, .value = {PMIX_STRING, .data.string = output}},
                           {PMIX_LOG_STDERR, .value = {PMIX_STRING, .data.string = errors}}};
    expect_success(PMIx_Log(lines, 2, NULL, 0));
}

static void litter(char *path)
{
    pmix_info_t order = {PMIX_REGISTER_CLEANUP, .value.type = PMIX_STRING};
    order.value.data.string = path;
#if PMIX_VERSION_MAJOR < 4
    expect_success(PMIx_Job_control(NULL, 0, &order, 1));
#else
    pmix_info_t *results = NULL;
    size_t count = 0;
    expect_success(PMIx_Job_control(NULL, 0, &order, 1, &results, &count));
#endif
    raise(SIGKILL);
}

int main(int argc, char **argv)
{
    const char *what = argc > 1 ? argv[1] : "";
    expect_success(PMIx_Init(&me, NULL, 0));
    if (strcmp(what, "subsets") == 0)
        subsets();
    else if (strcmp(what, "spawn") == 0)
        spawn();
    else if (strcmp(what, "names") == 0)
        names();
    else if (strcmp(what, "log") == 0)
        log_lines();
    else if (strcmp(what, "litter") == 0)
        litter(argv[2]);
    else
        exchange();
    fflush(stdout);
    expect_success(PMIx_Fence(NULL, 0, NULL, 0));
    if (strcmp(what, "linger") == 0 && me.rank > 0)
        usleep(200 * 1000);
    expect_success(PMIx_Finalize(NULL, 0));
    return EXIT_SUCCESS;
}
