/* What the key-value store keeps, and what it does past its limits. */
#include "cli/conform/checks.h"

#include "base/error.h"
#include "cli/conform/sample.h"

enum {
    ROUNDS = 3,
    SHORT_VALUE = 24,
    STEP_DELIVERY_MS = 3, /* Hydra drops the output that it still holds when a request kills it */
};
static const int exchanged_lengths[] = {1, 2, 3, 100, 255};

static struct mdx_sample exchanged(int serial)
{
    return (struct mdx_sample){
        .serial = serial,
        .value_length = exchanged_lengths[(size_t)serial % MDX_COUNT(exchanged_lengths)]};
}

/* Each round reads the earlier rounds' values again. */
void mdx_check_exchange(struct mdx_probe *probe)
{
    int count = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < MDX_COUNT(exchanged_lengths); i++)
            mdx_sample_put(probe, exchanged(count++));
        mdx_probe_sync(probe);
        for (int owner = 0; owner < probe->size; owner++)
            for (int serial = 0; serial < count; serial++)
                mdx_sample_verify(probe, exchanged(serial), owner);
    }
    mdx_probe_conclude(probe, MDX_PASS, "%d values from each rank reach every rank, in %d rounds",
                       count, ROUNDS);
}

void mdx_check_missing_key(struct mdx_probe *probe)
{
    const struct mdx_sample present = {.value_length = SHORT_VALUE};
    const struct mdx_sample absent = {.serial = 1};
    mdx_sample_put(probe, present);
    mdx_probe_sync(probe);
    mdx_probe_step(probe, "a key that nobody put");
    if (mdx_sample_get(probe, absent, mdx_sample_peer(probe), false))
        mdx_probe_conclude(probe, MDX_FAIL, "a key that nobody put is found, with \"%s\"",
                           mdx_escape(mdx_buffer_span(&probe->received)).text);
    mdx_probe_step(probe, "the get after a miss");
    mdx_sample_verify(probe, present, mdx_sample_peer(probe));
    mdx_probe_conclude(probe, MDX_PASS, "a miss is answered, and the next get works");
}

enum winner { LAST_WINS, FIRST_WINS, SECOND_REFUSED };
static const char *const winners[] = {"wins", "is ignored", "is refused"};

/* The second value is the shorter, to show a store that writes over the first in place. */
static enum winner put_again(struct mdx_probe *probe, struct mdx_sample first)
{
    struct mdx_sample second = {.serial = first.serial, .edition = 1, .value_length = SHORT_VALUE};
    int peer = mdx_sample_peer(probe);
    bool accepted = mdx_sample_offer(probe, second);
    mdx_probe_sync(probe);
    if (accepted && mdx_sample_is_intact(probe, second, peer))
        return LAST_WINS;
    if (!mdx_sample_is_intact(probe, first, peer))
        mdx_probe_conclude(probe, MDX_FAIL, "a key put twice has %s",
                           accepted ? "neither value" : "lost its value to a refused put");
    return accepted ? FIRST_WINS : SECOND_REFUSED;
}

void mdx_check_duplicate_key(struct mdx_probe *probe)
{
    const struct mdx_sample unread = {.serial = 0, .value_length = 2 * SHORT_VALUE};
    const struct mdx_sample read = {.serial = 1, .value_length = 2 * SHORT_VALUE};
    mdx_sample_put(probe, unread);
    mdx_sample_put(probe, read);
    enum winner before = put_again(probe, unread);
    mdx_sample_verify(probe, read, mdx_sample_peer(probe));
    mdx_probe_sync(probe);
    enum winner after = put_again(probe, read);
    if (before == LAST_WINS && after == LAST_WINS)
        mdx_probe_conclude(probe, MDX_PASS, "the last put wins");
    mdx_probe_conclude(probe, MDX_WARN, "a second put %s before a fence, and %s after a get",
                       winners[before], winners[after]);
}

/* A refusal ends the climb with MDX_WARN, and the checker decides whether it came too early. */
static void try_rung(struct mdx_probe *probe, const struct mdx_sample *samples, size_t count)
{
    size_t accepted = 0;
    mdx_sleep_ms(STEP_DELIVERY_MS);
    while (accepted < count && mdx_sample_offer(probe, samples[accepted]))
        accepted++;
    mdx_probe_sync(probe);
    const char *subject = probe->subject.text;
    if (accepted < count && mdx_sample_get(probe, samples[accepted], probe->rank, false))
        mdx_probe_conclude(probe, MDX_FAIL, "%s is refused, yet stored", subject);
    if (accepted < count)
        mdx_probe_conclude(probe, MDX_WARN, "%s is refused", subject);
    for (size_t i = 0; i < count; i++)
        if (!mdx_sample_is_intact(probe, samples[i], mdx_sample_peer(probe)))
            mdx_probe_conclude(probe, MDX_FAIL, "%s is accepted, and the value silently %s",
                               subject, mdx_error());
}

static void try_key(struct mdx_probe *probe, int serial)
{
    const struct mdx_sample twins[] = {
        {.serial = serial, .key_length = probe->length, .value_length = SHORT_VALUE},
        {.serial = serial, .key_length = probe->length, .value_length = SHORT_VALUE, .twin = true},
    };
    mdx_probe_step(probe, "a key of %d bytes", probe->length);
    try_rung(probe, twins, MDX_COUNT(twins));
}

static void try_value(struct mdx_probe *probe, int serial)
{
    const struct mdx_sample sample = {
        .serial = serial, .key_length = probe->ladder.key_length, .value_length = probe->length};
    mdx_probe_step(probe, "a put of %d bytes", probe->length);
    try_rung(probe, &sample, 1);
}

/* Upwards, and no further than the first failure: the connection may be out of step after it. */
static void climb(struct mdx_probe *probe, void (*try_length)(struct mdx_probe *, int))
{
    const struct mdx_ladder *ladder = &probe->ladder;
    probe->length = ladder->first;
    for (int serial = 0;; serial++) {
        try_length(probe, serial);
        if (probe->length >= ladder->last)
            mdx_probe_conclude(probe, MDX_PASS, "%s works", probe->subject.text);
        int left = ladder->last - probe->length;
        probe->length += left < ladder->step ? left : ladder->step;
    }
}

void mdx_check_key_lengths(struct mdx_probe *probe)
{
    climb(probe, try_key);
}

void mdx_check_value_lengths(struct mdx_probe *probe)
{
    size_t overhead = strlen("cmd=put kvsname= key= value=\n") + probe->store.size;
    mdx_probe_tell(probe, MDX_PUT_OVERHEAD, (int)overhead, "");
    climb(probe, try_value);
}

void mdx_check_empty_value(struct mdx_probe *probe)
{
    const struct mdx_sample empty = {.value_length = 0};
    mdx_probe_step(probe, "an empty value");
    try_rung(probe, &empty, 1);
    mdx_probe_conclude(probe, MDX_PASS, "it comes back empty");
}
