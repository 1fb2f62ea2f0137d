#include "format/bundle.h"

#include "base/error.h"
#include "format/record.h"

#include <xxhash.h>
#include <zstd.h>
#include <zstd_errors.h>

static const char magic[] = "MXB";
enum { VERSION = 1, STORED = 0, ZSTD = 1 };
/* Higher levels gain little on real cards, and first have to touch more memory. */
enum { PACK_FROM = 128, LEVEL = 1 };

void mdx_codec_free(struct mdx_codec *codec)
{
    ZSTD_freeCCtx(codec->packer);
    ZSTD_freeDCtx(codec->unpacker);
    *codec = (struct mdx_codec){0};
}

uint64_t mdx_bundle_checksum(struct mdx_span bundle)
{
    return XXH3_64bits_withSeed(bundle.data + MDX_BUNDLE_HEADER, bundle.size - MDX_BUNDLE_HEADER,
                                XXH3_64bits(bundle.data, MDX_BUNDLE_CHECKSUM_AT));
}

/* Returns the packed size, or 0 where packing fails or saves less than a sixteenth. */
static size_t try_packing(uint8_t *room, struct mdx_span payload, struct mdx_codec *codec)
{
    if (!codec || payload.size < PACK_FROM)
        return 0;
    if (!codec->packer)
        codec->packer = ZSTD_createCCtx();
    if (!codec->packer)
        return 0;
    size_t size = ZSTD_compressCCtx(codec->packer, room, payload.size - payload.size / 16,
                                    payload.data, payload.size, LEVEL);
    return ZSTD_isError(size) ? 0 : size;
}

modex_status_t mdx_bundle_write(struct mdx_buffer *out, const struct mdx_bundle *head,
                                struct mdx_span payload, struct mdx_codec *codec)
{
    uint8_t *bundle = mdx_buffer_reserve(out, MDX_BUNDLE_HEADER + payload.size);
    if (!bundle)
        return mdx_no_memory();
    size_t packed = mdx_kind_is_round(head->tag.kind)
                        ? try_packing(bundle + MDX_BUNDLE_HEADER, payload, codec)
                        : 0;
    if (!packed && payload.size > 0)
        memcpy(bundle + MDX_BUNDLE_HEADER, payload.data, payload.size);
    size_t size = MDX_BUNDLE_HEADER + (packed ? packed : payload.size);

    memcpy(bundle, magic, sizeof magic);
    bundle[3] = VERSION;
    bundle[4] = (uint8_t)head->tag.kind;
    bundle[5] = (uint8_t)head->tag.door;
    bundle[6] = packed ? ZSTD : STORED;
    bundle[7] = 0;
    mdx_store32(bundle + 8, head->tag.handle);
    mdx_store32(bundle + 12, head->tag.root);
    mdx_store32(bundle + 16, head->number);
    mdx_store32(bundle + 20, head->count);
    mdx_store64(bundle + 24, payload.size);
    mdx_store64(bundle + MDX_BUNDLE_CHECKSUM_AT, mdx_bundle_checksum(mdx_span(bundle, size)));
    out->size += size;
    return MODEX_OK;
}

static bool is_consistent(const struct mdx_bundle *bundle)
{
    bool is_round = mdx_kind_is_round(bundle->tag.kind);
    if (is_round && (bundle->count > bundle->unpacked_size / MDX_RECORD_HEADER ||
                     (bundle->count == 0 && bundle->unpacked_size > 0)))
        return false;
    if (!bundle->compressed)
        return bundle->stored.size == bundle->unpacked_size;
    return is_round && bundle->unpacked_size < ZSTD_CONTENTSIZE_ERROR &&
           ZSTD_getFrameContentSize(bundle->stored.data, bundle->stored.size) ==
               bundle->unpacked_size;
}

modex_status_t mdx_bundle_read(struct mdx_span in, struct mdx_bundle *bundle)
{
    const uint8_t *at = in.data;
    if (in.size < sizeof magic || memcmp(at, magic, strlen(magic)) != 0)
        return mdx_fail(MODEX_CORRUPT, "it is no bundle");
    if (at[3] != VERSION)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "it has version %d and we read version %d; use one modex on all hosts",
                        at[3], VERSION);
    if (in.size < MDX_BUNDLE_HEADER ||
        mdx_load64(at + MDX_BUNDLE_CHECKSUM_AT) != mdx_bundle_checksum(in))
        return mdx_fail(MODEX_CORRUPT, "its checksum is wrong");
    if (at[4] < MDX_FENCE || at[4] > MDX_PENDING || at[5] >= MDX_DOOR_COUNT || at[6] > ZSTD)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "its kind, door or codec is unknown; use one modex on all hosts");
    *bundle = (struct mdx_bundle){
        .tag = {(enum mdx_kind)at[4], (enum mdx_door)at[5], mdx_load32(at + 8),
                mdx_load32(at + 12)},
        .number = mdx_load32(at + 16),
        .count = mdx_load32(at + 20),
        .unpacked_size = mdx_load64(at + 24),
        .compressed = at[6] == ZSTD,
        .stored = mdx_span(at + MDX_BUNDLE_HEADER, in.size - MDX_BUNDLE_HEADER),
    };
    return is_consistent(bundle) ? MODEX_OK
                                 : mdx_fail(MODEX_CORRUPT, "its sizes contradict each other");
}

modex_status_t mdx_bundle_unpack(const struct mdx_bundle *bundle, struct mdx_codec *codec,
                                 struct mdx_buffer *payload)
{
    payload->size = 0;
    if (!bundle->compressed) {
        mdx_write(payload, bundle->stored);
        return mdx_buffer_status(payload);
    }
    if (!codec->unpacker)
        codec->unpacker = ZSTD_createDCtx();
    size_t wanted = (size_t)bundle->unpacked_size;
    uint8_t *room = mdx_buffer_reserve(payload, wanted);
    if (!room || !codec->unpacker)
        return mdx_no_memory();
    size_t size = ZSTD_decompressDCtx(codec->unpacker, room, wanted, bundle->stored.data,
                                      bundle->stored.size);
    if (ZSTD_getErrorCode(size) == ZSTD_error_memory_allocation)
        return mdx_no_memory();
    if (size != bundle->unpacked_size)
        return mdx_fail(MODEX_CORRUPT, "it does not unpack to its stated size");
    payload->size = size;
    return MODEX_OK;
}

modex_status_t mdx_bundle_write_entry(struct mdx_buffer *out, const struct mdx_bundle *head,
                                      struct mdx_span payload, struct mdx_codec *codec)
{
    mdx_write32(out, (uint32_t)head->host);
    mdx_write64(out, 0);
    size_t start = out->size;
    modex_status_t status = mdx_bundle_write(out, head, payload, codec);
    if (status == MODEX_OK)
        mdx_store64(out->data + start - sizeof(uint64_t), out->size - start);
    return status;
}

modex_status_t mdx_bundle_read_entry(struct mdx_span *in, struct mdx_bundle *bundle)
{
    uint32_t host;
    uint64_t size;
    struct mdx_span bytes;
    if (!mdx_read32(in, &host) || !mdx_read64(in, &size) ||
        !mdx_read_span(in, (size_t)size, &bytes))
        return mdx_fail(MODEX_CORRUPT, "a bundle is cut short");
    modex_status_t status = mdx_bundle_read(bytes, bundle);
    bundle->host = (int)host;
    return status;
}
