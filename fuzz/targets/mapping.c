/* PMI_process_mapping. */
#include "format/mapping.h"
#include "support.h"

#include <stdlib.h>

enum { RANKS_MAX = 64 };

/* NULL if the text is refused. */
static int *read_hosts(struct mdx_span text, size_t size)
{
    int *host_of = malloc(size * sizeof *host_of);
    REQUIRE(host_of);
    memset(host_of, 0xff, size * sizeof *host_of);
    if (!mdx_mapping_read(text, host_of, size)) {
        free(host_of);
        return NULL;
    }
    for (size_t rank = 0; rank < size; rank++)
        REQUIRE(host_of[rank] >= 0);
    return host_of;
}

static void round_trip(const int *host_of, size_t size)
{
    struct mdx_buffer text = {0};
    mdx_mapping_write(&text, host_of, size);
    REQUIRE(!mdx_contains(mdx_buffer_span(&text), '['));
    /* Only a list that covers each rank once starts again exactly behind the last. */
    int *twice = read_hosts(mdx_buffer_span(&text), 2 * size);
    REQUIRE(twice && memcmp(twice, host_of, size * sizeof *twice) == 0);
    REQUIRE(memcmp(twice + size, host_of, size * sizeof *twice) == 0);
    free(twice);
    mdx_buffer_free(&text);
}

static void decode(struct mdx_span text)
{
    size_t few = text.size % RANKS_MAX + 1;
    int *all = read_hosts(text, RANKS_MAX);
    int *front = read_hosts(text, few);
    REQUIRE(!all == !front);
    if (all) {
        REQUIRE(memcmp(all, front, few * sizeof *all) == 0);
        round_trip(all, RANKS_MAX);
    }
    free(all);
    free(front);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode(mdx_span(data, size));
    int host_of[RANKS_MAX];
    size_t ranks = mdx_min(size, RANKS_MAX);
    for (size_t rank = 0; rank < ranks; rank++)
        host_of[rank] = data[rank] % 8;
    if (ranks > 0)
        round_trip(host_of, ranks);
    return 0;
}
