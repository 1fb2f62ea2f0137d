/* Single messages of PMI-1 and PMI-2, for the checks that go below put and get. */
#ifndef MDX_CLI_CONFORM_CLIENT_PMI_H
#define MDX_CLI_CONFORM_CLIENT_PMI_H

#include "cli/conform/probe.h"

/* Sends the request and returns its reply, whatever the rc. Valid until the next request. */
struct mdx_pmi_message mdx_probe_call(struct mdx_probe *probe, struct mdx_pmi_writer *request,
                                      const char *reply_name);
/* Adds a put to probe->channel.out without sending it. */
void mdx_probe_queue_put(struct mdx_probe *probe, const char *key, struct mdx_span value);
/* Sends the first `size` bytes of probe->channel.out in one write. */
void mdx_probe_send(struct mdx_probe *probe, size_t size);
/* Reads the reply to a put; false if it is a refusal. */
bool mdx_probe_put_accepted(struct mdx_probe *probe);
/* Appends the value of a reply to probe->received; false if the reply is a miss. */
bool mdx_probe_take_value(struct mdx_probe *probe, const struct mdx_pmi_message *reply);

#endif
