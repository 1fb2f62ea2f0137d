// NOLINTBEGIN(misc-no-recursion): values hold arrays of values, to a depth that is checked
#include "pmix_shim/value.h"

#include "base/attributes.h"

#include <stdlib.h>

enum { DEPTH_MAX = 16 };

/* Of a type that holds no pointer; else 0. */
static size_t plain_size(pmix_data_type_t type)
{
    static const uint8_t sizes[] = {[PMIX_BOOL] = sizeof(bool),
                                    [PMIX_BYTE] = 1,
                                    [PMIX_SIZE] = sizeof(size_t),
                                    [PMIX_PID] = sizeof(pid_t),
                                    [PMIX_INT] = sizeof(int),
                                    [PMIX_UINT] = sizeof(unsigned),
                                    [PMIX_INT8] = 1,
                                    [PMIX_UINT8] = 1,
                                    [PMIX_INT16] = 2,
                                    [PMIX_UINT16] = 2,
                                    [PMIX_INT32] = 4,
                                    [PMIX_UINT32] = 4,
                                    [PMIX_INT64] = 8,
                                    [PMIX_UINT64] = 8,
                                    [PMIX_FLOAT] = sizeof(float),
                                    [PMIX_DOUBLE] = sizeof(double),
                                    [PMIX_TIME] = sizeof(time_t),
                                    [PMIX_TIMEVAL] = sizeof(struct timeval),
                                    [PMIX_STATUS] = sizeof(int),
                                    [PMIX_PROC_RANK] = sizeof(pmix_rank_t),
                                    [PMIX_PERSIST] = 1,
                                    [PMIX_SCOPE] = 1,
                                    [PMIX_DATA_RANGE] = 1};
    return type < MDX_COUNT(sizes) ? sizes[type] : 0;
}

/* In memory. 0 for a type that is not served. */
static size_t item_size(pmix_data_type_t type)
{
    switch (type) {
    case PMIX_STRING:
        return sizeof(char *);
    case PMIX_BYTE_OBJECT:
        return sizeof(pmix_byte_object_t);
    case PMIX_PROC:
        return sizeof(pmix_proc_t);
    case PMIX_VALUE:
        return sizeof(pmix_value_t);
    case PMIX_INFO:
        return sizeof(pmix_info_t);
    default:
        return plain_size(type);
    }
}

static void release_value(pmix_value_t *value)
{
    if (value->type == PMIX_DATA_ARRAY && value->data.darray) {
        pmix_data_array_t *array = value->data.darray;
        mdx_items_release(array->type, array->array, array->size);
        free(array->array);
        free(array);
    } else if (value->type == PMIX_PROC) {
        free(value->data.proc);
    } else if (value->type == PMIX_STRING || value->type == PMIX_BYTE_OBJECT) {
        mdx_items_release(value->type, &value->data, 1);
    }
    *value = (pmix_value_t){0};
}

void mdx_items_release(pmix_data_type_t type, void *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (type == PMIX_STRING)
            free(((char **)items)[i]);
        else if (type == PMIX_BYTE_OBJECT)
            free(((pmix_byte_object_t *)items)[i].bytes);
        else if (type == PMIX_VALUE)
            release_value((pmix_value_t *)items + i);
        else if (type == PMIX_INFO)
            release_value(&((pmix_info_t *)items)[i].value);
}

static pmix_status_t write_items(struct mdx_buffer *out, pmix_data_type_t type, const void *items,
                                 size_t count, int depth);

static pmix_status_t write_value(struct mdx_buffer *out, const pmix_value_t *value, int depth)
{
    const pmix_data_array_t *array = value->type == PMIX_DATA_ARRAY ? value->data.darray : NULL;
    mdx_write32(out, value->type);
    if (value->type == PMIX_UNDEF)
        return PMIX_SUCCESS;
    if (value->type == PMIX_VALUE || value->type == PMIX_INFO)
        return PMIX_ERR_NOT_SUPPORTED;
    if (value->type != PMIX_DATA_ARRAY)
        return write_items(out, value->type,
                           value->type == PMIX_PROC ? (const void *)value->data.proc : &value->data,
                           1, depth);
    if (!array || array->size > UINT32_MAX || depth == DEPTH_MAX)
        return PMIX_ERR_BAD_PARAM;
    mdx_write32(out, array->type);
    mdx_write32(out, (uint32_t)array->size);
    return write_items(out, array->type, array->array, array->size, depth + 1);
}

