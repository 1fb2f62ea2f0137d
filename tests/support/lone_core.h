/* One host's real core, with nobody around it. All that it does is put into words, a line each. */
#ifndef MDX_TESTS_LONE_CORE_H
#define MDX_TESTS_LONE_CORE_H

#include "base/descriptor.h"
#include "core/core.h"
#include "hub/assembly.h"
#include "overlay/tree.h"

#include <stdio.h>

enum { LONE_ROUND_MAX = 1 << 20, LONE_STALL_MS = 5000 };

/* All zero, but for the core's supervision. */
struct lone_core {
    struct mdx_core core;
    struct mdx_node_map node_map;
    struct mdx_codec codec;
    struct mdx_buffer deeds;
};

/* Whatever is assembled, a rank must be able to open. */
static inline modex_status_t lone_deliver(void *context, struct mdx_round *round,
                                          const struct mdx_bundle *bundles, size_t count)
{
    struct lone_core *lone = context;
    struct mdx_table_sources sources = {&round->group->layout, round->tag.kind, bundles, count,
                                        &round->kept,          .spare = NULL};
    struct mdx_mapping mapping = {0};
    struct mdx_table table = {0};
    struct mdx_record record;
    int fd;
    modex_status_t status = mdx_assemble(&sources, &lone->codec, &fd);
    if (status != MODEX_OK)
        return status;
    if (fd >= 0 && mdx_table_map(fd, &mapping, &table) != MODEX_OK)
        abort();
    mdx_printf(&lone->deeds, "completes round %u", round->sequence);
    for (size_t at = MDX_TABLE_HEADER; mdx_record_read(table.records, table.kind, &at, &record);)
        mdx_printf(&lone->deeds, " rank %u card \"%.*s\"", record.rank, MDX_SPAN_ARGS(record.card));
    mdx_printf(&lone->deeds, "\n");
    mdx_unmap(&mapping);
    mdx_close(&fd);
    return MODEX_OK;
}

static inline void lone_answer(void *lone, struct mdx_waiter waiter, const struct mdx_request *ask,
                               modex_status_t status, struct mdx_span value)
{
    (void)waiter;
    mdx_printf(&((struct lone_core *)lone)->deeds, "answers \"%.*s\" with status %d \"%.*s\"\n",
               MDX_SPAN_ARGS(ask->key), status, MDX_SPAN_ARGS(value));
}

static inline bool lone_fail(void *lone, const struct mdx_fault *fault, enum mdx_reach reach)
{
    (void)reach;
    mdx_printf(&((struct lone_core *)lone)->deeds, "fails with status %d \"%s\"\n", fault->status,
               fault->text);
    return true;
}

static inline void lone_say(void *lone, const char *line)
{
    mdx_printf(&((struct lone_core *)lone)->deeds, "prints \"%s\"\n", line);
}

static inline void lone_enter(void *lone, enum mdx_life life)
{
    mdx_printf(&((struct lone_core *)lone)->deeds, "enters life %d\n", life);
}

static inline modex_status_t lone_consult(void *lone, uint32_t number,
                                          const struct mdx_request *ask)
{
    (void)lone, (void)number, (void)ask;
    return mdx_fail(MODEX_UNSUPPORTED, "a lone core has no PMIx server");
}

static inline modex_status_t lone_check_job(void *lone, const struct mdx_job *job)
{
    (void)lone, (void)job;
    return MODEX_OK;
}

static inline void lone_handle_job(void *lone, const struct mdx_job *job)
{
    mdx_printf(&((struct lone_core *)lone)->deeds, "starts or forgets the job at %d\n", job->first);
}

static inline void lone_lose(void *lone, const struct mdx_loss *loss)
{
    mdx_printf(&((struct lone_core *)lone)->deeds, "loses process %d\n", loss->process);
}

static inline void lone_fail_round(void *lone, struct mdx_waiter waiter, const char *why)
{
    (void)waiter;
    mdx_printf(&((struct lone_core *)lone)->deeds, "fails a round \"%s\"\n", why);
}

/* Whatever is sent must be for a neighbour. */
static inline void lone_send(void *context, int neighbour, struct mdx_message message,
                             const struct mdx_slice *parts, size_t count)
{
    struct lone_core *lone = context;
    const struct mdx_node *hosts = (const void *)lone->node_map.hosts.data;
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].span.size;
    int here = lone->core.layout.here;
    if (neighbour < 0 || (hosts[here].parent != neighbour && hosts[neighbour].parent != here))
        abort();
    mdx_printf(&lone->deeds, "sends host %d type %u to %d from %u body %zu\n", neighbour,
               message.type, (int)message.to, message.from, size);
}

