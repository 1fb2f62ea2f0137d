#include "format/apinfo.h"

#include "base/error.h"

/* The file is a C struct as it lies in memory. Versions 1 and 5 both begin like this. */
struct array {
    size_t item_size, offset;
    int count;
};

struct header {
    int version;
    size_t total_size;
    struct array profiles, commands, ranks, hosts;
};

_Static_assert(sizeof(struct header) <= MDX_APINFO_FRONT, "the front holds the header");

static bool fits(struct array array, uint64_t file_size)
{
    return array.count > 0 && array.item_size > 0 && array.offset >= sizeof(struct header) &&
           array.offset <= file_size &&
           (uint64_t)array.count <= (file_size - array.offset) / array.item_size;
}

/* Any version is taken whose counts agree with the size of the file. */
modex_status_t mdx_apinfo_read(struct mdx_span front, uint64_t file_size, struct mdx_apinfo *info)
{
    struct header header;
    struct mdx_span bytes;
    if (!mdx_read_span(&front, sizeof header, &bytes))
        return mdx_fail(MODEX_CORRUPT, "it is too short for an apinfo file");
    memcpy(&header, bytes.data, sizeof header);
    if (header.version < 1 || !fits(header.ranks, file_size) || !fits(header.hosts, file_size))
        return mdx_fail(MODEX_CORRUPT, "it is no apinfo file that modex knows (version %d)",
                        header.version);
    *info = (struct mdx_apinfo){header.ranks.count, header.hosts.count};
    return MODEX_OK;
}
