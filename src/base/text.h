/* Numbers from text, and text that is safe to show. */
#ifndef MDX_BASE_TEXT_H
#define MDX_BASE_TEXT_H

#include "base/span.h"

/* Returned by value, so that it can stand in an argument list: mdx_escape(key).text. */
struct mdx_phrase {
    char text[600];
};

/* The whole span as a decimal number within [least, most]. */
MDX_MUST_USE bool mdx_parse_int(struct mdx_span text, int least, int most, int *value);
/* The digits at the front of `in`, as a number of at most `most`. */
MDX_MUST_USE bool mdx_read_decimal(struct mdx_span *in, uint64_t most, uint64_t *value);

/* The length of the valid UTF-8 character at the front, or 0. */
size_t mdx_utf8_length(struct mdx_span text);
/* Writes control characters and invalid UTF-8 as \xNN. A cut is marked with "...". */
void mdx_escape_into(char *out, size_t capacity, struct mdx_span text);
struct mdx_phrase mdx_escape(struct mdx_span text);

/* "rank 3" or "ranks 0-2,7", from ascending ranks. A long list ends in "and N more". */
struct mdx_phrase mdx_name_ranks(const int *ranks, size_t count);
/* "signal 9 (SIGKILL)" */
struct mdx_phrase mdx_name_signal(int signal);

#endif
