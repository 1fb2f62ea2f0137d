/* pmi1_client SCENARIO...: a program that knows only libpmi. */
#include "expect.h"

#include <pmi.h>

static const char *own_name;
static int rank, size;
static char space[256];
static char value[2 << 20];

static const char *get(const char *key)
{
    OK(PMI_KVS_Get(space, key, value, sizeof value));
    return value;
}

static void commit(void)
{
    OK(PMI_KVS_Commit(space));
    OK(PMI_Barrier());
}

static void exchange(void)
{
    OK(PMI_KVS_Put(space, numbered("card", rank).text, numbered("from", rank).text));
    commit();
    for (int peer = 0; peer < size; peer++)
        SAME(get(numbered("card", peer).text), numbered("from", peer).text);
    EXPECT(PMI_KVS_Get(space, "absent", value, sizeof value) == PMI_FAIL);
}

static void describe(void)
{
    int universe;
    int appnum;
    int count;
    int clique[64];
    OK(PMI_Get_universe_size(&universe));
    OK(PMI_Get_appnum(&appnum));
    EXPECT(universe == size && appnum == 0);
    OK(PMI_Get_id(value, sizeof value));
    SAME(value, space);
    OK(PMI_Get_kvs_domain_id(value, sizeof value));
    SAME(value, space);
    OK(PMI_Get_clique_size(&count));
    EXPECT(PMI_Get_clique_ranks(clique, count - 1) == PMI_ERR_INVALID_LENGTH);
    OK(PMI_Get_clique_ranks(clique, 64));
    printf("rank %d: %s clique", rank, get("PMI_process_mapping"));
    for (int i = 0; i < count; i++)
        printf(" %d", clique[i]);
    printf("\n");
}

static void any_value(void)
{
    static const size_t lengths[] = {0, 1, 1023, 1024, 65535, 65536, 200000};
    int limit;
    OK(PMI_KVS_Get_value_length_max(&limit));
    EXPECT(limit >= 65536 && limit % 2 == 0);
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        char *key = pattern(255, rank);
        char *text = pattern(lengths[i], rank);
        OK(PMI_KVS_Put(space, key, text));
        free(key), free(text);
        commit();
        for (int peer = 0; peer < size; peer++) {
            key = pattern(255, peer);
            text = pattern(lengths[i], peer);
            SAME(get(key), text);
            free(key), free(text);
        }
    }
}

/* The writer changes, and most rounds pass with no get. */
static void rewrite(void)
{
    for (int round = 0; round < 30; round++) {
        if (rank == size - 1 - round % size) {
            OK(PMI_KVS_Put(space, "key", "replaced before the barrier"));
            OK(PMI_KVS_Put(space, "key", numbered("round", round).text));
        }
        commit();
        if (round % 3 == 2)
            SAME(get("key"), numbered("round", round).text);
    }
}

static void walk(void)
{
    enum { EACH = 100 };
    for (int i = rank * EACH; i < (rank + 1) * EACH; i++)
        OK(PMI_KVS_Put(space, numbered("", i).text, numbered("v", i).text));
    commit();
    char key[256];
    long count = 0;
    long sum = 0;
    EXPECT(PMI_KVS_Iter_first(space, key, sizeof key, value, 1) == PMI_ERR_INVALID_LENGTH);
    OK(PMI_KVS_Iter_first(space, key, sizeof key, value, sizeof value));
    for (; *key; count++) {
        SAME(value + 1, key);
        sum += strtol(key, NULL, 10);
        OK(PMI_KVS_Iter_next(space, key, sizeof key, value, sizeof value));
    }
    EXPECT(count == (long)size * EACH && sum == count * (count - 1) / 2);
}

static void names(void)
{
    if (rank == 0)
        OK(PMI_Publish_name("service", "port-1"));
    commit();
    OK(PMI_Lookup_name("service", value));
    SAME(value, "port-1");
    EXPECT(PMI_Publish_name("service", "port-2") == PMI_FAIL);
    commit();
    if (rank == 0)
        OK(PMI_Unpublish_name("service"));
    commit();
    EXPECT(PMI_Lookup_name("service", value) == PMI_FAIL);
}