static void write_name(struct mdx_buffer *out, const char *name, size_t room)
{
    mdx_write_sized(out, mdx_span(name, strnlen(name, room - 1)));
}

static pmix_status_t write_item(struct mdx_buffer *out, pmix_data_type_t type, const void *item,
                                int depth)
{
    if (type == PMIX_STRING) {
        const char *text = *(const char *const *)item;
        mdx_write_sized(out, mdx_span(text, text ? strlen(text) + 1 : 0));
    } else if (type == PMIX_BYTE_OBJECT) {
        const pmix_byte_object_t *object = item;
        if (object->size > UINT32_MAX)
            return PMIX_ERR_BAD_PARAM;
        mdx_write_sized(out, mdx_span(object->bytes, object->bytes ? object->size : 0));
    } else if (type == PMIX_PROC) {
        const pmix_proc_t *process = item;
        write_name(out, process->nspace, sizeof process->nspace);
        mdx_write32(out, process->rank);
    } else if (type == PMIX_INFO) {
        const pmix_info_t *info = item;
        write_name(out, info->key, sizeof info->key);
        mdx_write32(out, info->flags);
        return write_value(out, &info->value, depth);
    } else {
        return write_value(out, item, depth);
    }
    return PMIX_SUCCESS;
}

static pmix_status_t write_items(struct mdx_buffer *out, pmix_data_type_t type, const void *items,
                                 size_t count, int depth)
{
    size_t size = item_size(type);
    pmix_status_t status = !size             ? PMIX_ERR_NOT_SUPPORTED
                           : count && !items ? PMIX_ERR_BAD_PARAM
                                             : PMIX_SUCCESS;
    if (status == PMIX_SUCCESS && plain_size(type))
        mdx_write(out, mdx_span(items, count * size));
    for (size_t i = 0; status == PMIX_SUCCESS && !plain_size(type) && i < count; i++)
        status = write_item(out, type, (const char *)items + i * size, depth);
    return status == PMIX_SUCCESS && out->failed ? PMIX_ERR_NOMEM : status;
}

pmix_status_t mdx_items_write(struct mdx_buffer *out, pmix_data_type_t type, const void *items,
                              size_t count)
{
    return write_items(out, type, items, count, 0);
}

static pmix_status_t read_items(struct mdx_span *in, pmix_data_type_t type, void *items,
                                size_t count, int depth);

static pmix_status_t read_array(struct mdx_span *in, pmix_value_t *value, int depth)
{
    uint32_t type;
    uint32_t count;
    if (!mdx_read32(in, &type) || !mdx_read32(in, &count) || type > UINT16_MAX ||
        !item_size((pmix_data_type_t)type) || count > in->size || depth == DEPTH_MAX)
        return PMIX_ERR_UNPACK_FAILURE;
    pmix_data_array_t *array = value->data.darray = calloc(1, sizeof *array);
    if (!array)
        return PMIX_ERR_NOMEM;
    array->type = (pmix_data_type_t)type;
    array->array = count ? calloc(count, item_size(array->type)) : NULL;
    if (count && !array->array)
        return PMIX_ERR_NOMEM;
    array->size = count;
    return read_items(in, array->type, array->array, count, depth + 1);
}

