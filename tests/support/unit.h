/* cmocka, with assertions for spans and statuses, and random numbers that repeat from run to run.
 */
#ifndef MDX_TESTS_UNIT_H
#define MDX_TESTS_UNIT_H

#include "base/buffer.h"
#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_span_equal(a, b) assert_true(mdx_equal(a, b))
#define assert_span_is(span, text) assert_span_equal(span, mdx_text(text))
#define assert_ok(status) assert_true(has_outcome(status, MODEX_OK, ""))
/* The status, and some words of its sentence. */
#define assert_fails(status, expected, words) assert_true(has_outcome(status, expected, words))

static inline bool has_outcome(modex_status_t status, modex_status_t expected, const char *words)
{
    if (status == expected && strstr(mdx_error(), words))
        return true;
    print_error("expected status %d \"%s\", got %d \"%s\"\n", expected, words, status, mdx_error());
    return false;
}

static inline size_t random_below(size_t limit)
{
    static unsigned short seed[3] = {1, 2, 3};
    return (size_t)nrand48(seed) % limit;
}

static inline struct mdx_buffer random_bytes(size_t size)
{
    struct mdx_buffer bytes = {0};
    mdx_write_zeros(&bytes, size);
    for (size_t i = 0; i < bytes.size; i++)
        bytes.data[i] = (uint8_t)random_below(256);
    return bytes;
}

#endif
