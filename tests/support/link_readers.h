/* For test_samples.c: the readers of what protocol/links.md specifies. Each puts what it finds into
 * words, or leaves the cause in mdx_error(). */
#ifndef MDX_TESTS_LINK_READERS_H
#define MDX_TESTS_LINK_READERS_H

#include "lone_core.h"
#include "overlay/cipher.h"
#include "overlay/tcp.h"
#include "sample.h"

static inline modex_status_t tell_contact(const struct sample *sample, struct mdx_buffer *out)
{
    struct mdx_contact contact;
    const struct mdx_identity *identity = &contact.identity;
    modex_status_t status = mdx_contact_read(mdx_buffer_span(sample->parts), &contact);
    if (status != MODEX_OK)
        return status;
    mdx_printf(out, "ranks %d supervised %d port %d job %s at %s\ntoken %s\npmix %s\nlinks %s\n",
               contact.size, contact.supervised, contact.master_port, identity->job_id,
               identity->address, identity->token, identity->pmix_secret, identity->link_secret);
    mdx_printf(out, "root \"%s\"", contact.root.host.text);
    for (size_t i = 0; i < contact.root.count; i++)
        mdx_printf(out, " %s", mdx_endpoint_name(&contact.root.list[i]).text);
    mdx_printf(out, " slower %zu", contact.root.slower);
    return MODEX_OK;
}

/* The first part is a hello, which a listener reads. The second is the answer, which the dialer of
 * that hello reads. */
static inline modex_status_t tell_handshake(const struct sample *sample, struct mdx_buffer *out)
{
    static const struct mdx_identity identity = {.link_secret = "0123456789abcdef0123456789abcdef"};
    struct mdx_cipher cipher = {0};
    struct mdx_hello hello;
    struct mdx_span in = mdx_buffer_span(sample->parts);
    modex_status_t status = mdx_cipher_prepare();
    enum mdx_step step = mdx_cipher_read_hello(&cipher, &identity, &in, &hello);
    if (step != MDX_MESSAGE)
        return mdx_fail(MODEX_CORRUPT, "the hello is %s",
                        step == MDX_NEED_MORE ? "incomplete" : "wrong");
    mdx_printf(out, "link %ju hub %d attempt %u lifeline %d", (uintmax_t)hello.link, (int)hello.hub,
               hello.attempt, hello.is_lifeline);
    struct mdx_buffer header = {0};
    uint8_t bytes[MDX_RECORD_MAX];
    cipher.stage = MDX_AWAITING_NONCE;
    for (in = mdx_buffer_span(&sample->parts[1]); step == MDX_MESSAGE && in.size > 0;)
        if ((step = mdx_cipher_open(&cipher, &identity, &in, bytes, &header)) == MDX_MESSAGE)
            mdx_printf(out, "\noffset %ju acknowledged %ju flags %u \"%.*s\"",
                       (uintmax_t)cipher.head.offset, (uintmax_t)cipher.head.acknowledged,
                       cipher.head.flags, (int)cipher.head.size, (const char *)bytes);
    mdx_buffer_free(&header);
    out->size = step == MDX_MESSAGE ? out->size : 0;
    return step == MDX_MESSAGE ? status
                               : mdx_fail(MODEX_CORRUPT, "a record is %s",
                                          step == MDX_NEED_MORE ? "incomplete" : "wrong");
}

static inline modex_status_t tell_node_map(const struct sample *sample, struct mdx_buffer *out)
{
    struct lone_core lone = {0};
    modex_status_t status = open_lone_core(&lone, mdx_buffer_span(sample->parts), CHAIN_RANKS, 0);
    const struct mdx_node *hosts = (const void *)lone.node_map.hosts.data;
    for (int host = 0; status == MODEX_OK && host < lone.core.layout.host_count; host++) {
        mdx_printf(out, "\"%s\" hub %d parent %d ranks", mdx_core_host_name(&lone.core, host),
                   hosts[host].hub_rank, hosts[host].parent);
        for (int rank = 0; rank < CHAIN_RANKS; rank++)
            if (mdx_layout_host_of(&lone.core.layout, rank) == host)
                mdx_printf(out, " %d/%d", rank,
                           lone.node_map.appnums ? lone.node_map.appnums[rank] : 0);
        mdx_printf(out, "\n");
    }
    if (status == MODEX_OK && lone.node_map.reasons.size > 0)
        mdx_printf(out, "reasons \"%.*s\"", MDX_SPAN_ARGS(lone.node_map.reasons));
    close_lone_core(&lone);
    return status;
}

/* As n1, whose ranks are in the world's round 0: a fence, with no cards. */
static inline modex_status_t tell_messages(const struct sample *sample, struct mdx_buffer *out)
{
    struct lone_core lone = {0};
    modex_status_t status = MODEX_OK;
    open_in_chain(&lone, 1);
    use_tree(&lone);
    for (int rank = 1; status == MODEX_OK && rank <= 2; rank++)
        status = mdx_round_arrive(&lone.core, mdx_group_find(&lone.core, 0),
                                  &(struct mdx_arrival){rank, .tag.kind = MDX_FENCE});
    mdx_core_progress(&lone.core);
    feed_tree(&lone, mdx_buffer_span(sample->parts));
    if (lone.core.failure.state == MDX_REPORTED)
        status = mdx_fail(lone.core.failure.fault.status, "%s", lone.core.failure.fault.text);
    else
        mdx_write(out, mdx_buffer_span(&lone.deeds));
    close_lone_core(&lone);
    return status;
}

#endif
