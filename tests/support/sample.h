/* Reads the files of protocol/samples, whose syntax protocol/README.md describes. */
#ifndef MDX_TESTS_SAMPLE_H
#define MDX_TESTS_SAMPLE_H

#include "base/buffer.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLE_PARTS_MAX = 8, SAMPLE_READINGS_MAX = 8 };

struct sample {
    bool accepted;
    struct mdx_span name;
    struct mdx_buffer parts[SAMPLE_PARTS_MAX];
    size_t part_count;
    struct mdx_span readings[SAMPLE_READINGS_MAX];
    size_t reading_count;
};

static inline void require_syntax(bool valid, struct mdx_span line)
{
    if (valid)
        return;
    fprintf(stderr, "a sample is malformed at: %.*s\n", MDX_SPAN_ARGS(line));
    abort();
}

static inline void read_hex_byte(struct mdx_span *line, struct mdx_buffer *out)
{
    struct mdx_span pair;
    require_syntax(
        mdx_read_span(line, 2, &pair) && isxdigit(pair.data[0]) && isxdigit(pair.data[1]), *line);
    char digits[] = {(char)pair.data[0], (char)pair.data[1], '\0'};
    uint8_t byte = (uint8_t)strtoul(digits, NULL, 16);
    uint64_t times = 1;
    require_syntax(!mdx_skip(line, "*") || mdx_read_decimal(line, UINT16_MAX, &times), *line);
    while (times-- > 0)
        mdx_write(out, mdx_span(&byte, 1));
}

static inline void read_sample_line(struct mdx_span line, struct sample *sample)
{
    while (line.size > 0 && !mdx_skip(&line, "#")) {
        struct mdx_buffer *part = &sample->parts[sample->part_count - 1];
        struct mdx_span text;
        if (mdx_skip(&line, "= ")) {
            require_syntax(sample->reading_count < SAMPLE_READINGS_MAX, line);
            sample->readings[sample->reading_count++] = mdx_read_token(&line, '\n');
        } else if (mdx_skip(&line, "|")) {
            require_syntax(sample->part_count++ < SAMPLE_PARTS_MAX, line);
        } else if (mdx_skip(&line, "\"")) {
            require_syntax(mdx_read_until(&line, '"', &text), line);
            mdx_write(part, text);
        } else if (!mdx_skip(&line, " ")) {
            read_hex_byte(&line, part);
        }
    }
}

/* The sample borrows from `file`. */
static inline bool next_sample(struct mdx_span *file, struct sample *sample)
{
    while (mdx_skip(file, "\n") || (mdx_skip(file, "#") && mdx_read_token(file, '\n').data))
        continue;
    if (file->size == 0)
        return false;
    *sample = (struct sample){.accepted = mdx_skip(file, "accept "), .part_count = 1};
    require_syntax(sample->accepted || mdx_skip(file, "reject "), *file);
    sample->name = mdx_read_token(file, '\n');
    while (mdx_skip(file, " "))
        read_sample_line(mdx_read_token(file, '\n'), sample);
    return true;
}

static inline void free_sample(struct sample *sample)
{
    for (size_t i = 0; i < sample->part_count; i++)
        mdx_buffer_free(&sample->parts[i]);
}

#endif