static inline bool lone_send_direct(void *lone, struct mdx_message message,
                                    const struct mdx_slice *parts, size_t count)
{
    (void)lone, (void)message, (void)parts, (void)count;
    return false;
}

static inline bool lone_owes(void *lone, int neighbour)
{
    (void)lone, (void)neighbour;
    return false;
}

static inline void lone_close(void *lone, int neighbour)
{
    mdx_printf(&((struct lone_core *)lone)->deeds, "closes the link to host %d\n", neighbour);
}

static inline bool lone_rejoin(void *lone, struct mdx_message rejoin)
{
    (void)rejoin;
    mdx_printf(&((struct lone_core *)lone)->deeds, "dials the root\n");
    return true;
}

/* The caller sets the transport next. Close it after a failure too. */
static inline modex_status_t open_lone_core(struct lone_core *lone, struct mdx_span map, int size,
                                            int own_rank)
{
    struct mdx_core *core = &lone->core;
    core->settings =
        (struct mdx_settings){4 * LONE_STALL_MS, LONE_STALL_MS, .round_max = LONE_ROUND_MAX,
                              .link_timeout_ms = LONE_STALL_MS};
    core->actions = (struct mdx_actions){
        lone,         lone_deliver,   lone_answer,     lone_fail,       lone_say,  lone_enter,
        lone_consult, lone_check_job, lone_handle_job, lone_handle_job, lone_lose, lone_fail_round};
    core->now = 1;
    modex_status_t status = mdx_node_map_read(map, size, "job", own_rank, &lone->node_map);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_buffer_span(&lone->node_map.layout), &core->layout);
    if (status == MODEX_OK)
        status = mdx_core_open(core);
    core->life = MDX_SERVING;
    return status;
}

/* The job of protocol/samples/links.txt: n0 has rank 0, its child n1 has ranks 1 and 2, and n1's
 * child n2 has rank 3. */
enum { CHAIN_RANKS = 4, CHAIN_HOSTS = 3 };

static inline void write_chain_map(struct mdx_buffer *map)
{
    mdx_registration_write(map, &(struct mdx_registration){0}, "n0", &(struct mdx_proc){0}, 1);
    mdx_registration_write(map, &(struct mdx_registration){.hub = 1}, "n1",
                           (struct mdx_proc[]){{.rank = 1}, {.rank = 2}}, 2);
    mdx_registration_write(map, &(struct mdx_registration){3, .parent = 1}, "n2",
                           &(struct mdx_proc){.rank = 3}, 1);
}

static inline void open_in_chain(struct lone_core *lone, int own_rank)
{
    struct mdx_buffer map = {0};
    write_chain_map(&map);
    if (open_lone_core(lone, mdx_buffer_span(&map), CHAIN_RANKS, own_rank) != MODEX_OK)
        abort();
    mdx_buffer_free(&map);
}

static inline void use_tree(struct lone_core *lone)
{
    if (mdx_tree_open(&lone->core, (void *)lone->node_map.hosts.data,
                      (struct mdx_tree_links){lone, lone_send, lone_send_direct, lone_owes, 8,
                                              lone_close, lone_rejoin}) != MODEX_OK)
        abort();
}

/* Takes every whole message at the front of `bytes`, and makes progress after each. */
static inline void feed_tree(struct lone_core *lone, struct mdx_span bytes)
{
    struct mdx_message message;
    while (mdx_message_step(&bytes, &message) == MDX_MESSAGE) {
        struct mdx_blob *blob = mdx_blob_new();
        if (!blob)
            abort();
        mdx_write(&blob->bytes, message.body);
        message.body = mdx_buffer_span(&blob->bytes);
        if (mdx_tree_relay(&lone->core, &message, blob))
            mdx_tree_receive(&lone->core, (int)message.from, &message, blob);
        mdx_blob_drop(blob);
        mdx_core_progress(&lone->core);
    }
}

static inline void close_lone_core(struct lone_core *lone)
{
    mdx_core_close(&lone->core);
    mdx_node_map_free(&lone->node_map);
    mdx_codec_free(&lone->codec);
    mdx_buffer_free(&lone->deeds);
}

#endif
