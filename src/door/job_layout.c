#include "door/job_layout.h"

modex_status_t mdx_job_layout_make(struct mdx_job_layout *memory, const struct mdx_layout *first,
                                   const char *id, struct mdx_span hosts, struct mdx_layout *layout)
{
    const int *list = (const void *)hosts.data;
    int size = (int)(hosts.size / sizeof *list);
    struct mdx_layout seen = *first;
    bool present = false;
    for (int rank = 0; rank < size; rank++)
        present |= list[rank] == first->here;
    seen.job_id = id;
    seen.here = present ? first->here : list[0];
    modex_status_t status =
        mdx_layout_write_group(&memory->bytes, &seen, list, size, &memory->hosts);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_buffer_span(&memory->bytes), layout);
    if (!present) {
        layout->here = -1;
        layout->local_size = 0;
    }
    return status;
}

void mdx_job_layout_free(struct mdx_job_layout *memory)
{
    mdx_buffer_free(&memory->bytes);
    mdx_buffer_free(&memory->hosts);
}