static void misuse(void)
{
    char *too_long = pattern(256, 0);
    EXPECT(PMI_KVS_Put(space, too_long, "v") == PMI_ERR_INVALID_KEY_LENGTH);
    EXPECT(PMI_Publish_name("service", too_long) == PMI_ERR_INVALID_VAL_LENGTH);
    free(too_long);
    too_long = pattern((64 << 20) + 1, 0);
    EXPECT(PMI_KVS_Put(space, "k", too_long) == PMI_ERR_INVALID_VAL_LENGTH);
    free(too_long);
    EXPECT(PMI_KVS_Put(space, "", "v") == PMI_ERR_INVALID_KEY);
    EXPECT(PMI_KVS_Put(space, NULL, "v") == PMI_ERR_INVALID_KEY);
    EXPECT(PMI_KVS_Put(space, "k", NULL) == PMI_ERR_INVALID_VAL);
    EXPECT(PMI_KVS_Put("other", "k", "v") == PMI_ERR_INVALID_KVS);
    EXPECT(PMI_KVS_Commit(NULL) == PMI_ERR_INVALID_KVS);
    EXPECT(PMI_Get_rank(NULL) == PMI_ERR_INVALID_ARG);
    EXPECT(PMI_Lookup_name(NULL, value) == PMI_ERR_INVALID_ARG);

    OK(PMI_KVS_Put(space, "k", "12345"));
    commit();
    char small[6] = "same";
    EXPECT(PMI_KVS_Get(space, "k", small, 5) == PMI_ERR_INVALID_LENGTH);
    EXPECT(PMI_KVS_Get(space, "k", small, -1) == PMI_ERR_INVALID_LENGTH);
    EXPECT(PMI_KVS_Get(space, "PMI_process_mapping", small, 6) == PMI_ERR_INVALID_LENGTH);
    EXPECT(PMI_KVS_Get_my_name(small, 6) == PMI_ERR_INVALID_LENGTH);
    EXPECT(PMI_KVS_Get(space, NULL, small, 6) == PMI_ERR_INVALID_KEY);
    EXPECT(PMI_KVS_Get(space, "k", NULL, 6) == PMI_ERR_INVALID_VAL);
    SAME(small, "same");
    OK(PMI_KVS_Get(space, "k", small, 6));
    SAME(small, "12345");
}

static void extras(void)
{
    PMI_keyval_t *keyvals;
    int parsed = 1;
    int count = 1;
    int length = sizeof value;
    OK(PMI_Parse_option(1, (char *[]){value}, &parsed, &keyvals, &count));
    EXPECT(parsed == 0 && count == 0);
    OK(PMI_Free_keyvals(keyvals, count));
    OK(PMI_Get_options(value, &length));
    SAME(value, "");
    EXPECT(PMI_KVS_Create(value, sizeof value) == PMI_FAIL);
    EXPECT(PMI_Spawn_multiple(0, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL) == PMI_FAIL);
}

static int spawned;

static void again(void)
{
    int flag;
    OK(PMI_Init(&flag));
    OK(PMI_Finalize());
    exchange();
    OK(PMI_Finalize());
    OK(PMI_Initialized(&flag));
    EXPECT(flag == PMI_FALSE);
    EXPECT(PMI_Barrier() == PMI_ERR_INIT && PMI_Get_rank(&flag) == PMI_ERR_INIT);
    EXPECT(PMI_KVS_Put(space, "k", "v") == PMI_ERR_INIT && PMI_Finalize() == PMI_ERR_INIT);
    OK(PMI_Init(&flag));
    OK(PMI_KVS_Get_my_name(space, sizeof space));
    EXPECT(PMI_KVS_Get(space, "card0", value, sizeof value) == PMI_FAIL);
    exchange();
}

/* The children run the scenario "child". */
static void spawn(void)
{
    char port[] = "port 7";
    char folder[] = "/usr";
    char parent[] = "parent";
    char wdir[] = "wdir";
    int errors[] = {-1, -1};
    const char *arguments[] = {"child", "exchange", NULL};
    if (rank == 0)
        OK(PMI_Spawn_multiple(1, (const char *[]){own_name}, (const char **[]){arguments},
                              (int[]){2}, (int[]){1},
                              (const PMI_keyval_t *[]){&(PMI_keyval_t){wdir, folder}}, 1,
                              &(PMI_keyval_t){parent, port}, errors));
    EXPECT(!spawned && (rank > 0 || (errors[0] == 0 && errors[1] == 0)));
}

static void child(void)
{
    EXPECT(spawned && getcwd(value, sizeof value));
    SAME(value, "/usr");
    OK(PMI_KVS_Get(space, "parent", value, sizeof value));
    SAME(value, "port 7");
}

static void give_up(void)
{
    if (rank == 1)
        PMI_Abort(7, "out of luck");
    PMI_Barrier();
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"exchange", exchange}, {"describe", describe}, {"any-value", any_value},
        {"rewrite", rewrite},   {"walk", walk},         {"names", names},
        {"misuse", misuse},     {"extras", extras},     {"again", again},
        {"abort", give_up},     {"spawn", spawn},       {"child", child},
        {NULL, NULL},
    };
    own_name = argv[0];
    OK(PMI_Init(&spawned));
    OK(PMI_Get_rank(&rank));
    OK(PMI_Get_size(&size));
    OK(PMI_KVS_Get_my_name(space, sizeof space));
    for (int i = 1; i < argc; i++)
        run_scenario(scenarios, argv[i]);
    OK(PMI_Finalize());
    if (rank == 0)
        printf("done: %d ranks\n", size);
    return 0;
}
