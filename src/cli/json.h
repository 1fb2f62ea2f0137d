/* Writes one indented JSON document to a stream. Start with {.out = stream}; write errors stay in
 * the stream. `name` is the member's name inside an object, and NULL anywhere else. */
#ifndef MDX_CLI_JSON_H
#define MDX_CLI_JSON_H

#include "base/span.h"

#include <stdio.h>

struct mdx_json {
    FILE *out;
    int depth;
    bool has_items; /* of the innermost object or array */
};

void mdx_json_begin_object(struct mdx_json *json, const char *name);
void mdx_json_end_object(struct mdx_json *json);
void mdx_json_begin_array(struct mdx_json *json, const char *name);
void mdx_json_end_array(struct mdx_json *json);

/* JSON cannot hold a byte that is not UTF-8, so each becomes U+FFFD. */
void mdx_json_string(struct mdx_json *json, const char *name, struct mdx_span value);
/* NULL gives null. */
void mdx_json_text(struct mdx_json *json, const char *name, const char *value);
void mdx_json_integer(struct mdx_json *json, const char *name, int64_t value);
/* 15 significant digits. JSON has no infinity and no NaN, so they give null. */
void mdx_json_real(struct mdx_json *json, const char *name, double value);
void mdx_json_bool(struct mdx_json *json, const char *name, bool value);
void mdx_json_null(struct mdx_json *json, const char *name);

#endif
