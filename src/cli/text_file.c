#include "cli/text_file.h"

#include "base/error.h"

#include <stdio.h>

/* A line for each of a million ranks. */
enum { FILE_MAX = 64 << 20, READ_SIZE = 64 * 1024 };

modex_status_t mdx_text_file_load(const char *path, struct mdx_buffer *text)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return mdx_fail_system("open it");
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && !feof(file)) {
        uint8_t *room = mdx_buffer_reserve(text, READ_SIZE);
        size_t got = room ? fread(room, 1, READ_SIZE, file) : 0;
        text->size += got;
        status = ferror(file) ? mdx_fail_system("read it") : mdx_buffer_status(text);
        if (mdx_contains(mdx_span(room, got), '\0'))
            status = mdx_fail(MODEX_INVALID, "it is no text in ASCII or UTF-8");
        if (text->size > FILE_MAX)
            status = mdx_fail(MODEX_TOO_BIG, "it has more than %d MiB", FILE_MAX >> 20);
    }
    fclose(file);
    struct mdx_span start = mdx_buffer_span(text);
    if (mdx_skip(&start, "\xef\xbb\xbf")) /* the byte order mark of Windows's editors */
        mdx_buffer_consume(text, text->size - start.size);
    return status;
}

struct mdx_span mdx_read_text_line(struct mdx_span *text)
{
    struct mdx_span line = mdx_span(text->data, 0);
    while (line.size < text->size && line.data[line.size] != '\r' && line.data[line.size] != '\n')
        line.size++;
    mdx_advance(text, line.size);
    mdx_skip(text, "\r");
    mdx_skip(text, "\n");
    return line;
}
