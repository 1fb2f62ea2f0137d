#include "door/description.h"

#include "base/error.h"

#include <stdlib.h>

/* Adds an application that is new. NULL without memory. */
static struct mdx_application *application_of(struct mdx_buffer *known, uint32_t number, int rank)
{
    struct mdx_application *all = (void *)known->data;
    for (size_t i = known->size / sizeof *all; i-- > 0;)
        if (all[i].number == number)
            return &all[i];
    struct mdx_application added = {number, 0, (uint32_t)rank};
    mdx_write(known, mdx_span(&added, sizeof added));
    return known->failed ? NULL : (void *)(known->data + known->size - sizeof added);
}

static modex_status_t write_description(struct mdx_buffer *out, const struct mdx_layout *layout,
                                        const struct mdx_description_source *source)
{
    struct mdx_buffer known = {0};
    mdx_write_string(out, mdx_text(source->name));
    mdx_write32(out, (uint32_t)(source->universe > 0 ? source->universe : layout->size));
    for (int rank = 0; rank < layout->size; rank++) {
        struct mdx_application *application =
            application_of(&known, (uint32_t)source->appnum(source->context, rank), rank);
        if (!application)
            break;
        mdx_write32(out, (uint32_t)(application - (struct mdx_application *)(void *)known.data));
        mdx_write32(out, application->size++);
    }
    for (int i = 0; i < layout->local_size; i++)
        mdx_write_sized(out, source->proc_info(source->context, mdx_layout_local_rank(layout, i)));
    mdx_write(out, mdx_buffer_span(&known));
    modex_status_t status = mdx_buffer_status(known.failed ? &known : out);
    mdx_buffer_free(&known);
    return status;
}

/* Either all ranks together have too few CPUs, or those with one binding have. */
static bool is_oversubscribed(const struct mdx_local_rank *ranks, int count)
{
    struct mdx_cpus all = {0};
    for (int i = 0; i < count; i++) {
        struct mdx_cpus own = {0};
        const char *list = ranks[i].proc_info.cpus;
        if (!mdx_cpus_add_list(&own, mdx_text(list)))
            return mdx_cpus_allowed(&own) == MODEX_OK && count > mdx_cpus_count(&own);
        CPU_OR_S(sizeof all.bits, all.bits, all.bits, own.bits);
        int room = mdx_cpus_count(&own);
        for (int other = i; other < count; other++)
            if (strcmp(ranks[other].proc_info.cpus, list) == 0 && --room < 0)
                return true;
    }
    return count > mdx_cpus_count(&all);
}

static modex_status_t parse(struct mdx_description *description, const struct mdx_layout *layout)
{
    struct mdx_span in = mdx_buffer_span(&description->bytes);
    struct mdx_span name;
    description->name = (const char *)in.data;
    description->ranks = calloc((size_t)layout->local_size + 1, sizeof *description->ranks);
    description->members = calloc((size_t)layout->size, sizeof *description->members);
    if (!description->ranks || !description->members)
        return mdx_no_memory();
    bool whole = mdx_read_until(&in, '\0', &name) && mdx_read32(&in, &description->universe);
    struct mdx_member *members = description->members;
    for (int rank = 0; whole && rank < layout->size; rank++)
        whole = mdx_read32(&in, &members[rank].application) &&
                mdx_read32(&in, &members[rank].rank_in_application);
    for (int i = 0; whole && i < layout->local_size; i++) {
        struct mdx_span proc_info = {0};
        whole = mdx_read_sized(&in, &proc_info);
        description->ranks[i].proc_info = mdx_proc_info_read(proc_info);
    }
    description->application_count = (uint32_t)(in.size / sizeof *description->applications);
    for (int rank = 0; whole && rank < layout->size; rank++)
        whole = members[rank].application < description->application_count;
    if (!whole || in.size == 0)
        return mdx_fail(MODEX_CORRUPT, "the description of the job is damaged");
    description->applications = malloc(in.size);
    if (!description->applications)
        return mdx_no_memory();
    memcpy(description->applications, in.data, in.size);
    description->oversubscribed = is_oversubscribed(description->ranks, layout->local_size);
    return MODEX_OK;
}

modex_status_t mdx_description_make(struct mdx_description *description,
                                    const struct mdx_layout *layout,
                                    const struct mdx_description_source *source)
{
    *description = (struct mdx_description){0};
    modex_status_t status = write_description(&description->bytes, layout, source);
    return status == MODEX_OK ? parse(description, layout) : status;
}

modex_status_t mdx_description_read(struct mdx_description *description,
                                    const struct mdx_layout *layout, struct mdx_span bytes)
{
    *description = (struct mdx_description){0};
    mdx_write(&description->bytes, bytes);
    modex_status_t status = mdx_buffer_status(&description->bytes);
    return status == MODEX_OK ? parse(description, layout) : status;
}

void mdx_description_free(struct mdx_description *description)
{
    free(description->applications);
    free(description->members);
    free(description->ranks);
    mdx_buffer_free(&description->bytes);
    *description = (struct mdx_description){0};
}

void mdx_description_list(struct mdx_buffer *out, const struct mdx_description *description,
                          bool leaders)
{
    for (uint32_t i = 0; i < description->application_count; i++) {
        const struct mdx_application *application = &description->applications[i];
        mdx_printf(out, "%s%u", i ? " " : "", leaders ? application->leader : application->size);
    }
}
