#include "base/text.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>

bool mdx_read_decimal(struct mdx_span *in, uint64_t most, uint64_t *value)
{
    uint64_t number = 0;
    size_t length = 0;
    for (; length < in->size && in->data[length] >= '0' && in->data[length] <= '9'; length++)
        if (__builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, in->data[length] - '0', &number))
            return false;
    struct mdx_span digits;
    if (length == 0 || number > most || !mdx_read_span(in, length, &digits))
        return false;
    *value = number;
    return true;
}

bool mdx_parse_int(struct mdx_span text, int least, int most, int *value)
{
    bool negative = mdx_skip(&text, "-");
    uint64_t magnitude;
    if (!mdx_read_decimal(&text, UINT_MAX, &magnitude) || text.size > 0)
        return false;
    int64_t number = negative ? -(int64_t)magnitude : (int64_t)magnitude;
    if (number < least || number > most)
        return false;
    *value = (int)number;
    return true;
}

/* mbrtowc would follow the locale, which belongs to the program that we run in. */
size_t mdx_utf8_length(struct mdx_span text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text.size == 0 || text.data[0] < 0x80)
        return text.size > 0;
    uint8_t lead = text.data[0];
    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead > 0xf4 || length > text.size)
        return 0;
    uint32_t code = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text.data[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text.data[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(struct mdx_span character)
{
    uint8_t lead = character.data[0];
    return lead < 0x20 || lead == 0x7f || (lead == 0xc2 && character.data[1] < 0xa0);
}

void mdx_escape_into(char *out, size_t capacity, struct mdx_span text)
{
    enum { WIDEST = 4 };
    size_t at = 0;
    while (text.size > 0 && at + WIDEST + sizeof "..." <= capacity) {
        size_t length = mdx_utf8_length(text);
        if (length == 0 || is_control(text)) {
            at += (size_t)snprintf(out + at, capacity - at, "\\x%02x", text.data[0]);
            length = 1;
        } else {
            memcpy(out + at, text.data, length);
            at += length;
        }
        text = mdx_span(text.data + length, text.size - length);
    }
    snprintf(out + at, capacity - at, "%s", text.size ? "..." : "");
}

struct mdx_phrase mdx_escape(struct mdx_span text)
{
    struct mdx_phrase phrase;
    mdx_escape_into(phrase.text, sizeof phrase.text, text);
    return phrase;
}

struct mdx_phrase mdx_name_ranks(const int *ranks, size_t count)
{
    enum { TAIL_ROOM = 64 };
    struct mdx_phrase phrase;
    const size_t capacity = sizeof phrase.text;
    size_t at = (size_t)snprintf(phrase.text, capacity, count == 1 ? "rank " : "ranks ");
    size_t next = 0;
    while (next < count && at + TAIL_ROOM < capacity) {
        size_t first = next++;
        while (next < count && ranks[next] == ranks[next - 1] + 1)
            next++;
        at += (size_t)snprintf(phrase.text + at, capacity - at, "%s%d", first ? "," : "",
                               ranks[first]);
        if (next - first > 1)
            at += (size_t)snprintf(phrase.text + at, capacity - at, "-%d", ranks[next - 1]);
    }
    if (next < count)
        snprintf(phrase.text + at, capacity - at, " and %zu more", count - next);
    return phrase;
}

struct mdx_phrase mdx_name_signal(int signal)
{
#define NAMED(signal) [signal] = " (" #signal ")"
    static const char *const names[] = {
        NAMED(SIGHUP),  NAMED(SIGINT),   NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
        NAMED(SIGABRT), NAMED(SIGBUS),   NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
        NAMED(SIGSEGV), NAMED(SIGUSR2),  NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
        NAMED(SIGCHLD), NAMED(SIGCONT),  NAMED(SIGSTOP), NAMED(SIGTSTP), NAMED(SIGTTIN),
        NAMED(SIGTTOU), NAMED(SIGURG),   NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGVTALRM),
        NAMED(SIGPROF), NAMED(SIGWINCH), NAMED(SIGPOLL), NAMED(SIGPWR),  NAMED(SIGSYS)};
#undef NAMED
    struct mdx_phrase phrase;
    const char *name = (size_t)signal < MDX_COUNT(names) ? names[signal] : NULL;
    snprintf(phrase.text, sizeof phrase.text, "signal %d%s", signal, name ? name : "");
    return phrase;
}
