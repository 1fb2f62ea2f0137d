#include "format/pmi.h"

#include "base/error.h"
#include "base/text.h"

#include <stdio.h>

static enum mdx_step read_line(struct mdx_span *in, size_t most, struct mdx_span *line)
{
    struct mdx_span rest = *in;
    if (!mdx_read_until(&rest, '\n', line))
        return in->size > most ? MDX_TOO_LONG : MDX_NEED_MORE;
    if (line->size > most)
        return MDX_TOO_LONG;
    *in = rest;
    return MDX_MESSAGE;
}

static void skip_spaces(struct mdx_span *in)
{
    while (mdx_skip(in, " "))
        continue;
}

/* Slurm pads the length on one side, and Hydra on the other. */
static enum mdx_step read_frame(struct mdx_span *in, size_t most, struct mdx_span *body)
{
    struct mdx_span rest = *in;
    struct mdx_span prefix;
    uint64_t length;
    if (!mdx_read_span(&rest, MDX_PMI2_PREFIX, &prefix))
        return MDX_NEED_MORE;
    skip_spaces(&prefix);
    if (!mdx_read_decimal(&prefix, MDX_PMI2_BODY_MAX, &length))
        return MDX_MALFORMED;
    skip_spaces(&prefix);
    if (prefix.size > 0)
        return MDX_MALFORMED;
    if (length > most)
        return MDX_TOO_LONG;
    if (!mdx_read_span(&rest, (size_t)length, body))
        return MDX_NEED_MORE;
    *in = rest;
    return MDX_MESSAGE;
}

enum mdx_step mdx_pmi_step(struct mdx_span *in, enum mdx_pmi_dialect dialect, size_t most,
                           struct mdx_pmi_message *message)
{
    message->dialect = dialect;
    return dialect == MDX_PMI2 ? read_frame(in, most, &message->fields)
                               : read_line(in, most, &message->fields);
}

static bool runs_to_end(enum mdx_pmi_dialect dialect, struct mdx_span rest)
{
    return dialect == MDX_PMI1_REQUEST &&
           (mdx_skip(&rest, "value=") || mdx_skip(&rest, "message="));
}

bool mdx_pmi_next_field(struct mdx_pmi_message *message, struct mdx_span *name,
                        struct mdx_span *value)
{
    struct mdx_span *rest = &message->fields;
    if (message->dialect != MDX_PMI2)
        skip_spaces(rest);
    if (rest->size == 0)
        return false;
    struct mdx_span field = *rest;
    if (runs_to_end(message->dialect, *rest))
        rest->size = 0;
    else
        field = mdx_read_token(rest, message->dialect == MDX_PMI2 ? ';' : ' ');
    *name = field;
    *value = mdx_read_until(&field, '=', name) ? field : mdx_span(NULL, 0);
    return true;
}

struct mdx_span mdx_pmi_field(const struct mdx_pmi_message *message, const char *name)
{
    struct mdx_pmi_message rest = *message;
    struct mdx_span found;
    struct mdx_span value;
    while (mdx_pmi_next_field(&rest, &found, &value))
        if (value.data && mdx_is(found, name))
            return value;
    return mdx_span(NULL, 0);
}

bool mdx_pmi_succeeded(const struct mdx_pmi_message *message)
{
    struct mdx_span code = mdx_pmi_field(message, "rc");
    return !code.data || mdx_is(code, "0");
}

static bool ends_field(enum mdx_pmi_dialect dialect, uint8_t byte)
{
    return byte == '\0' || byte == (dialect == MDX_PMI2 ? ';' : '\n');
}

bool mdx_pmi_can_carry(enum mdx_pmi_dialect dialect, struct mdx_span value)
{
    return !mdx_contains(value, '\0') && !mdx_contains(value, dialect == MDX_PMI2 ? ';' : '\n');
}

struct mdx_pmi_writer mdx_pmi_begin(struct mdx_buffer *out, enum mdx_pmi_dialect dialect,
                                    const char *command)
{
    struct mdx_pmi_writer writer = {out, dialect, out->size};
    if (dialect == MDX_PMI2)
        mdx_write_zeros(out, MDX_PMI2_PREFIX);
    mdx_pmi_add_text(&writer, "cmd", command);
    return writer;
}

/* Each field brings its separator; mdx_pmi_end turns a line's last one into the newline. */
void mdx_pmi_add(struct mdx_pmi_writer *writer, const char *name, struct mdx_span value)
{
    mdx_write(writer->out, mdx_text(name));
    mdx_write(writer->out, mdx_text("="));
    mdx_write(writer->out, value);
    mdx_write(writer->out, mdx_text(writer->dialect == MDX_PMI2 ? ";" : " "));
}

void mdx_pmi_add_text(struct mdx_pmi_writer *writer, const char *name, const char *value)
{
    mdx_pmi_add(writer, name, mdx_text(value));
}

void mdx_pmi_add_number(struct mdx_pmi_writer *writer, const char *name, long value)
{
    char text[24];
    snprintf(text, sizeof text, "%ld", value);
    mdx_pmi_add_text(writer, name, text);
}

void mdx_pmi_add_prose(struct mdx_pmi_writer *writer, const char *name, struct mdx_span prose)
{
    mdx_pmi_add(writer, name, prose);
    if (writer->out->failed)
        return;
    uint8_t *text = writer->out->data + writer->out->size - 1 - prose.size;
    for (size_t i = 0; i < prose.size; i++)
        if (ends_field(writer->dialect, text[i]) || text[i] == '\\' ||
            (writer->dialect != MDX_PMI2 && text[i] == ' '))
            text[i] = '_';
}

modex_status_t mdx_pmi_end(struct mdx_pmi_writer *writer)
{
    struct mdx_buffer *out = writer->out;
    if (out->failed)
        return mdx_no_memory();
    if (writer->dialect != MDX_PMI2) {
        out->data[out->size - 1] = '\n';
        return MODEX_OK;
    }
    size_t length = out->size - writer->start - MDX_PMI2_PREFIX;
    if (length > MDX_PMI2_BODY_MAX) {
        out->size = writer->start;
        return mdx_fail(MODEX_TOO_BIG, "a PMI-2 message holds at most %d bytes", MDX_PMI2_BODY_MAX);
    }
    char prefix[MDX_PMI2_PREFIX + 1];
    snprintf(prefix, sizeof prefix, "%-6zu", length);
    memcpy(out->data + writer->start, prefix, MDX_PMI2_PREFIX);
    return MODEX_OK;
}
