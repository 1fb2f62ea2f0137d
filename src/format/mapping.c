#include "format/mapping.h"

#include "base/text.h"

#include <limits.h>
#include <stdlib.h>

enum { NESTING_MAX = 8 };

struct expansion {
    int *host_of;
    size_t size, filled;
};

static void emit(struct expansion *to, uint64_t first, uint64_t hosts, uint64_t each)
{
    for (uint64_t i = 0; i < hosts * each && to->filled < to->size; i++)
        to->host_of[to->filled++] = (int)(first + i / each);
}

/* Makes `times` of what was emitted since `from`. */
static void repeat(struct expansion *to, size_t from, uint64_t times)
{
    uint64_t extra = (to->filled - from) * (times - 1);
    for (size_t i = 0; i < extra && to->filled < to->size; i++)
        to->host_of[to->filled++] = to->host_of[from + i];
}

static bool read_item(struct mdx_span *in, struct expansion *to)
{
    uint64_t first;
    uint64_t hosts = 1;
    uint64_t each = 1;
    bool triple = mdx_skip(in, "(");
    if (!mdx_read_decimal(in, INT_MAX - 1, &first)) /* the count of hosts must be an int too */
        return false;
    if (triple && !(mdx_skip(in, ",") && mdx_read_decimal(in, INT_MAX - first, &hosts) &&
                    mdx_skip(in, ",") && mdx_read_decimal(in, INT_MAX, &each) && mdx_skip(in, ")")))
        return false;
    emit(to, first, hosts, each);
    return true;
}

static bool read_items(struct mdx_span *in, struct expansion *to)
{
    size_t group_start[NESTING_MAX];
    size_t depth = 0;
    do {
        while (depth < NESTING_MAX && mdx_skip(in, "["))
            group_start[depth++] = to->filled;
        if (!read_item(in, to))
            return false;
        while (depth > 0 && mdx_skip(in, "]x")) {
            uint64_t times;
            if (!mdx_read_decimal(in, INT_MAX, &times) || times == 0)
                return false;
            repeat(to, group_start[--depth], times);
        }
    } while (mdx_skip(in, ","));
    return depth == 0;
}

bool mdx_mapping_read(struct mdx_span text, int *host_of, size_t size)
{
    struct expansion to = {.size = size};
    to.host_of = host_of;
    if (!mdx_skip(&text, "(vector,") || !read_items(&text, &to) || !mdx_is(text, ")") ||
        to.filled == 0)
        return false;
    repeat(&to, 0, size);
    return true;
}

static size_t run_length(const int *host_of, size_t size, size_t from)
{
    size_t end = from;
    while (end < size && host_of[end] == host_of[from])
        end++;
    return end - from;
}

void mdx_mapping_write(struct mdx_buffer *out, const int *host_of, size_t size)
{
    mdx_printf(out, "(vector");
    for (size_t rank = 0; rank < size;) {
        int first = host_of[rank];
        size_t each = run_length(host_of, size, rank);
        int hosts = 0;
        while (rank < size && host_of[rank] - first == hosts &&
               run_length(host_of, size, rank) == each) {
            hosts++;
            rank += each;
        }
        mdx_printf(out, ",(%d,%d,%zu)", first, hosts, each);
    }
    mdx_printf(out, ")");
}

void mdx_mapping_offer(struct mdx_buffer *out, int size, int (*host_of)(const void *job, int rank),
                       const void *job)
{
    int *hosts = calloc((size_t)size, sizeof *hosts);
    for (int rank = 0; hosts && rank < size; rank++)
        hosts[rank] = host_of(job, rank);
    if (hosts)
        mdx_mapping_write(out, hosts, (size_t)size);
    if (out->size > MDX_MAPPING_MAX)
        mdx_buffer_free(out);
    out->failed |= !hosts;
    free(hosts);
}
