/* What only PMI-1 and PMI-2 have: advertised limits, and a byte stream. */
#include "cli/conform/checks.h"

#include "cli/conform/client_pmi.h"
#include "cli/conform/sample.h"

enum {
    LEAST_KEY_ROOM = 64,
    LEAST_VALUE_ROOM = 256,
    MOST_NAME_ROOM = 256,
    VALUE_LENGTH = 40,
    PAUSE_MS = 200,
    WINDOW = 8,
};

static const char *fault_of_maxes(const struct mdx_probe *probe)
{
    if (probe->name_room < 0 || probe->store.size >= (size_t)probe->name_room)
        return "the job's own name does not fit";
    if (probe->key_room < LEAST_KEY_ROOM || probe->value_room < LEAST_VALUE_ROOM)
        return "clients need 64 for keys and 256 for values";
    if ((probe->name_room | probe->key_room | probe->value_room) & 1)
        return "an odd limit breaks MPICH's segments";
    return NULL;
}

void mdx_check_maxes(struct mdx_probe *probe)
{
    const char *reason = fault_of_maxes(probe);
    enum mdx_message_kind verdict = reason ? MDX_FAIL : MDX_PASS;
    if (!reason && (probe->name_room > MOST_NAME_ROOM || probe->key_room > LEAST_KEY_ROOM)) {
        verdict = MDX_WARN;
        reason = "MPICH 4 takes room for names and keys away from values";
    }
    mdx_probe_conclude(probe, verdict, "kvsname_max=%d keylen_max=%d vallen_max=%d%s%s",
                       probe->name_room, probe->key_room, probe->value_room, reason ? ": " : "",
                       reason ? reason : "");
}

static struct mdx_sample sample_of(int serial)
{
    return (struct mdx_sample){.serial = serial, .value_length = VALUE_LENGTH};
}

static void queue_puts(struct mdx_probe *probe, int count)
{
    for (int serial = 0; serial < count; serial++)
        mdx_probe_queue_put(probe, mdx_sample_key(sample_of(serial), probe->rank).text,
                            mdx_sample_value(probe, sample_of(serial), probe->rank));
}

static void finish_puts(struct mdx_probe *probe, int count)
{
    mdx_probe_send(probe, probe->channel.out.size);
    for (int serial = 0; serial < count; serial++)
        if (!mdx_probe_put_accepted(probe))
            mdx_probe_conclude(probe, MDX_BROKEN, "a put is refused");
    mdx_probe_sync(probe);
    for (int serial = 0; serial < count; serial++)
        mdx_sample_verify(probe, sample_of(serial), mdx_sample_peer(probe));
}

void mdx_check_split_request(struct mdx_probe *probe)
{
    mdx_probe_sync(probe); /* so that the server has nothing else to do during the pause */
    mdx_probe_step(probe, "a put in two writes");
    queue_puts(probe, 1);
    mdx_probe_send(probe, probe->channel.out.size - VALUE_LENGTH / 2);
    mdx_sleep_ms(PAUSE_MS);
    finish_puts(probe, 1);
    mdx_probe_conclude(probe, MDX_PASS, "a put in two writes works");
}

void mdx_check_pipelining(struct mdx_probe *probe)
{
    mdx_probe_step(probe, "%d puts in one write", WINDOW);
    queue_puts(probe, WINDOW);
    finish_puts(probe, WINDOW);
    mdx_probe_conclude(probe, MDX_PASS, "%d puts in one write work", WINDOW);
}
