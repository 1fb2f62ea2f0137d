/* Writing the replies to a PMI client. */
#include "door/pmi_client.h"

#include <stdarg.h>
#include <stdio.h>

static struct mdx_pmi_writer begin_reply(const struct mdx_pmi_call *call, int code)
{
    struct mdx_pmi_client *client = call->client;
    mdx_buffer_clear(&client->reply);
    struct mdx_pmi_writer reply = mdx_pmi_begin(&client->reply, client->dialect, call->reply);
    if (client->dialect == MDX_PMI2 && call->thread.size > 0)
        mdx_pmi_add(&reply, "thrid", call->thread);
    mdx_pmi_add_number(&reply, "rc", code);
    return reply;
}

struct mdx_pmi_writer mdx_pmi_accept(const struct mdx_pmi_call *call)
{
    return begin_reply(call, 0);
}

static modex_status_t transmit(struct mdx_pmi_client *client, struct mdx_pmi_writer *reply)
{
    modex_status_t status = mdx_pmi_end(reply);
    if (status == MODEX_OK)
        mdx_connection_send(client->connection, mdx_buffer_span(&client->reply), mdx_span(NULL, 0),
                            -1);
    mdx_buffer_clear(&client->reply);
    return status;
}

void mdx_pmi_refuse(const struct mdx_pmi_call *call, const char *format, ...)
{
    char why[MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    struct mdx_pmi_writer reply = begin_reply(call, 1);
    mdx_pmi_add_prose(&reply, call->client->dialect == MDX_PMI2 ? "errmsg" : "msg", mdx_text(why));
    if (transmit(call->client, &reply) != MODEX_OK)
        mdx_connection_drop(call->client->connection);
}

void mdx_pmi_send_reply(const struct mdx_pmi_call *call, struct mdx_pmi_writer *reply)
{
    if (transmit(call->client, reply) != MODEX_OK)
        mdx_pmi_refuse(call, "%s", mdx_error());
}

void mdx_pmi_confirm(const struct mdx_pmi_call *call)
{
    struct mdx_pmi_writer reply = mdx_pmi_accept(call);
    mdx_pmi_send_reply(call, &reply);
}
