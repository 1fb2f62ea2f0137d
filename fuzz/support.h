/* What the targets share. Each gives its input to a parser as it is, and then reads the same input
 * as a list of choices from which it builds something to encode and decode again. */
#ifndef MDX_FUZZ_SUPPORT_H
#define MDX_FUZZ_SUPPORT_H

#include "base/buffer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, it stays in an optimised build. */
#define REQUIRE(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))
_Noreturn void broken(const char *file, int line, const char *condition);

/* A number below `count`. Spent choices give 0. */
uint32_t choose(struct mdx_span *choices, uint64_t count);
struct mdx_span choose_bytes(struct mdx_span *choices, size_t most);

/* A copy with no spare capacity, so that ASan sees a read of even one byte past its end. */
struct mdx_buffer exact_copy(struct mdx_span bytes);
bool is_within(struct mdx_span part, struct mdx_span whole);

/* A buffer whose allocation has failed. */
#define EXHAUSTED ((struct mdx_buffer){.failed = true})

#endif
