/* Writes what a PMIx server has told each client into a file named by its rank, a line for each key
 * that it finds: "SUBJECT KEY VALUE". It tries those in the file "keys". */
#include "launcher/libpmix_compat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pmix_proc_t me;

static void print_value(const pmix_value_t *value)
{
    printf("type%d:", value->type);
    switch (value->type) {
    case PMIX_STRING:
        for (const char *at = value->data.string; at && *at && at < value->data.string + 999; at++)
            putchar(*at == '\n' ? ' ' : *at);
        break;
    case PMIX_BOOL:
        printf("%d", value->data.flag);
        break;
    case PMIX_UINT16:
        printf("%u", value->data.uint16);
        break;
    case PMIX_UINT32:
    case PMIX_PROC_RANK:
        printf("%u", value->data.uint32);
        break;
    case PMIX_DATA_ARRAY:
        printf("%zu items", value->data.darray->size);
        break;
    default:
        break;
    }
}

/* `level` is PMIX_APP_INFO or the like, and `which` then names the application or host. */
static void dump(const char *subject, pmix_rank_t rank, const char *level, pmix_info_t which)
{
    pmix_proc_t process = me;
    pmix_info_t how[] = {{PMIX_OPTIONAL, .value = {PMIX_BOOL, .data.flag = true}},
                         {.value = {PMIX_BOOL, .data.flag = true}},
                         which};
    process.rank = rank;
    snprintf(how[1].key, sizeof how[1].key, "%s", level ? level : "");
    rewind(stdin);
    for (pmix_key_t key; scanf("%511s", key) == 1;) {
        pmix_value_t *value = NULL;
        if (PMIx_Get(&process, key, how, level ? 3 : 1, &value) != PMIX_SUCCESS || !value)
            continue;
        printf("%s %s ", subject, key);
        print_value(value);
        putchar('\n');
    }
}

/* The job has 4 ranks of 2 applications, on n1 and n2. */
int main(void)
{
    char subject[32];
    if (!freopen("keys", "r", stdin) || PMIx_Init(&me, NULL, 0) != PMIX_SUCCESS)
        return EXIT_FAILURE;
    snprintf(subject, sizeof subject, "%u", me.rank);
    if (!freopen(subject, "w", stdout))
        return EXIT_FAILURE;
    dump("job", PMIX_RANK_WILDCARD, NULL, (pmix_info_t){0});
    for (uint32_t rank = 0; rank < 4; rank++) {
        snprintf(subject, sizeof subject, "rank%u", rank);
        dump(subject, rank, NULL, (pmix_info_t){0});
    }
    for (uint32_t i = 0; i < 2; i++) {
        snprintf(subject, sizeof subject, "app%u", i);
        dump(subject, PMIX_RANK_WILDCARD, PMIX_APP_INFO,
             (pmix_info_t){PMIX_APPNUM, .value = {PMIX_UINT32, .data.uint32 = i}});
        snprintf(subject, sizeof subject, "n%u", i + 1);
        dump(subject, PMIX_RANK_WILDCARD, PMIX_NODE_INFO,
             (pmix_info_t){PMIX_HOSTNAME, .value = {PMIX_STRING, .data.string = subject}});
    }
    fflush(stdout);
    _exit(PMIx_Fence(NULL, 0, NULL, 0) != PMIX_SUCCESS || PMIx_Finalize(NULL, 0) != PMIX_SUCCESS);
}
