#include "format/question.h"

void mdx_ask_write(struct mdx_buffer *out, const struct mdx_ask *ask)
{
    mdx_write32(out, ask->question);
    mdx_write64(out, ask->scope.group);
    mdx_write32(out, ask->scope.door);
    mdx_write32(out, ask->scope.handle);
    mdx_write32(out, ask->timeout_ms);
    mdx_write32(out, (uint32_t)ask->process);
    mdx_write_string(out, ask->key);
    mdx_write(out, ask->value);
}

bool mdx_ask_read(struct mdx_span in, struct mdx_ask *ask)
{
    uint32_t question;
    uint32_t process;
    *ask = (struct mdx_ask){0};
    if (!mdx_read32(&in, &question) || !mdx_read64(&in, &ask->scope.group) ||
        !mdx_read32(&in, &ask->scope.door) || !mdx_read32(&in, &ask->scope.handle) ||
        !mdx_read32(&in, &ask->timeout_ms) || !mdx_read32(&in, &process) ||
        !mdx_read_until(&in, '\0', &ask->key))
        return false;
    ask->question = (enum mdx_question)question;
    ask->process = (int)process;
    ask->value = in;
    return true;
}

modex_status_t mdx_launcher_can_answer(const struct mdx_ask *ask)
{
    if (ask->question == MDX_SPAWN)
        return mdx_needs_links("starting processes");
    if (!mdx_question_is_name(ask->question))
        return mdx_needs_links("fetching a card from another host");
    if (ask->question == MDX_NAME_AWAIT)
        return mdx_needs_links("waiting for a name");
    if (ask->scope.door == MDX_DOOR_PMIX &&
        ask->scope.handle & (MDX_RANGE_MASK | MDX_NAME_READ_ONCE | MDX_NAME_ALL_OWN))
        return mdx_needs_links("a PMIx name with a range, or for one reader,");
    return mdx_contains(ask->value, '\0') ? mdx_needs_links("a name whose value holds NUL")
                                          : MODEX_OK;
}

struct mdx_ask mdx_frame_question(const struct mdx_frame *frame)
{
    struct mdx_ask ask = {.question = (enum mdx_question)frame->ask.question,
                          .timeout_ms = frame->ask.timeout_ms,
                          .value = frame->body};
    ask.key = mdx_read_token(&ask.value, '\0');
    return ask;
}
