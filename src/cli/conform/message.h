/* The lines in which a probe tells the checker what it found. They travel on standard output, the
 * one way back that every launcher offers and that does not depend on the service under test. */
#ifndef MDX_CLI_CONFORM_MESSAGE_H
#define MDX_CLI_CONFORM_MESSAGE_H

#include "base/text.h"

enum mdx_message_kind {
    /* Verdicts, from best to worst. */
    MDX_PASS,
    MDX_SKIP,
    MDX_WARN,
    MDX_FAIL,
    MDX_BROKEN, /* no answer, or one that ends the conversation */

    MDX_STARTED,
    MDX_AGREED, /* the server has accepted our version of PMI */
    MDX_STEP,   /* what comes next, in case that kills the job */
    MDX_KEY_ROOM,
    MDX_VALUE_ROOM,
    MDX_PUT_OVERHEAD,
    MDX_MESSAGE_KINDS,
};

struct mdx_message {
    enum mdx_message_kind kind;
    int rank; /* -1 before it is known */
    int number;
    struct mdx_phrase text;
};

struct mdx_message_line {
    char text[sizeof(struct mdx_phrase) + 64];
    size_t size;
};

struct mdx_message_line mdx_message_format(enum mdx_message_kind kind, int rank, int number,
                                           const char *text);
/* Passes over a label that the launcher put in front. */
MDX_MUST_USE bool mdx_message_parse(struct mdx_span line, struct mdx_message *message);

#endif
