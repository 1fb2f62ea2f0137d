/* What a launcher says about hosts, against where the ranks really are. */
#include "cli/conform/checks.h"

#include "base/identity.h"
#include "cli/conform/client_pmi.h"
#include "cli/conform/sample.h"

#include <stdio.h>
#include <stdlib.h>

enum { ATTRIBUTE_DELAY_MS = 200 };

/* The boot id, since containers on one host share it but have host names of their own. */
static struct mdx_host_name host_mark(void)
{
    struct mdx_host_name mark = mdx_this_host();
    struct mdx_host_name boot;
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file && fgets(boot.text, sizeof boot.text, file)) {
        boot.text[strcspn(boot.text, "\n")] = '\0';
        mark = boot;
    }
    if (file)
        fclose(file);
    return mark;
}

static bool *new_rank_set(struct mdx_probe *probe)
{
    bool *set = calloc((size_t)probe->size, sizeof *set);
    if (!set)
        mdx_probe_conclude(probe, MDX_BROKEN, "the probe is out of memory");
    return set;
}

static bool *find_real_local_peers(struct mdx_probe *probe)
{
    struct mdx_host_name mark = host_mark();
    struct mdx_sample sample = {.literal = mdx_text(mark.text)};
    bool *is_local = new_rank_set(probe);
    mdx_sample_put(probe, sample);
    mdx_probe_sync(probe);
    for (int rank = 0; rank < probe->size; rank++) {
        if (!mdx_sample_get(probe, sample, rank, true))
            mdx_probe_conclude(probe, MDX_FAIL, "a value from rank %d is lost", rank);
        is_local[rank] = mdx_equal(mdx_buffer_span(&probe->received), sample.literal);
    }
    return is_local;
}

/* The lowest rank that is in `set` and not in `other`, or -1. */
static int first_only_in(const struct mdx_probe *probe, const bool *set, const bool *other)
{
    for (int rank = 0; rank < probe->size; rank++)
        if (set[rank] && !other[rank])
            return rank;
    return -1;
}

/* Ranks wrongly kept apart are only slower; those wrongly joined look for shared memory in vain. */
void mdx_check_mapping(struct mdx_probe *probe)
{
    struct mdx_phrase reason = {""};
    bool *said = new_rank_set(probe);
    if (!probe->client->local_peers(probe, said, &reason))
        mdx_probe_conclude(probe, MDX_WARN, "the launcher gives none");
    struct mdx_phrase text = mdx_escape(mdx_buffer_span(&probe->received));
    bool *real = find_real_local_peers(probe);
    int joined = first_only_in(probe, said, real);
    int parted = first_only_in(probe, real, said);
    if (joined >= 0)
        mdx_probe_conclude(probe, MDX_FAIL, "\"%.200s\" joins ranks %d and %d, on different hosts",
                           text.text, probe->rank, joined);
    if (parted >= 0)
        mdx_probe_conclude(probe, MDX_WARN, "\"%.200s\" parts ranks %d and %d, on one host",
                           text.text, probe->rank, parted);
    if (reason.text[0])
        mdx_probe_conclude(probe, MDX_WARN, "\"%.200s\" is right, but %s", text.text, reason.text);
    mdx_probe_conclude(probe, MDX_PASS, "\"%.200s\" matches where the ranks run", text.text);
}

static void put_attribute(struct mdx_probe *probe, const char *key, struct mdx_span value)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, "info-putnodeattr");
    mdx_pmi_add_text(&request, "key", key);
    mdx_pmi_add(&request, "value", value);
    struct mdx_pmi_message reply = mdx_probe_call(probe, &request, "info-putnodeattr-response");
    if (!mdx_pmi_succeeded(&reply))
        mdx_probe_conclude(probe, MDX_FAIL, "a put is refused");
}

static bool await_attribute(struct mdx_probe *probe, const char *key)
{
    struct mdx_pmi_writer request = mdx_pmi_request(&probe->channel, "info-getnodeattr");
    mdx_pmi_add_text(&request, "key", key);
    mdx_pmi_add_text(&request, "wait", "TRUE");
    struct mdx_pmi_message reply = mdx_probe_call(probe, &request, "info-getnodeattr-response");
    mdx_buffer_clear(&probe->received);
    return mdx_probe_take_value(probe, &reply);
}

/* Whether we are the first of those that share our host both really and in the launcher's view. */
static bool is_leader(struct mdx_probe *probe)
{
    struct mdx_phrase reason;
    bool *said = new_rank_set(probe);
    bool *real = find_real_local_peers(probe);
    bool has_mapping = probe->client->local_peers(probe, said, &reason);
    int first = 0;
    while (first < probe->rank && !(real[first] && (said[first] || !has_mapping)))
        first++;
    free(said);
    free(real);
    return first == probe->rank;
}

/* Each host's leader puts the host's mark late, under the key that all hosts use. */
void mdx_check_node_attributes(struct mdx_probe *probe)
{
    static const char key[] = "modex-conform";
    struct mdx_host_name mark = host_mark();
    if (is_leader(probe)) {
        mdx_sleep_ms(ATTRIBUTE_DELAY_MS);
        put_attribute(probe, key, mdx_text(mark.text));
    }
    if (!await_attribute(probe, key))
        mdx_probe_conclude(probe, MDX_FAIL, "a get with wait=TRUE does not wait for the put");
    mdx_probe_sync(probe); /* by now every host has put */
    if (!await_attribute(probe, key) || !mdx_is(mdx_buffer_span(&probe->received), mark.text))
        mdx_probe_conclude(probe, MDX_FAIL, "rank %d does not read what its own host put",
                           probe->rank);
    mdx_probe_conclude(probe, MDX_PASS, "each rank reads its own host's, with no fence");
}
