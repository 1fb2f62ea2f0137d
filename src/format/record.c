#include "format/record.h"

#include <xxhash.h>

/* The NUL-terminated key at `offset`. */
static bool read_key(struct mdx_span run, size_t offset, struct mdx_span *key)
{
    struct mdx_span room =
        mdx_span(run.data + offset, mdx_min(run.size - offset, MODEX_KEY_MAX + 1));
    return mdx_read_until(&room, '\0', key) && key->size > 0;
}

static void write_padded(struct mdx_buffer *out, struct mdx_span bytes, size_t terminator)
{
    mdx_write(out, bytes);
    mdx_write_zeros(out, mdx_pad(bytes.size + terminator) - bytes.size);
}

/* Words back to an equal key, or 0 if this record must carry the key itself. */
static uint32_t share_key(struct mdx_records *records, const struct mdx_record *record)
{
    uint64_t hash = XXH3_64bits(record->key.data, record->key.size);
    uint32_t *recent = &records->recent_keys[hash % MDX_COUNT(records->recent_keys)];
    size_t here = records->bytes.size / MDX_WORD;
    struct mdx_span known;
    if (*recent && read_key(mdx_buffer_span(&records->bytes), (size_t)*recent * MDX_WORD, &known) &&
        mdx_equal(known, record->key))
        return (uint32_t)(here - *recent);
    *recent = (uint32_t)(here + (MDX_RECORD_HEADER + mdx_pad(record->card.size)) / MDX_WORD);
    return 0;
}

void mdx_record_header(const struct mdx_record *record, uint32_t topic,
                       uint8_t header[MDX_RECORD_HEADER])
{
    mdx_store32(header, record->rank);
    mdx_store32(header + 4,
                (uint32_t)record->card.size | (uint32_t)record->scope << MDX_SCOPE_SHIFT);
    mdx_store32(header + 8, topic);
    mdx_store32(header + MDX_RECORD_LINK_AT, 0);
}

void mdx_records_add(struct mdx_records *records, const struct mdx_record *record)
{
    struct mdx_buffer *out = &records->bytes;
    if (out->failed)
        return;
    uint32_t topic = record->key.size ? share_key(records, record) : record->destination;
    uint8_t header[MDX_RECORD_HEADER];
    mdx_record_header(record, topic, header);
    mdx_write(out, mdx_span(header, sizeof header));
    write_padded(out, record->card, 0);
    if (record->key.size && topic == 0)
        write_padded(out, record->key, 1);
    records->count++;
}

struct adding {
    struct mdx_records *records;
    uint32_t rank;
};

static void add_entry(const struct mdx_entry *entry, void *context)
{
    const struct adding *adding = context;
    mdx_records_add(adding->records,
                    &(struct mdx_record){.rank = adding->rank,
                                         .key = entry->key,
                                         .scope = entry->flag ? MDX_THIS_HOST : MDX_EVERYWHERE,
                                         .card = entry->value});
}

void mdx_records_add_all(struct mdx_records *records, uint32_t rank, const struct mdx_dict *cards)
{
    mdx_dict_visit(cards, add_entry, &(struct adding){records, rank});
}

void mdx_records_clear(struct mdx_records *records)
{
    mdx_buffer_free(&records->bytes);
    *records = (struct mdx_records){0};
}

bool mdx_record_find_key(struct mdx_span run, size_t record_at, uint32_t topic, size_t *end,
                         struct mdx_span *key)
{
    if (topic != 0)
        return topic <= record_at / MDX_WORD &&
               read_key(mdx_span(run.data, record_at), record_at - (size_t)topic * MDX_WORD, key);
    if (!read_key(run, *end, key) || mdx_pad(key->size + 1) > run.size - *end)
        return false;
    *end += mdx_pad(key->size + 1);
    return true;
}
