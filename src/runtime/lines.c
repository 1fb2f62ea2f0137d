#include "runtime/lines.h"

#include "base/clock.h"

enum {
    LINE_FEED_WAIT_MS = 20, /* for the second half of "\r\n" */
    BLOCKED_WAIT_MS = 1000, /* for a prompt's end, while that stops another rank */
};

void mdx_lines_init(struct mdx_lines *lines)
{
    *lines = (struct mdx_lines){.held_until = MDX_NEVER};
    TAILQ_INIT(&lines->queue);
}

static bool ends_line(int byte)
{
    return byte == '\n' || byte == '\r';
}

void mdx_lines_add(struct mdx_lines *lines, struct mdx_writer *writer, struct mdx_span bytes,
                   int64_t now)
{
    writer->closed = bytes.size == 0;
    bool is_open = writer->kept.size > writer->ended || (writer->last && !writer->kept.size);
    if (writer->closed && *writer->label && is_open)
        bytes = mdx_text("\n");
    size_t ended = bytes.size;
    while (ended > 0 && !ends_line(bytes.data[ended - 1]))
        ended--;
    if (ended > 0 || writer->kept.size == writer->ended)
        writer->since = now;
    size_t before = writer->kept.size;
    mdx_write(&writer->kept, bytes);
    lines->out.failed |= writer->kept.failed;
    if (ended > 0 && !writer->kept.failed)
        writer->ended = before + ended;
    if (writer->kept.size > 0 && !writer->queued) {
        TAILQ_INSERT_TAIL(&lines->queue, writer, link);
        writer->queued = true;
    }
}

static void write_labelled(struct mdx_buffer *out, const struct mdx_writer *writer, size_t size)
{
    const uint8_t *bytes = writer->kept.data;
    int last = writer->last;
    for (size_t at = 0, end = 0; at < size; at = end) {
        while (end < size && !ends_line(bytes[end++]))
            continue;
        if (last == 0 || last == '\n' || (last == '\r' && bytes[at] != '\n'))
            mdx_write(out, mdx_text(writer->label));
        mdx_write(out, mdx_span(bytes + at, end - at));
        last = bytes[end - 1];
    }
}

static void release(struct mdx_lines *lines)
{
    lines->holder = NULL;
    lines->held_until = MDX_NEVER;
}

static void pass_on(struct mdx_lines *lines, struct mdx_writer *writer, size_t size)
{
    if (size == 0)
        return;
    if (*writer->label)
        write_labelled(&lines->out, writer, size);
    else
        mdx_write(&lines->out, mdx_span(writer->kept.data, size));
    int last = writer->kept.data[size - 1];
    writer->last = last == '\n' ? 0 : last == '\r' ? last : ' ';
    if (writer->ended > 0) {
        release(lines);
        writer->cut = false;
    }
    if (last != '\n' && (last != '\r' || size == writer->kept.size))
        lines->holder = writer;
    writer->ended -= mdx_min(writer->ended, size);
    mdx_buffer_consume(&writer->kept, size);
    if (writer->kept.size > 0)
        return;
    mdx_buffer_clear(&writer->kept);
    TAILQ_REMOVE(&lines->queue, writer, link);
    writer->queued = false;
}

static bool is_full(const struct mdx_writer *writer)
{
    return writer->kept.size >= MDX_LINE_KEPT_MAX;
}

/* How long the others can wait for the holder. */
static int64_t patience(const struct mdx_lines *lines)
{
    int64_t ms = MDX_NEVER;
    const struct mdx_writer *writer;
    TAILQ_FOREACH (writer, &lines->queue, link) {
        if (writer == lines->holder || (writer->ended == 0 && !is_full(writer)))
            continue;
        if (lines->holder->last == '\r')
            return LINE_FEED_WAIT_MS;
        if (is_full(writer) && lines->held_for_prompt)
            return BLOCKED_WAIT_MS;
        ms = MDX_LINE_WAIT_MS;
    }
    return ms;
}

/* Returns whether the stream is still held. */
static bool serve_holder(struct mdx_lines *lines, int64_t now)
{
    struct mdx_writer *holder = lines->holder;
    bool was_awaited = lines->held_until != MDX_NEVER;
    bool line_ends = holder->ended > 0;
    pass_on(lines, holder,
            line_ends              ? holder->ended
            : holder->last == '\r' ? 0
                                   : holder->kept.size);
    if (!lines->holder)
        return false;
    int64_t ms = patience(lines);
    if (ms != MDX_NEVER && now + ms < lines->held_until)
        lines->held_until = now + ms;
    /* A bar that moves all the time must not hold the stream for ever. */
    bool has_had_its_turn =
        holder->last == '\r' && ((was_awaited && line_ends) || holder->kept.size > 0);
    if (now < lines->held_until && !holder->closed && !has_had_its_turn)
        return true;
    holder->cut = holder->last == ' ';
    if (*holder->label && holder->cut) {
        mdx_write(&lines->out, mdx_text("\n"));
        holder->last = 0;
    }
    release(lines);
    return false;
}

int64_t mdx_lines_progress(struct mdx_lines *lines, int64_t now)
{
    if (lines->holder && serve_holder(lines, now))
        return lines->held_until;
    /* All whole lines first, since an open one holds up whatever comes after it. */
    struct mdx_writer *open = NULL;
    int64_t next = MDX_NEVER;
    for (struct mdx_writer *writer = TAILQ_FIRST(&lines->queue), *following; writer;
         writer = following) {
        following = TAILQ_NEXT(writer, link);
        pass_on(lines, writer, writer->ended);
        if (lines->holder)
            return now;
        bool shows = writer->prompts && !writer->cut && writer->kept.size > 0;
        int64_t due = is_full(writer) ? now : shows ? writer->since + MDX_PROMPT_MS : MDX_NEVER;
        if (due < next) {
            next = due;
            open = writer;
        }
    }
    if (!open || next > now)
        return next;
    lines->held_for_prompt = !is_full(open);
    pass_on(lines, open, open->kept.size);
    return now;
}

void mdx_lines_finish(struct mdx_lines *lines)
{
    while (mdx_lines_progress(lines, 0) == 0)
        continue;
    for (struct mdx_writer *writer; (writer = TAILQ_FIRST(&lines->queue));)
        pass_on(lines, writer, writer->kept.size);
}
