/* seed FOLDER FILE...: writes each sample of the files into the folder, as libFuzzer reads seeds.
 */
#include "../tests/support/file.h"
#include "../tests/support/sample.h"
#include "support.h"

#include <limits.h>

static void write_seed(const char *folder, size_t number, const struct sample *sample)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%zu-%.*s", folder, number, MDX_SPAN_ARGS(sample->name));
    FILE *file = fopen(path, "wb");
    REQUIRE(file);
    for (const struct mdx_buffer *part = sample->parts; part < sample->parts + sample->part_count;
         part++)
        REQUIRE(part->size == 0 || fwrite(part->data, part->size, 1, file) == 1);
    REQUIRE(fclose(file) == 0);
}

int main(int argc, char **argv)
{
    size_t count = 0;
    for (int i = 2; i < argc; i++) {
        struct mdx_buffer file = read_file(argv[i]);
        struct mdx_span rest = mdx_buffer_span(&file);
        for (struct sample sample; next_sample(&rest, &sample); free_sample(&sample))
            write_seed(argv[1], count++, &sample);
        mdx_buffer_free(&file);
    }
    REQUIRE(count > 0);
    return 0;
}
