#include "cli/conform/message.h"

#include <limits.h>
#include <stdio.h>

static const char mark[] = "@modex-conform ";

struct mdx_message_line mdx_message_format(enum mdx_message_kind kind, int rank, int number,
                                           const char *text)
{
    struct mdx_message_line line;
    line.size = (size_t)snprintf(line.text, sizeof line.text, "%s%d %d %d %s\n", mark, (int)kind,
                                 rank, number, mdx_escape(mdx_text(text)).text);
    return line;
}

bool mdx_message_parse(struct mdx_span line, struct mdx_message *message)
{
    struct mdx_span label;
    while (!mdx_skip(&line, mark))
        if (!mdx_read_span(&line, 1, &label))
            return false;
    int kind;
    if (!mdx_parse_int(mdx_read_token(&line, ' '), 0, MDX_MESSAGE_KINDS - 1, &kind) ||
        !mdx_parse_int(mdx_read_token(&line, ' '), -1, INT_MAX, &message->rank) ||
        !mdx_parse_int(mdx_read_token(&line, ' '), 0, INT_MAX, &message->number))
        return false;
    message->kind = (enum mdx_message_kind)kind;
    message->text = mdx_escape(mdx_read_token(&line, '\r')); /* as a terminal ends a line */
    return true;
}
