#include "cli/conform/sample.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

struct mdx_sample_key mdx_sample_key(struct mdx_sample sample, int owner)
{
    struct mdx_sample_key key;
    size_t length = mdx_min(mdx_max((size_t)sample.key_length, MDX_SHORT_KEY), sizeof key.text - 1);
    size_t used = (size_t)snprintf(key.text, sizeof key.text, "k%x-%x-", (unsigned)owner,
                                   (unsigned)sample.serial);
    memset(key.text + used, 'x', sizeof key.text - used);
    key.text[length - 1] = sample.twin ? 'b' : 'a';
    key.text[length] = '\0';
    return key;
}

struct mdx_span mdx_sample_value(struct mdx_probe *probe, struct mdx_sample sample, int owner)
{
    static const char alphabet[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    if (sample.literal.data)
        return sample.literal;
    unsigned short state[3] = {(unsigned short)owner, (unsigned short)sample.serial,
                               (unsigned short)(2 * sample.edition + sample.twin)};
    size_t length = (size_t)sample.value_length;
    uint8_t *value = mdx_buffer_reserve(&probe->sample, length);
    if (!value)
        mdx_probe_conclude(probe, MDX_BROKEN, "the probe is out of memory");
    for (size_t i = 0; i < length; i++)
        value[i] = (uint8_t)alphabet[(size_t)nrand48(state) % (sizeof alphabet - 1)];
    return mdx_span(value, length);
}

bool mdx_sample_offer(struct mdx_probe *probe, struct mdx_sample sample)
{
    return probe->client->put(probe, mdx_sample_key(sample, probe->rank).text,
                              mdx_sample_value(probe, sample, probe->rank));
}

void mdx_sample_put(struct mdx_probe *probe, struct mdx_sample sample)
{
    if (!mdx_sample_offer(probe, sample))
        mdx_probe_conclude(probe, MDX_FAIL, "a put of %zu bytes is refused",
                           mdx_sample_value(probe, sample, probe->rank).size);
}

bool mdx_sample_get(struct mdx_probe *probe, struct mdx_sample sample, int owner, bool expected)
{
    mdx_buffer_clear(&probe->received);
    bool found = probe->client->get(probe, owner, mdx_sample_key(sample, owner).text, expected);
    mdx_probe_require(probe, mdx_buffer_status(&probe->received), mdx_error());
    return found;
}

bool mdx_sample_is_intact(struct mdx_probe *probe, struct mdx_sample sample, int owner)
{
    bool found = mdx_sample_get(probe, sample, owner, true);
    struct mdx_span sent = mdx_sample_value(probe, sample, owner);
    struct mdx_span got = mdx_buffer_span(&probe->received);
    size_t same = 0;
    while (same < sent.size && same < got.size && sent.data[same] == got.data[same])
        same++;
    if (!found)
        mdx_set_error("lost");
    else if (same == got.size && same < sent.size)
        mdx_set_error("cut to %zu bytes", same);
    else if (same < got.size)
        mdx_set_error("changed at offset %zu", same);
    return found && mdx_equal(sent, got);
}

void mdx_sample_verify(struct mdx_probe *probe, struct mdx_sample sample, int owner)
{
    if (!mdx_sample_is_intact(probe, sample, owner))
        mdx_probe_conclude(probe, MDX_FAIL, "a value of %zu bytes from rank %d to rank %d is %s",
                           mdx_sample_value(probe, sample, owner).size, owner, probe->rank,
                           mdx_error());
}
