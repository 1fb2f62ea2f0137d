/* pmi2_client SCENARIO...: a program that knows only libpmi2. */
#include "expect.h"

#include <pmi2.h>
#include <unistd.h>

static const char *own_name;
static int rank, size;
static char value[1 << 20];

static const char *get(const char *job_id, int source, const char *key)
{
    int length;
    OK(PMI2_KVS_Get(job_id, source, key, value, sizeof value, &length));
    EXPECT(length == (int)strlen(value));
    return value;
}

/* Holds for Slurm's library too. */
static void exchange(void)
{
    char id[256];
    int number;
    EXPECT(PMI2_Initialized());
    OK(PMI2_Job_GetId(id, sizeof id));
    OK(PMI2_Job_GetRank(&number));
    EXPECT(number == rank);
    OK(PMI2_Info_GetSize(&number));
    EXPECT(number == size);
    OK(PMI2_KVS_Put(numbered("card", rank).text, numbered("from", rank).text));
    OK(PMI2_KVS_Fence());
    for (int peer = 0; peer < size; peer++) {
        struct name key = numbered("card", peer);
        SAME(get(id, peer, key.text), numbered("from", peer).text);
        SAME(get(id, (peer + 1) % size, key.text), numbered("from", peer).text);
        SAME(get(NULL, PMI2_ID_NULL, key.text), numbered("from", peer).text);
    }
    EXPECT(PMI2_KVS_Get(id, PMI2_ID_NULL, "absent", value, 64, &number) == PMI2_ERR_OTHER);
}

/* As does this. */
static void ring(void)
{
    char left[64];
    char right[64];
    int place;
    int count;
    OK(PMIX_Ring(numbered("r", rank).text, &place, &count, left, right, sizeof left));
    EXPECT(place == rank && count == size);
    SAME(left, numbered("r", (rank + size - 1) % size).text);
    SAME(right, numbered("r", (rank + 1) % size).text);
}

static void mapping(void)
{
    int found;
    OK(PMI2_Info_GetJobAttr("PMI_process_mapping", value, 1024, &found));
    if (rank == 0)
        printf("%s\n", found ? value : "no mapping");
}

static void any_value(void)
{
    enum { LENGTH = 100000 };
    char *text = pattern(LENGTH, rank);
    OK(PMI2_KVS_Put(numbered("a; =\n", rank).text, text));
    OK(PMI2_KVS_Put(numbered("empty", rank).text, ""));
    OK(PMI2_Info_PutNodeAttr(numbered("long", rank).text, text));
    int found;
    OK(PMI2_Info_GetNodeAttr(numbered("long", rank).text, value, sizeof value, &found, 0));
    SAME(value, text);
    free(text);
    OK(PMI2_KVS_Fence());
    for (int peer = 0; peer < size; peer++) {
        text = pattern(LENGTH, peer);
        SAME(get(NULL, PMI2_ID_NULL, numbered("a; =\n", peer).text), text);
        SAME(get("", size, numbered("empty", peer).text), "");
        free(text);
    }
}

/* A host's first rank sets the attribute late, and no fence follows. */
static void node_attribute(void)
{
    int local[64];
    int count;
    int found;
    OK(PMI2_Info_GetNodeAttrIntArray("localRanks", local, 64, &count, &found));
    EXPECT(found && count > 0);
    if (rank == local[0]) {
        OK(PMI2_Info_GetNodeAttr("x", value, sizeof value, &found, 0));
        EXPECT(!found);
        sleep(1);
        char host[256];
        OK(gethostname(host, sizeof host));
        OK(PMI2_Info_PutNodeAttr("x", host));
    }
    OK(PMI2_Info_GetNodeAttr("x", value, sizeof value, &found, 1));
    EXPECT(found);
    printf("rank %d: x=%s with %d ranks\n", rank, value, count);
}

static void arrays(void)
{
    int array[3] = {0};
    int count;
    int found;
    OK(PMI2_Info_GetJobAttrIntArray("universeSize", array, 3, &count, &found));
    EXPECT(found && count == 1 && array[0] == size);
    OK(PMI2_Info_GetNodeAttrIntArray("localRanksCount", array, 3, &count, &found));
    EXPECT(found && count == 1 && array[0] == size);
    OK(PMI2_Info_GetJobAttr("absent", value, sizeof value, &found));
    EXPECT(!found);
    OK(PMI2_Info_PutNodeAttr("numbers", "7,-8,9"));
    OK(PMI2_Info_PutNodeAttr("words", "7,eight"));
    EXPECT(PMI2_Info_GetNodeAttrIntArray("numbers", array, 2, &count, &found) ==
           PMI2_ERR_INVALID_LENGTH);
    EXPECT(PMI2_Info_GetNodeAttrIntArray("words", array, 3, &count, &found) ==
           PMI2_ERR_INVALID_VAL);
    OK(PMI2_Info_GetNodeAttrIntArray("numbers", array, 3, &count, &found));
    EXPECT(found && count == 3 && array[0] == 7 && array[1] == -8 && array[2] == 9);
}

static void names(void)
{
    if (rank == 0)
        OK(PMI2_Nameserv_publish("service", NULL, "port-1"));
    OK(PMI2_KVS_Fence());
    EXPECT(PMI2_Nameserv_lookup("service", NULL, value, 6) == PMI2_ERR_INVALID_LENGTH);
    OK(PMI2_Nameserv_lookup("service", NULL, value, 7));
    SAME(value, "port-1");
    OK(PMI2_KVS_Fence());
    if (rank == 0)
        OK(PMI2_Nameserv_unpublish("service", NULL));
    OK(PMI2_KVS_Fence());
    EXPECT(PMI2_Nameserv_lookup("service", NULL, value, 7) == PMI2_ERR_OTHER);
}

