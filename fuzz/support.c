#include "support.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

/* fuzz/run closes standard error, where the hub reports each job that fails. */
void broken(const char *file, int line, const char *condition)
{
    printf("%s:%d: not true: %s\nlast error: %s\n", file, line, condition, mdx_error());
    fflush(stdout);
    abort();
}

uint32_t choose(struct mdx_span *choices, uint64_t count)
{
    uint64_t number = 0;
    struct mdx_span byte;
    for (uint64_t range = 1; range < count && mdx_read_span(choices, 1, &byte); range <<= 8)
        number += range * byte.data[0];
    return (uint32_t)(number % count);
}

struct mdx_span choose_bytes(struct mdx_span *choices, size_t most)
{
    size_t size = choose(choices, most + 1);
    struct mdx_span bytes;
    REQUIRE(mdx_read_span(choices, mdx_min(size, choices->size), &bytes));
    return bytes;
}

struct mdx_buffer exact_copy(struct mdx_span bytes)
{
    if (bytes.size == 0)
        return (struct mdx_buffer){0};
    struct mdx_buffer copy = {malloc(bytes.size), bytes.size, bytes.size, false};
    REQUIRE(copy.data);
    memcpy(copy.data, bytes.data, bytes.size);
    return copy;
}

bool is_within(struct mdx_span part, struct mdx_span whole)
{
    uintptr_t offset = (uintptr_t)part.data - (uintptr_t)whole.data;
    return part.size == 0 || (offset <= whole.size && part.size <= whole.size - offset);
}
