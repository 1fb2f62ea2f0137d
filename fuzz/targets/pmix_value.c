/* The values that ranks on the PMIx shim send each other. */
#include "pmix_shim/value.h"
#include "support.h"

static struct mdx_buffer bytes_of(pmix_value_t *value)
{
    struct mdx_buffer bytes = {0};
    REQUIRE(mdx_value_write(&bytes, value) == PMIX_SUCCESS);
    mdx_items_release(PMIX_VALUE, value, 1);
    return bytes;
}

/* What follows a NUL in a string or a name is dropped, so only the second writing must repeat. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    pmix_value_t value;
    if (mdx_value_read(mdx_span(data, size), &value) != PMIX_SUCCESS)
        return 0;
    struct mdx_buffer first = bytes_of(&value);
    REQUIRE(first.size <= size);
    REQUIRE(mdx_value_read(mdx_span(first.data, first.size - 1), &value) != PMIX_SUCCESS);
    REQUIRE(mdx_value_read(mdx_buffer_span(&first), &value) == PMIX_SUCCESS);
    struct mdx_buffer second = bytes_of(&value);
    REQUIRE(mdx_equal(mdx_buffer_span(&first), mdx_buffer_span(&second)));
    mdx_buffer_free(&first);
    mdx_buffer_free(&second);
    return 0;
}
