/* PMIx_Data_pack and PMIx_Data_unpack, with which Open MPI tells its peers of other processes. */
#include "pmix_shim/client.h"

#include "pmix_shim/value.h"

pmix_status_t mdx_serve_Data_pack(const pmix_proc_t *peer, pmix_data_buffer_t *buffer,
                                  const void *items, int32_t count, pmix_data_type_t type)
{
    (void)peer;
    if (!buffer || count < 0)
        return PMIX_ERR_BAD_PARAM;
    size_t unpacked = buffer->base_ptr ? (size_t)(buffer->unpack_ptr - buffer->base_ptr) : 0;
    struct mdx_buffer out = {(uint8_t *)buffer->base_ptr, buffer->bytes_used,
                             buffer->bytes_allocated, false};
    mdx_write32(&out, type);
    mdx_write32(&out, (uint32_t)count);
    pmix_status_t status = mdx_items_write(&out, type, items, (size_t)count);
    size_t used = status == PMIX_SUCCESS ? out.size : buffer->bytes_used;
    char *base = (char *)out.data;
    if (base)
        *buffer = (pmix_data_buffer_t){base, base + used, base + unpacked, out.capacity, used};
    return status == PMIX_ERR_NOT_SUPPORTED ? mdx_pmix_refuse("PMIx_Data_pack of this type")
                                            : status;
}

pmix_status_t mdx_serve_Data_unpack(const pmix_proc_t *peer, pmix_data_buffer_t *buffer,
                                    void *items, int32_t *count, pmix_data_type_t type)
{
    (void)peer;
    if (!buffer || !items || !count || *count < 0)
        return PMIX_ERR_BAD_PARAM;
    size_t left = buffer->base_ptr ? (size_t)(buffer->pack_ptr - buffer->unpack_ptr) : 0;
    struct mdx_span in = mdx_span(buffer->unpack_ptr, left);
    uint32_t packed_type;
    uint32_t packed_count;
    if (!mdx_read32(&in, &packed_type) || !mdx_read32(&in, &packed_count))
        return PMIX_ERR_UNPACK_READ_PAST_END_OF_BUFFER;
    if (packed_type != type)
        return PMIX_ERR_TYPE_MISMATCH;
    if (packed_count > (uint32_t)*count)
        return PMIX_ERR_UNPACK_INADEQUATE_SPACE;
    pmix_status_t status = mdx_items_read(&in, type, items, packed_count);
    if (status == PMIX_SUCCESS) {
        buffer->unpack_ptr += left - in.size;
        *count = (int32_t)packed_count;
    }
    return status;
}