static pmix_status_t read_value(struct mdx_span *in, pmix_value_t *value, int depth)
{
    uint32_t type;
    if (!mdx_read32(in, &type) || type > UINT16_MAX || type == PMIX_VALUE || type == PMIX_INFO)
        return PMIX_ERR_UNPACK_FAILURE;
    value->type = (pmix_data_type_t)type;
    if (type == PMIX_UNDEF)
        return PMIX_SUCCESS;
    if (type == PMIX_DATA_ARRAY)
        return read_array(in, value, depth);
    if (type != PMIX_PROC)
        return read_items(in, value->type, &value->data, 1, depth);
    value->data.proc = calloc(1, sizeof *value->data.proc);
    return value->data.proc ? read_items(in, PMIX_PROC, value->data.proc, 1, depth)
                            : PMIX_ERR_NOMEM;
}

static bool read_name(struct mdx_span *in, char *name, size_t room)
{
    struct mdx_span text;
    if (!mdx_read_sized(in, &text) || text.size >= room)
        return false;
    memcpy(name, text.data, text.size);
    return true;
}

/* No bytes give NULL. */
static pmix_status_t read_bytes(struct mdx_span *in, bool is_text, char **copy, size_t *size)
{
    struct mdx_span bytes;
    if (!mdx_read_sized(in, &bytes) || (is_text && bytes.size && bytes.data[bytes.size - 1]))
        return PMIX_ERR_UNPACK_FAILURE;
    if (bytes.size == 0)
        return PMIX_SUCCESS;
    *copy = malloc(bytes.size);
    if (!*copy)
        return PMIX_ERR_NOMEM;
    memcpy(*copy, bytes.data, bytes.size);
    *size = bytes.size;
    return PMIX_SUCCESS;
}

static pmix_status_t read_item(struct mdx_span *in, pmix_data_type_t type, void *item, int depth)
{
    pmix_byte_object_t *object = item;
    pmix_proc_t *process = item;
    pmix_info_t *info = item;
    switch (type) {
    case PMIX_STRING:
        return read_bytes(in, true, item, &(size_t){0});
    case PMIX_BYTE_OBJECT:
        return read_bytes(in, false, &object->bytes, &object->size);
    case PMIX_PROC:
        return read_name(in, process->nspace, sizeof process->nspace) &&
                       mdx_read32(in, &process->rank)
                   ? PMIX_SUCCESS
                   : PMIX_ERR_UNPACK_FAILURE;
    case PMIX_INFO:
        return read_name(in, info->key, sizeof info->key) && mdx_read32(in, &info->flags)
                   ? read_value(in, &info->value, depth)
                   : PMIX_ERR_UNPACK_FAILURE;
    default:
        return read_value(in, item, depth);
    }
}

/* Into items that are all zero, so that they can be released however far it gets. */
static pmix_status_t read_items(struct mdx_span *in, pmix_data_type_t type, void *items,
                                size_t count, int depth)
{
    struct mdx_span bytes;
    size_t size = item_size(type);
    bool is_plain = plain_size(type) > 0;
    if (!size || (is_plain && !mdx_read_span(in, count * size, &bytes)))
        return PMIX_ERR_UNPACK_FAILURE;
    pmix_status_t status = PMIX_SUCCESS;
    if (is_plain && count > 0)
        memcpy(items, bytes.data, bytes.size);
    for (size_t i = 0; status == PMIX_SUCCESS && !is_plain && i < count; i++)
        status = read_item(in, type, (char *)items + i * size, depth);
    return status;
}

pmix_status_t mdx_items_read(struct mdx_span *in, pmix_data_type_t type, void *items, size_t count)
{
    if (count > 0)
        memset(items, 0, count * item_size(type));
    pmix_status_t status = read_items(in, type, items, count, 0);
    if (status != PMIX_SUCCESS)
        mdx_items_release(type, items, count);
    return status;
}

pmix_status_t mdx_value_copy(const pmix_value_t *value, pmix_value_t *copy)
{
    struct mdx_buffer bytes = {0};
    pmix_status_t status = mdx_value_write(&bytes, value);
    if (status == PMIX_SUCCESS)
        status = mdx_value_read(mdx_buffer_span(&bytes), copy);
    mdx_buffer_free(&bytes);
    return status;
}
// NOLINTEND(misc-no-recursion)
