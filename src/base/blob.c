#include "base/blob.h"

void mdx_blob_drop(struct mdx_blob *blob)
{
    if (!blob || --blob->owners > 0)
        return;
    mdx_buffer_free(&blob->bytes);
    free(blob);
}
