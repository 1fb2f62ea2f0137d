/* The name service of a PMI-1 or PMI-2 launcher. */
#include "launcher/pmi.h"

#include "base/error.h"

#include <stdlib.h>

/* Hydra cuts a longer name or port without a word. */
enum { ENCODED_MAX = 255 };

/* Plain text stays as it is, so that other clients of the launcher can read it. An empty value
 * kills Hydra 5, and travels as a lone '%'. */
static modex_status_t encode(struct mdx_buffer *out, const char *text)
{
    for (const char *at = text; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        bool plain = byte > ' ' && byte < 0x7f && !strchr(";\\=%", byte);
        mdx_printf(out, plain ? "%c" : "%%%02x", byte);
    }
    mdx_printf(out, "%s", *text ? "" : "%");
    if (out->size > ENCODED_MAX)
        return mdx_fail(MODEX_TOO_BIG,
                        "the launcher's name service takes %d characters, and this needs %zu",
                        ENCODED_MAX, out->size);
    return mdx_buffer_status(out);
}

static void decode(struct mdx_buffer *out, struct mdx_span text)
{
    struct mdx_span plain;
    struct mdx_span hex;
    while (mdx_read_until(&text, '%', &plain)) {
        mdx_write(out, plain);
        if (mdx_read_span(&text, 2, &hex)) {
            char digits[] = {(char)hex.data[0], (char)hex.data[1], '\0'};
            mdx_write(out, mdx_span(&(uint8_t){(uint8_t)strtoul(digits, NULL, 16)}, 1));
        }
    }
    mdx_write(out, text);
}

struct words {
    const char *request, *reply;
};

static modex_status_t ask(struct mdx_pmi_channel *channel, enum mdx_request_kind kind,
                          struct mdx_span name, struct mdx_span value, struct mdx_buffer *found,
                          struct mdx_wait *wait)
{
    static const struct words vocabulary[][2] = {
        [MDX_NAME_PUBLISH] = {{"publish_name", "publish_result"},
                              {"name-publish", "name-publish-response"}},
        [MDX_NAME_LOOKUP] = {{"lookup_name", "lookup_result"},
                             {"name-lookup", "name-lookup-response"}},
        [MDX_NAME_UNPUBLISH] = {{"unpublish_name", "unpublish_result"},
                                {"name-unpublish", "name-unpublish-response"}},
    };
    struct words words = vocabulary[kind][channel->pmi2];
    struct mdx_pmi_writer request = mdx_pmi_request(channel, words.request);
    mdx_pmi_add(&request, channel->pmi2 ? "name" : "service", name);
    if (kind == MDX_NAME_PUBLISH)
        mdx_pmi_add(&request, "port", value);
    if (channel->pmi2)
        mdx_pmi_add_number(&request, "infokeycount", 0);
    struct mdx_pmi_message reply;
    modex_status_t status = mdx_pmi_send(channel, &request, wait);
    if (status == MODEX_OK)
        status = mdx_pmi_receive(channel, words.reply, &reply, wait);
    if (status != MODEX_OK)
        return status;

    struct mdx_span port = mdx_pmi_field(&reply, "port");
    port = port.data ? port : mdx_pmi_field(&reply, "value");
    bool failed = !mdx_pmi_succeeded(&reply) || mdx_is(mdx_pmi_field(&reply, "info"), "fail");
    /* Flux says "msg=command not implemented", of which a field holds the first word. */
    if (failed && mdx_is(mdx_pmi_field(&reply, "msg"), "command"))
        return mdx_fail(MODEX_UNSUPPORTED, "the launcher offers no name service");
    if (kind == MDX_NAME_LOOKUP && (failed || port.size == 0))
        return MODEX_NOT_FOUND;
    if (failed)
        return mdx_fail(MODEX_UNSUPPORTED, "the launcher refused %s", words.request);
    if (kind == MDX_NAME_LOOKUP)
        decode(found, port);
    return mdx_buffer_status(found);
}

modex_status_t mdx_pmi_name_service(struct mdx_uplink *uplink, enum mdx_request_kind kind,
                                    const char *name, const char *value, struct mdx_buffer *found,
                                    struct mdx_wait *wait)
{
    struct mdx_buffer safe_name = {0};
    struct mdx_buffer safe_value = {0};
    modex_status_t status = encode(&safe_name, name);
    if (status == MODEX_OK)
        status = encode(&safe_value, value);
    if (status == MODEX_OK)
        status = ask(&((struct mdx_pmi_uplink *)uplink->state)->channel, kind,
                     mdx_buffer_span(&safe_name), mdx_buffer_span(&safe_value), found, wait);
    mdx_buffer_free(&safe_name);
    mdx_buffer_free(&safe_value);
    return status;
}
