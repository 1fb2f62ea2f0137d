/* Which bytes survive in a value. */
#include "cli/conform/checks.h"

#include "base/error.h"
#include "cli/conform/sample.h"

enum { BYTE_VALUES = 256, PATTERN_SIZE = 6 };

typedef bool byte_filter(enum mdx_protocol protocol, int byte);

static bool is_visible(int byte)
{
    return byte > ' ' && byte <= '~';
}

static bool is_required(enum mdx_protocol protocol, int byte)
{
    return protocol == MDX_PROTOCOL_PMIX ||
           (is_visible(byte) && !(protocol == MDX_PROTOCOL_PMI2 && byte == ';'));
}

static bool is_other(enum mdx_protocol protocol, int byte)
{
    return !is_visible(byte) && byte != ' ' && byte != '\0' &&
           !(protocol == MDX_PROTOCOL_PMI1 && byte == '\n');
}

/* The byte first, doubled and last. The sample borrows `pattern`. */
static struct mdx_sample sample_of(struct mdx_probe *probe, int byte, uint8_t *pattern)
{
    memset(pattern, byte, PATTERN_SIZE);
    pattern[1] = 'a';
    pattern[4] = 'b';
    mdx_probe_step(probe, "byte 0x%02x", (unsigned)byte);
    return (struct mdx_sample){.serial = byte, .literal = mdx_span(pattern, PATTERN_SIZE)};
}

static void list_bytes(struct mdx_buffer *out, const bool *listed)
{
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        if (!listed[byte])
            continue;
        int first = byte;
        while (byte + 1 < BYTE_VALUES && listed[byte + 1])
            byte++;
        mdx_printf(out, " 0x%02x", (unsigned)first);
        if (byte > first)
            mdx_printf(out, "-0x%02x", (unsigned)byte);
    }
}

static void check_alphabet(struct mdx_probe *probe, byte_filter *wanted,
                           enum mdx_message_kind on_loss)
{
    uint8_t pattern[PATTERN_SIZE];
    bool lost[BYTE_VALUES] = {false};
    int count = 0;
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        if (wanted(probe->protocol, byte)) {
            lost[byte] = !mdx_sample_offer(probe, sample_of(probe, byte, pattern));
            count++;
        }
    mdx_probe_step(probe, "the fence that carries them all");
    mdx_probe_sync(probe);
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        if (wanted(probe->protocol, byte) && !lost[byte])
            lost[byte] = !mdx_sample_is_intact(probe, sample_of(probe, byte, pattern),
                                               mdx_sample_peer(probe));
    struct mdx_buffer list = {0};
    list_bytes(&list, lost);
    mdx_probe_require(probe, mdx_buffer_status(&list), mdx_error());
    if (list.size > 0)
        mdx_probe_conclude(probe, on_loss, "these do not survive:%s", (const char *)list.data);
    mdx_probe_conclude(probe, MDX_PASS, "all %d survive", count);
}

void mdx_check_bytes(struct mdx_probe *probe)
{
    check_alphabet(probe, is_required, MDX_FAIL);
}

void mdx_check_other_bytes(struct mdx_probe *probe)
{
    check_alphabet(probe, is_other, MDX_WARN);
}

/* The first has the shape of Open MPI 4's last segment. The most dangerous comes last. */
void mdx_check_spaces(struct mdx_probe *probe)
{
    static const char *const values[] = {"abc -", "a b=c  d", "abc ", " abc"};
    for (size_t i = 0; i < MDX_COUNT(values); i++) {
        struct mdx_sample sample = {.serial = (int)i, .literal = mdx_text(values[i])};
        mdx_probe_step(probe, "\"%s\"", values[i]);
        if (!mdx_sample_offer(probe, sample))
            mdx_probe_conclude(probe, MDX_WARN, "\"%s\" is refused", values[i]);
        mdx_probe_sync(probe);
        if (!mdx_sample_is_intact(probe, sample, mdx_sample_peer(probe)))
            mdx_probe_conclude(probe, MDX_WARN, "\"%s\" is %s", values[i], mdx_error());
    }
    mdx_probe_conclude(probe, MDX_PASS, "they survive first, last and inside");
}
