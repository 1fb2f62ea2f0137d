/* From an allocation and a user's hosts to each rank's host. The input's lines are Slurm's list of
 * hosts, its list of slots, the value of --host, and then a host file. */
#include "cli/host_map.h"
#include "support.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RANKS_MAX = 100, PROGRAMS = 2 };

/* No name server is asked. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__typeof__(getnameinfo) __wrap_getnameinfo;
int __wrap_getnameinfo(const struct sockaddr *address, socklen_t size, char *host, socklen_t room,
                       char *service, socklen_t service_room, int flags)
{
    (void)address, (void)size, (void)flags;
    snprintf(host, room, "n1.example");
    snprintf(service, service_room, "0");
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static char *take_line(struct mdx_span *input)
{
    struct mdx_span line = mdx_read_token(input, '\n');
    char *text = strndup(line.size > 0 ? (const char *)line.data : "", line.size);
    REQUIRE(text);
    return text;
}

static void take_variable(const char *name, struct mdx_span *input)
{
    char *value = take_line(input);
    REQUIRE(setenv(name, value, true) == 0);
    free(value);
}

static bool is_listed(struct mdx_span list, int host)
{
    const struct mdx_host_entry *entries = (const void *)list.data;
    for (size_t i = 0; i < list.size / sizeof *entries; i++)
        if (entries[i].host == host)
            return true;
    return list.size == 0;
}

static void check_map(const struct mdx_host_map *map, const struct mdx_allocation *allocation,
                      struct mdx_span list, struct mdx_map_rules rules)
{
    for (int rank = 0; rank < map->size; rank++) {
        int host = map->host_of[rank];
        int ranks = 0;
        REQUIRE(host >= 0 && host < allocation->count && is_listed(list, host));
        REQUIRE(!rules.skips_this_host || host != allocation->here);
        for (int other = 0; other < map->size; other++)
            ranks += map->host_of[other] == host;
        REQUIRE(ranks == map->used[host]);
    }
}

static void place(const struct mdx_allocation *allocation, struct mdx_span list,
                  struct mdx_span choices)
{
    struct mdx_host_map map = {0};
    struct mdx_map_rules rules = {(enum mdx_map_rule)choose(&choices, MDX_ONE_FOR_EACH_LINE + 1),
                                  .cores = 2};
    rules.per_host = (int)choose(&choices, 3);
    rules.skips_this_host = choose(&choices, 2);
    rules.turn = (int)choose(&choices, 3);
    rules.numbering = (enum mdx_numbering)choose(&choices, MDX_ROUND_THE_HOSTS + 1);
    rules.ignores_slots = choose(&choices, 2);
    rules.keeps_allocations_order = choose(&choices, 2);
    for (int program = 0; program < PROGRAMS; program++) {
        int before = map.size;
        int ranks = 1 + (int)choose(&choices, RANKS_MAX);
        if (mdx_host_map_add(&map, allocation, list, rules, ranks, before) != MODEX_OK)
            break;
        REQUIRE(map.size == before + ranks);
        check_map(&map, allocation, list, rules);
    }
    mdx_host_map_free(&map);
}

static void read_file(struct mdx_span text, const struct mdx_allocation *allocation,
                      struct mdx_buffer *list)
{
    char path[sizeof "/proc/self/fd/2147483647"];
    int file = memfd_create("hosts", MFD_CLOEXEC);
    REQUIRE(file >= 0 && (text.size == 0 || write(file, text.data, text.size) > 0));
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    size_t before = list->size;
    REQUIRE((mdx_host_file_read(path, allocation, list) == MODEX_OK) == (list->size > before));
    close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_span input = mdx_span(data, size);
    struct mdx_allocation allocation = {0};
    struct mdx_buffer list = {0};
    REQUIRE(setenv("SLURM_JOB_ID", "1", true) == 0);
    take_variable("SLURM_JOB_NODELIST", &input);
    take_variable("SLURM_TASKS_PER_NODE", &input);
    char *hosts = take_line(&input);
    if (mdx_allocation_read(&allocation) == MODEX_OK) {
        REQUIRE(allocation.here >= 0 && allocation.here < allocation.count);
        if (mdx_host_list_read(hosts, &allocation, &list) != MODEX_OK)
            mdx_buffer_free(&list);
        read_file(input, &allocation, &list);
        place(&allocation, mdx_buffer_span(&list), mdx_span(data, size));
    }
    free(hosts);
    mdx_buffer_free(&list);
    mdx_allocation_free(&allocation);
    return 0;
}
