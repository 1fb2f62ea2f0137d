/* Whole files, for tests that cannot go on without them. */
#ifndef MDX_TESTS_FILE_H
#define MDX_TESTS_FILE_H

#include "base/buffer.h"

#include <stdio.h>
#include <stdlib.h>

static inline struct mdx_buffer read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        abort();
    }
    struct mdx_buffer bytes = {0};
    uint8_t block[4096];
    while (!feof(file) && !ferror(file))
        mdx_write(&bytes, mdx_span(block, fread(block, 1, sizeof block, file)));
    fclose(file);
    return bytes;
}

#endif
