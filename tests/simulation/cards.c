/* The model of the cards: what each rank gives, and so what each table must hold. */
#include "simulation.h"

enum { SIZE_SPREAD = 40, CARD_ROOM = 1 << 17, KEYS = 3 };

static uint64_t hash_card(const struct simulation *simulation, int step, int member, int topic)
{
    return mix(simulation->seed << 24 ^ (uint64_t)(step << 16 | member << 8 | topic));
}

/* Half of the cards repeat themselves, so that some bundles are compressed and some are not. */
struct mdx_span card_bytes(const struct simulation *simulation, int step, int member, int topic)
{
    static uint8_t room[CARD_ROOM];
    uint64_t hash = hash_card(simulation, step, member, topic);
    size_t size = simulation->script.steps[step].size + hash % SIZE_SPREAD;
    for (size_t at = 0; at < size; at += sizeof hash)
        mdx_store64(room + at, hash >> 63 ? hash : mix(hash + at));
    return mdx_span(room, size);
}

/* A topic is a key in a fence, and a destination in an all-to-all. */
static int count_topics(const struct script *script, const struct step *step)
{
    return step->tag.kind == MDX_FENCE      ? KEYS
           : step->tag.kind == MDX_ALLTOALL ? script->groups[step->group].size
                                            : 1;
}

/* Sets all but the bytes, and says whether the member gives that card. */
static bool name_card(const struct simulation *simulation, int index, int member, int topic,
                      struct mdx_record *record)
{
    static const char *const keys[KEYS] = {"a", "seven..", "eight..."};
    const struct script *script = &simulation->script;
    struct mdx_tag tag = script->steps[index].tag;
    bool must = script->mishap == ROUND_IS_TOO_BIG && index == script->fateful_step;
    uint64_t form = must ? 2 : (hash_card(simulation, index, member, topic) >> 32) % 4;
    *record = (struct mdx_record){.rank = (uint32_t)member,
                                  .destination = tag.kind == MDX_ALLTOALL ? (uint32_t)topic : 0,
                                  .key = mdx_text(tag.kind == MDX_FENCE ? keys[topic] : ""),
                                  .scope = tag.kind == MDX_FENCE && form == 1 ? MDX_THIS_HOST
                                                                              : MDX_EVERYWHERE};
    return tag.kind == MDX_BROADCAST ? tag.root == record->rank
                                     : tag.kind != MDX_FINALIZE && form != 0;
}

void give_cards(const struct simulation *simulation, int step, int member,
                struct mdx_records *records)
{
    const struct script *script = &simulation->script;
    struct mdx_record record;
    for (int topic = 0; topic < count_topics(script, &script->steps[step]); topic++)
        if (name_card(simulation, step, member, topic, &record)) {
            record.card = card_bytes(simulation, step, member, topic);
            mdx_records_add(records, &record);
        }
}

static bool is_as_given(const struct host *host, int step, int member, int topic,
                        const struct mdx_table *table)
{
    const struct simulation *simulation = host->simulation;
    const struct script *script = &simulation->script;
    const int *members = script->groups[script->steps[step].group].members;
    struct mdx_record given;
    struct mdx_record found;
    bool expected = name_card(simulation, step, member, topic, &given) &&
                    (script->steps[step].tag.kind != MDX_ALLTOALL ||
                     script->host_of[members[topic]] == host->number);
    struct mdx_query query = mdx_query(given.rank, given.key, given.destination);
    if (!mdx_table_find(table, &query, &found))
        return !expected;
    if (given.scope == MDX_THIS_HOST && script->host_of[members[member]] != host->number)
        return expected && found.scope == MDX_WITHHELD && found.card.size == 0;
    return expected && found.scope != MDX_WITHHELD &&
           mdx_equal(found.card, card_bytes(simulation, step, member, topic));
}

void check_table(struct host *host, int step, const struct mdx_table *table)
{
    struct simulation *simulation = host->simulation;
    const struct script *script = &simulation->script;
    const struct group *group = &script->groups[script->steps[step].group];
    for (int member = 0; member < group->size; member++) {
        if (mdx_is_lost(&host->core, group->members[member]))
            continue;
        expect(simulation, simulation->arrived[step][group->members[member]],
               "step %d has ended on n%d without rank %d", step, host->number,
               group->members[member]);
        for (int topic = 0; topic < count_topics(script, &script->steps[step]); topic++)
            expect(simulation, is_as_given(host, step, member, topic, table),
                   "in step %d, n%d has card %d of member %d wrong", step, host->number, topic,
                   member);
    }
}