static void misuse(void)
{
    char small[6] = "same";
    int number;
    OK(PMI2_KVS_Put("k", "12345"));
    OK(PMI2_Info_PutNodeAttr("k", "12345"));
    OK(PMI2_KVS_Fence());
    EXPECT(PMI2_KVS_Get(NULL, 0, "k", small, 5, &number) == PMI2_ERR_INVALID_LENGTH);
    EXPECT(number == -5);
    EXPECT(PMI2_Info_GetNodeAttr("k", small, 5, &number, 1) == PMI2_ERR_INVALID_LENGTH);
    EXPECT(PMI2_Info_GetJobAttr("PMI_process_mapping", small, 6, &number) ==
           PMI2_ERR_INVALID_LENGTH);
    EXPECT(PMI2_Job_GetId(small, 6) == PMI2_ERR_INVALID_LENGTH);
    EXPECT(PMIX_Ring("12345", &number, &number, small, small, 5) == PMI2_ERR_INVALID_LENGTH);
    SAME(small, "same");
    EXPECT(PMI2_KVS_Get("other", 0, "k", small, 6, &number) == PMI2_ERR_INVALID_ARG);
    EXPECT(PMI2_KVS_Get(NULL, 0, "k", small, 6, NULL) == PMI2_ERR_INVALID_ARG);
    EXPECT(PMI2_KVS_Put(NULL, "v") == PMI2_ERR_INVALID_KEY);
    EXPECT(PMI2_Info_PutNodeAttr("k", NULL) == PMI2_ERR_INVALID_VAL);
    EXPECT(PMI2_Info_GetNodeAttr(NULL, small, 6, &number, 1) == PMI2_ERR_INVALID_KEY);
    EXPECT(PMI2_Info_GetJobAttr("universeSize", small, 6, NULL) == PMI2_ERR_INVALID_ARG);
}

static void extras(void)
{
    EXPECT(PMI2_Job_Connect("other", NULL) == PMI2_ERR_OTHER);
    EXPECT(PMI2_Job_Spawn(0, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL) ==
           PMI2_ERR_OTHER);
}

static void give_up(void)
{
    if (rank == 1)
        PMI2_Abort(1, "out of luck");
    PMI2_KVS_Fence();
}

#ifndef PMI2U_Info /* Slurm's header has both */
struct MPID_Info {
    int handle, mutex, references;
    struct MPID_Info *next;
    char *key, *value;
};
#endif

static int spawned;

/* The children run the scenario "child". */
static void spawn(void)
{
    char id[32] = "";
    const char *arguments[] = {"child", "exchange", "too many"};
    const struct MPID_Info pair = {.key = (char[]){"parent"}, .value = (char[]){"port 7"}};
    if (rank == 0)
        OK(PMI2_Job_Spawn(1, (const char *[]){own_name}, (int[]){2}, (const char **[]){arguments},
                          (int[]){2}, NULL, NULL, 1, (const struct MPID_Info *[]){&pair}, id,
                          sizeof id, NULL));
    EXPECT(!spawned && (rank > 0 || strlen(id) == 16));
}

#ifndef PMI2U_Info
struct keyval {
    const char *key, *value;
};

/* With a short first key, and an info that only a right reading refuses. */
static void spawn_as_mpich(void)
{
    const char *commands[] = {own_name};
    const char **arguments[] = {(const char *[]){"child"}};
    const struct keyval preputs[] = {{"parent", "port 7"}, {"PARENT_ROOT_PORT_NAME", "x"}};
    const struct keyval *good[] = {(struct keyval[]){{"a", "b"}, {"wdir", "/"}}};
    const struct keyval *bad[] = {(struct keyval[]){{"a", "b"}, {"hostfile", "f"}}};
    int one = 1;
    int two = 2;
    if (rank > 0)
        return;
    OK(PMI2_Job_Spawn(1, commands, &one, arguments, &two, &two, good, 2, preputs, NULL, 0, NULL));
    for (int keys = 0; keys <= 1; keys++)
        EXPECT(PMI2_Job_Spawn(1, commands, &one, arguments, &two, &two, bad, keys, preputs + 1,
                              NULL, 0, NULL) == PMI2_ERR_OTHER);
}
#endif

static void child(void)
{
    char port[16];
    int length;
    EXPECT(spawned);
    OK(PMI2_KVS_Get(NULL, PMI2_ID_NULL, "parent", port, sizeof port, &length));
    SAME(port, "port 7");
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"exchange", exchange},
        {"ring", ring},
        {"mapping", mapping},
        {"any-value", any_value},
        {"node-attribute", node_attribute},
        {"arrays", arrays},
        {"names", names},
        {"misuse", misuse},
        {"extras", extras},
        {"abort", give_up},
        {"spawn", spawn},
#ifndef PMI2U_Info
        {"spawn-as-mpich", spawn_as_mpich},
#endif
        {"child", child},
        {NULL, NULL},
    };
    own_name = argv[0];
    int appnum;
    EXPECT(!PMI2_Initialized());
    OK(PMI2_Init(&spawned, &size, &rank, &appnum));
    for (int i = 1; i < argc; i++)
        run_scenario(scenarios, argv[i]);
    OK(PMI2_Finalize());
    if (rank == 0)
        printf("done: %d ranks\n", size);
    return 0;
}
