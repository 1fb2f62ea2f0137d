#include "core/puts.h"

#include "base/error.h"
#include "format/record.h"

#include <inttypes.h>

modex_status_t mdx_check_entry(const struct mdx_entry *entry)
{
    if (entry->key.size > MODEX_KEY_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a key has at most %d bytes", MODEX_KEY_MAX);
    if (entry->key.size == 0 || mdx_contains(entry->key, '\0'))
        return mdx_fail(MODEX_INVALID, "a key cannot be empty or hold NUL");
    if (entry->value.size > MODEX_CARD_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a value has at most %d bytes, not %zu", MODEX_CARD_MAX,
                        entry->value.size);
    return MODEX_OK;
}

modex_status_t mdx_check_round_size(uint64_t size, uint64_t size_max)
{
    if (size <= size_max)
        return MODEX_OK;
    return mdx_fail(MODEX_TOO_BIG,
                    "the round has at least %" PRIu64 " bytes and the limit is %" PRIu64
                    "; raise MODEX_ROUND_MAX",
                    size, size_max);
}

static size_t record_size(const struct mdx_entry *entry)
{
    return entry ? MDX_RECORD_HEADER + mdx_pad(entry->value.size) + mdx_pad(entry->key.size + 1)
                 : 0;
}

modex_status_t mdx_puts_add(struct mdx_puts *puts, const struct mdx_entry *entry,
                            uint64_t round_max)
{
    uint64_t bytes =
        puts->bytes + record_size(entry) - record_size(mdx_dict_find(&puts->cards, entry->key));
    modex_status_t status = mdx_check_round_size(bytes, round_max);
    if (status == MODEX_OK)
        status = mdx_dict_set(&puts->cards, *entry);
    if (status == MODEX_OK)
        puts->bytes = bytes;
    return status;
}

void mdx_puts_clear(struct mdx_puts *puts)
{
    mdx_dict_clear(&puts->cards);
    puts->bytes = 0;
}
