/* Stands in for libFuzzer in an ordinary build: runs a target once on each file of some folders. */
#include "support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

static size_t replayed;

static int replay(const char *path, const struct stat *status, int type)
{
    if (type != FTW_F)
        return type != FTW_D;
    size_t size = (size_t)status->st_size;
    uint8_t *data = malloc(mdx_max(size, 1));
    FILE *file = fopen(path, "rb");
    REQUIRE(data && file && fread(data, 1, size, file) == size);
    fclose(file);
    fprintf(stderr, "%s\n", path);
    LLVMFuzzerTestOneInput(data, size);
    free(data);
    replayed++;
    return 0;
}

int main(int argc, char **argv)
{
    enum { OPEN_FOLDERS = 4 };
    for (int i = 1; i < argc; i++)
        REQUIRE(ftw(argv[i], replay, OPEN_FOLDERS) == 0);
    REQUIRE(replayed > 0);
    return 0;
}
