/* The keys and values that checks exchange. Any rank can work out any other rank's. */
#ifndef MDX_CLI_CONFORM_SAMPLE_H
#define MDX_CLI_CONFORM_SAMPLE_H

#include "cli/conform/probe.h"

struct mdx_sample {
    int serial;     /* tells a rank's keys apart */
    int key_length; /* 0 for MDX_SHORT_KEY */
    bool twin;      /* the key differs from its twin's only in the last character */
    int edition;    /* changes the value, and not the key */
    int value_length;
    struct mdx_span literal; /* if its data is set, the value on every rank */
};

struct mdx_sample_key {
    char text[512];
};

struct mdx_sample_key mdx_sample_key(struct mdx_sample sample, int owner);
/* Letters and digits, valid until the next call. */
struct mdx_span mdx_sample_value(struct mdx_probe *probe, struct mdx_sample sample, int owner);

/* False if it is refused. */
bool mdx_sample_offer(struct mdx_probe *probe, struct mdx_sample sample);
/* A refusal fails the rule. */
void mdx_sample_put(struct mdx_probe *probe, struct mdx_sample sample);

/* Leaves the value in probe->received. */
bool mdx_sample_get(struct mdx_probe *probe, struct mdx_sample sample, int owner, bool expected);
/* Gets it. If it is not intact, mdx_error() says what "the value" then is: "cut to 9 bytes". */
bool mdx_sample_is_intact(struct mdx_probe *probe, struct mdx_sample sample, int owner);
/* Damage fails the rule. */
void mdx_sample_verify(struct mdx_probe *probe, struct mdx_sample sample, int owner);

/* The rank whose values we read. Half a job away, it is on another host in a block layout. */
static inline int mdx_sample_peer(const struct mdx_probe *probe)
{
    return (probe->rank + probe->size / 2) % probe->size;
}

#endif
