#include "format/step_record.h"

#include "format/base85.h"

enum { MARK = '\x1e', HEAD = 5, LINE_SIZE_MAX = 1024 };

void mdx_step_record_write(struct mdx_buffer *out, struct mdx_step_record record)
{
    uint8_t bytes[HEAD + MDX_STEP_BODY_MAX] = {(uint8_t)record.type};
    mdx_store32(bytes + 1, record.number);
    if (record.body.size > 0)
        memcpy(bytes + HEAD, record.body.data, record.body.size);
    mdx_write(out, mdx_span(&(uint8_t){MARK}, 1));
    mdx_base85_encode(out, mdx_span(bytes, HEAD + record.body.size));
    mdx_write(out, mdx_text("\n"));
}

static bool decode(struct mdx_span text, struct mdx_buffer *scratch, struct mdx_step_record *record)
{
    struct mdx_span type;
    scratch->size = 0;
    if (mdx_base85_decode(scratch, text) != MODEX_OK)
        return false;
    record->body = mdx_buffer_span(scratch);
    if (!mdx_read_span(&record->body, 1, &type) || !mdx_read32(&record->body, &record->number))
        return false;
    record->type = *type.data <= MDX_STEP_END ? (enum mdx_step_type) * type.data : MDX_STEP_TEXT;
    return record->type != MDX_STEP_TEXT && record->body.size <= MDX_STEP_BODY_MAX;
}

bool mdx_step_record_read(struct mdx_span *in, struct mdx_buffer *scratch,
                          struct mdx_step_record *record)
{
    if (in->size == 0)
        return false;
    struct mdx_span rest = mdx_span(in->data + 1, mdx_min(in->size, LINE_SIZE_MAX) - 1);
    struct mdx_span line;
    if (*in->data == MARK && !mdx_read_until(&rest, '\n', &line)) {
        if (in->size < LINE_SIZE_MAX)
            return false;
    } else if (*in->data == MARK && decode(line, scratch, record)) {
        mdx_advance(in, line.size + 2);
        return true;
    }
    rest = mdx_span(in->data + 1, in->size - 1);
    *record = (struct mdx_step_record){.body = {in->data, 1 + mdx_read_token(&rest, MARK).size}};
    mdx_advance(in, record->body.size);
    return true;
}
