#include "client/client.h"

#include "base/descriptor.h"
#include "bootstrap/backends.h"

modex_status_t mdx_client_say_hello(struct mdx_client *client, const char *address,
                                    enum mdx_role role, struct mdx_wait *wait)
{
    struct mdx_frame hello = {.hello = {(uint32_t)client->rank, role, (uint32_t)client->size,
                                        (uint32_t)client->bootstrap.appnum,
                                        role == MDX_ROLE_RANK || role == MDX_ROLE_PROXY_RANK}};
    return mdx_channel_open(&client->channel, address, client->identity.token, hello, wait);
}

modex_status_t mdx_client_map_layout(struct mdx_client *client, int fd)
{
    modex_status_t status = mdx_map_unless_small(fd, &client->layout_bytes);
    mdx_close(&fd);
    return status == MODEX_OK
               ? mdx_layout_open(mdx_mapping_span(&client->layout_bytes), &client->layout)
               : status;
}

modex_status_t mdx_client_take_welcome(struct mdx_client *client, const struct mdx_frame *welcome)
{
    struct mdx_span rest = welcome->body;
    if (welcome->type != MDX_WELCOME)
        return mdx_channel_unexpected(welcome);
    mdx_escape_into(client->reason, sizeof client->reason, mdx_read_token(&rest, '\0'));
    if (rest.size > 0 && !mdx_identity_read(rest, &client->identity))
        return mdx_fail(MODEX_CORRUPT, "this host's hub sent no job identity");
    client->appnum = (int)welcome->welcome.appnum;
    client->transport = (enum mdx_transport_kind)welcome->welcome.transport;
    client->needs_barriers = welcome->welcome.needs_barriers;
    client->survives = welcome->welcome.survives;
    /* Its hub's orders and results must keep their order. */
    if (mdx_client_needs_barriers(client))
        mdx_slot_close(&client->channel.board);
    return mdx_client_map_layout(client, mdx_channel_take_descriptor(&client->channel));
}

modex_status_t mdx_client_await_welcome(struct mdx_client *client, struct mdx_wait *wait)
{
    struct mdx_frame welcome;
    modex_status_t status = mdx_channel_receive(&client->channel, &welcome, wait);
    return status == MODEX_OK ? mdx_client_take_welcome(client, &welcome) : status;
}

static modex_status_t send_to_hub(void *channel, const struct mdx_frame *frame,
                                  struct mdx_wait *wait)
{
    return mdx_channel_send(channel, frame, wait);
}

struct mdx_proxy mdx_client_proxy(struct mdx_client *client)
{
    return (struct mdx_proxy){&client->bootstrap.uplink,  &client->layout,
                              client->settings.round_max, client->channel.fd,
                              &client->channel,           send_to_hub};
}

modex_status_t mdx_proxy_report(struct mdx_client *client, modex_status_t status, const char *cause,
                                struct mdx_wait *wait)
{
    if (status == MODEX_OK || status == MODEX_INTERRUPTED || mdx_wait_is_over(wait))
        return status;
    struct mdx_fault fault = mdx_fault(status, false, "rank %d on %s: %s", client->rank,
                                       mdx_layout_where(&client->layout, client->rank), cause);
    struct mdx_frame frame = {
        .type = MDX_PROXY_FAILED, .fail.status = status, .body = mdx_text(fault.text)};
    return mdx_channel_send(&client->channel, &frame, wait);
}

modex_status_t mdx_proxy_serve(struct mdx_client *client, struct mdx_frame *frame,
                               struct mdx_wait *wait)
{
    for (;;) {
        modex_status_t status = mdx_channel_receive(&client->channel, frame, wait);
        if (status != MODEX_OK || !client->bootstrap.uplink.state || !mdx_proxy_is_order(frame))
            return status;
        struct mdx_proxy proxy = mdx_client_proxy(client);
        status = mdx_proxy_obey(&proxy, frame, wait);
        status = mdx_proxy_report(client, status, mdx_error(), wait);
        if (status != MODEX_OK)
            return status;
    }
}

void mdx_client_leave(struct mdx_client *client, bool goodbye)
{
    mdx_hub_thread_stop(&client->hub);
    mdx_channel_close(&client->channel);
    mdx_close(&client->hub_tie);
    mdx_bootstrap_close(&client->bootstrap, goodbye);
}
