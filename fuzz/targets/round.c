/* Several hosts' hubs, without their sockets: ranks arrive in any order, hosts fail and leave, and
 * each verdict and table is compared with a model. */
#include "base/descriptor.h"
#include "base/sealed.h"
#include "format/table.h"
#include "hub/assembly.h"
#include "hub/verdict.h"
#include "support.h"

enum { RANKS_MAX = 5, HOSTS_MAX = 3, CARD_MAX = 40, ROOMY = 1 << 20 };
/* A card's topic is its key's index in a fence, its destination in an all-to-all, else 0. */
static const char *const keys[RANKS_MAX] = {"a", "b", "seven..", "eight...", "a longer key"};

struct card {
    bool given, local;
    struct mdx_span bytes;
};

struct host {
    struct mdx_buffer layout_bytes;
    struct mdx_layout layout;
    struct mdx_round round;
    /* The model: */
    int missing;
    struct mdx_tag tag;
    size_t card_bytes, record_bytes;
    enum mdx_kind ending; /* MDX_FAULT, MDX_LEAVE or 0 */
    uint64_t ended_at;
};

struct job {
    struct mdx_span choices;
    int size, host_count;
    int host_of[RANKS_MAX];
    struct host hosts[HOSTS_MAX];
    struct mdx_codec codec;
    uint64_t size_max;
    uint32_t exchanges;
    /* The model of the open round: */
    struct mdx_tag plan;
    bool arrived[RANKS_MAX];
    struct card cards[RANKS_MAX][RANKS_MAX];
};

static int choose_below(struct job *job, int count)
{
    return (int)choose(&job->choices, (uint64_t)count);
}

static struct mdx_tag choose_tag(struct job *job)
{
    struct mdx_tag tag = {.kind = (enum mdx_kind)(MDX_FENCE + choose_below(job, MDX_FINALIZE))};
    tag.door = (enum mdx_door)choose_below(job, MDX_DOOR_COUNT);
    tag.handle = (uint32_t)choose_below(job, 2);
    tag.root = tag.kind == MDX_BROADCAST ? (uint32_t)choose_below(job, job->size) : 0;
    return tag;
}

static void open_round(struct job *job)
{
    job->plan = choose_tag(job);
    memset(job->arrived, 0, sizeof job->arrived);
    memset(job->cards, 0, sizeof job->cards);
    for (struct host *host = job->hosts; host < job->hosts + job->host_count; host++) {
        mdx_round_reset(&host->round);
        host->missing = host->layout.local_size;
        host->card_bytes = host->record_bytes = 0;
    }
}

static void add_roster(const struct job *job, struct mdx_layout_builder *builder)
{
    int ranks[RANKS_MAX];
    size_t count = 0;
    for (int rank = 0; rank < job->size; rank++)
        if (job->host_of[rank] == builder->host_count)
            ranks[count++] = rank;
    struct mdx_buffer roster = {0};
    mdx_roster_write(&roster, "host", ranks, count);
    REQUIRE(mdx_layout_add(builder, mdx_buffer_span(&roster)) == MODEX_OK);
    mdx_buffer_free(&roster);
}

static void set_up(struct job *job)
{
    job->size = 1 + choose_below(job, RANKS_MAX);
    job->size_max = choose_below(job, 4) == 3 ? (uint64_t)choose_below(job, 256) : ROOMY;
    for (int rank = 0; rank < job->size; rank++) {
        job->host_of[rank] = choose_below(job, job->host_count + (job->host_count < HOSTS_MAX));
        job->host_count += job->host_of[rank] == job->host_count;
    }
    struct mdx_layout_builder builder;
    REQUIRE(mdx_layout_begin(&builder, job->size) == MODEX_OK);
    while (builder.next_leader < job->size)
        add_roster(job, &builder);
    for (int rank = 0; rank < job->size; rank++) {
        struct host *host = &job->hosts[job->host_of[rank]];
        if (host->layout.size > 0)
            continue;
        REQUIRE(mdx_layout_write(&host->layout_bytes, &builder, "job", rank) == MODEX_OK);
        REQUIRE(mdx_layout_open(mdx_buffer_span(&host->layout_bytes), &host->layout) == MODEX_OK);
        REQUIRE(mdx_round_create(&host->round, &host->layout, job->size_max) == MODEX_OK);
    }
    mdx_layout_builder_free(&builder);
    open_round(job);
}

static void tear_down(struct job *job)
{
    for (struct host *host = job->hosts; host < job->hosts + job->host_count; host++) {
        mdx_round_free(&host->round);
        mdx_buffer_free(&host->layout_bytes);
    }
    mdx_codec_free(&job->codec);
}

/* ---- Ranks ---- */

static int topic_count(const struct job *job, enum mdx_kind kind)
{
    return kind == MDX_FENCE || kind == MDX_ALLTOALL ? job->size : 1;
}

static struct mdx_record name_card(enum mdx_kind kind, int rank, int topic)
{
    return (struct mdx_record){.rank = (uint32_t)rank,
                               .key = mdx_text(kind == MDX_FENCE ? keys[topic] : ""),
                               .destination = kind == MDX_ALLTOALL ? (uint32_t)topic : 0};
}

static bool may_give_cards(struct mdx_tag tag, int rank)
{
    return tag.kind == MDX_BROADCAST ? tag.root == (uint32_t)rank : tag.kind != MDX_FINALIZE;
}

/* Returns the cards' bytes. */
static size_t choose_cards(struct job *job, int rank, struct mdx_tag tag, struct card *cards,
                           struct mdx_records *records)
{
    size_t total = 0;
    for (int topic = 0; may_give_cards(tag, rank) && topic < topic_count(job, tag.kind); topic++) {
        int form = choose_below(job, 3);
        if (form == 2)
            continue;
        struct mdx_record record = name_card(tag.kind, rank, topic);
        record.card = choose_bytes(&job->choices, CARD_MAX);
        record.scope = tag.kind == MDX_FENCE && form == 1 ? MDX_THIS_HOST : MDX_EVERYWHERE;
        cards[topic] = (struct card){true, record.scope == MDX_THIS_HOST, record.card};
        mdx_records_add(records, &record);
        total += record.card.size;
    }
    return total;
}

static void end_host(struct job *job, struct host *host, enum mdx_kind ending)
{
    host->ending = ending;
    host->ended_at = (uint64_t)choose_below(job, 4);
}

/* The hub may count its own overhead, but at most doubles the records with its stubs. */
static void check_admission(const struct job *job, const struct host *host, modex_status_t status)
{
    if (status == MODEX_OK)
        REQUIRE(host->card_bytes <= job->size_max);
    else
        REQUIRE(status == MODEX_TOO_BIG && 2 * host->record_bytes > job->size_max);
}

static void arrive(struct job *job, int rank, struct mdx_tag tag)
{
    struct host *host = &job->hosts[job->host_of[rank]];
    struct card cards[RANKS_MAX] = {0};
    struct mdx_records records = {0};
    size_t card_bytes = choose_cards(job, rank, tag, cards, &records);
    size_t record_bytes = records.bytes.size;
    modex_status_t status =
        mdx_round_arrive(&host->round, rank, tag, mdx_buffer_span(&records.bytes));
    mdx_records_clear(&records);
    if (job->arrived[rank]) {
        REQUIRE(status == MODEX_BAD_STATE);
        return;
    }
    if (host->missing == host->layout.local_size)
        host->tag = tag;
    host->card_bytes += card_bytes;
    host->record_bytes += record_bytes;
    if (mdx_tag_equal(tag, host->tag))
        check_admission(job, host, status);
    else
        REQUIRE(status == MODEX_MISMATCH);
    if (status != MODEX_OK) {
        end_host(job, host, MDX_FAULT);
        return;
    }
    job->arrived[rank] = true;
    host->missing--;
    memcpy(job->cards[rank], cards, sizeof cards);
}

/* It must be refused, and the later rounds show that it changed nothing. */
static void arrive_malformed(struct job *job, int rank)
{
    enum { OTHERS_CARD, STUB, NO_DESTINATION, NOT_ROOT, NO_ROOT, NO_ROUND, CUT, STRANGER, FLAWS };
    struct mdx_round *round = &job->hosts[job->host_of[rank]].round;
    int flaw = choose_below(job, FLAWS);
    struct mdx_tag tag = {.kind = flaw == NO_DESTINATION                ? MDX_ALLTOALL
                                  : flaw == NOT_ROOT || flaw == NO_ROOT ? MDX_BROADCAST
                                  : flaw == NO_ROUND                    ? MDX_LEAVE
                                                                        : MDX_FENCE};
    if (tag.kind == MDX_BROADCAST)
        tag.root = (uint32_t)(flaw == NO_ROOT ? job->size : (rank + 1) % RANKS_MAX);
    rank = flaw == STRANGER ? job->size : rank;
    struct mdx_record record =
        name_card(tag.kind, rank + (flaw == OTHERS_CARD), flaw == NO_DESTINATION ? job->size : 0);
    record.scope = flaw == STUB ? MDX_WITHHELD : MDX_EVERYWHERE;
    struct mdx_records records = {0};
    if (flaw != NO_ROOT)
        mdx_records_add(&records, &record);
    struct mdx_span bytes = mdx_span(records.bytes.data, records.bytes.size - (flaw == CUT));
    REQUIRE(mdx_round_arrive(round, rank, tag, bytes) == MODEX_CORRUPT);
    mdx_records_clear(&records);
}

/* ---- Hosts ---- */

/* What the hosts said in one exchange. */
struct exchange {
    struct mdx_buffer gathered;
    struct mdx_tag tags[HOSTS_MAX];
    uint64_t round_bytes;
    uint32_t longest_wait;
};

static void append_bundle(struct job *job, struct exchange *exchange, struct mdx_bundle head,
                          struct mdx_span payload)
{
    struct mdx_buffer bundle = {0};
    head.number = job->exchanges;
    REQUIRE(mdx_bundle_write(&bundle, &head, payload, &job->codec) == MODEX_OK);
    mdx_write64(&exchange->gathered, bundle.size);
    mdx_write(&exchange->gathered, mdx_buffer_span(&bundle));
    mdx_buffer_free(&bundle);
}

static void speak(struct job *job, int index, struct exchange *exchange)
{
    const struct host *host = &job->hosts[index];
    struct mdx_bundle head = {.tag.kind = host->ending};
    struct mdx_buffer cause = {0};
    struct mdx_span payload = {0};
    if (host->ending) {
        mdx_fault_write(&cause, &(struct mdx_fault){.status = MODEX_PEER_LOST,
                                                    .exit_code = (uint8_t)index,
                                                    .time_us = host->ended_at});
        payload = mdx_buffer_span(&cause);
    } else if (mdx_round_is_complete(&host->round)) {
        REQUIRE(host->missing == 0 && mdx_tag_equal(host->round.tag, host->tag));
        head = (struct mdx_bundle){.tag = host->tag, .count = host->round.shared.count};
        payload = mdx_buffer_span(&host->round.shared.bytes);
        exchange->round_bytes += payload.size;
    } else {
        REQUIRE(host->missing > 0);
        head = (struct mdx_bundle){.tag.kind = MDX_PENDING, .count = (uint32_t)host->round.arrived};
        exchange->longest_wait = (uint32_t)mdx_max(exchange->longest_wait, head.count);
    }
    exchange->tags[index] = head.tag;
    append_bundle(job, exchange, head, payload);
    mdx_buffer_free(&cause);
}

/* The host that ended first in this way, or -1. */
static int first_to(const struct job *job, enum mdx_kind ending)
{
    int first = -1;
    for (int i = job->host_count - 1; i >= 0; i--)
        if (job->hosts[i].ending == ending &&
            (first < 0 || job->hosts[i].ended_at <= job->hosts[first].ended_at))
            first = i;
    return first;
}

static void check_verdict(const struct job *job, const struct exchange *exchange,
                          const struct mdx_verdict *verdict)
{
    bool ready = false;
    bool pending = false;
    bool differ = false;
    for (int i = 0; i < job->host_count; i++) {
        ready |= exchange->tags[i].kind <= MDX_FINALIZE;
        pending |= exchange->tags[i].kind == MDX_PENDING;
        differ |= !mdx_tag_equal(exchange->tags[i], exchange->tags[0]);
    }
    bool too_big = exchange->round_bytes > job->size_max;
    int culprit = first_to(job, MDX_FAULT);
    if (culprit < 0 && (ready || exchange->longest_wait > 0))
        culprit = first_to(job, MDX_LEAVE);
    if (culprit >= 0)
        REQUIRE(verdict->outcome == MDX_FAILED && verdict->reporter == culprit &&
                verdict->fault.exit_code == culprit);
    else if (pending)
        REQUIRE(verdict->outcome == MDX_NOT_YET && verdict->some_ready == ready &&
                verdict->waited_ms == exchange->longest_wait);
    else if (!ready)
        REQUIRE(verdict->outcome == MDX_ALL_LEFT);
    else if (differ || too_big)
        REQUIRE(verdict->outcome == MDX_FAILED &&
                ((differ && verdict->fault.status == MODEX_MISMATCH) ||
                 (too_big && verdict->fault.status == MODEX_TOO_BIG)));
    else
        REQUIRE(verdict->outcome == MDX_COMPLETE);
}

static void check_card(const struct job *job, int here, const struct mdx_table *table, int rank,
                       int topic)
{
    enum mdx_kind kind = job->hosts[here].tag.kind;
    const struct card *card = &job->cards[rank][topic];
    struct mdx_record found = name_card(kind, rank, topic);
    struct mdx_query query = mdx_query(found.rank, found.key, found.destination);
    bool expected = card->given && (kind != MDX_ALLTOALL || job->host_of[topic] == here);
    REQUIRE(mdx_table_find(table, &query, &found) == expected);
    if (expected && card->local && job->host_of[rank] != here)
        REQUIRE(found.scope == MDX_WITHHELD && found.card.size == 0);
    else if (expected)
        REQUIRE(found.scope != MDX_WITHHELD && mdx_equal(found.card, card->bytes));
}

struct delivery {
    struct mdx_mapping mapping;
    struct mdx_table table;
};

/* Whatever is assembled, a rank must be able to open. */
static modex_status_t deliver(struct job *job, int here, const struct mdx_verdict *verdict,
                              struct delivery *delivery)
{
    int fd;
    *delivery = (struct delivery){0};
    modex_status_t status =
        mdx_assemble(&job->hosts[here].round, verdict->bundles, &job->codec, &fd);
    if (fd >= 0) {
        REQUIRE(status == MODEX_OK && mdx_map(fd, &delivery->mapping) == MODEX_OK);
        REQUIRE(mdx_table_open(mdx_mapping_span(&delivery->mapping), &delivery->table) == MODEX_OK);
    }
    mdx_close(&fd);
    return status;
}

static void check_table(struct job *job, int here, const struct mdx_verdict *verdict)
{
    struct delivery delivery;
    REQUIRE(deliver(job, here, verdict, &delivery) == MODEX_OK);
    for (int rank = 0; rank < job->size; rank++)
        for (int topic = 0; topic < topic_count(job, job->hosts[here].tag.kind); topic++)
            check_card(job, here, &delivery.table, rank, topic);
    mdx_unmap(&delivery.mapping);
}

/* Returns whether the job goes on. */
static bool exchange_bundles(struct job *job)
{
    struct exchange exchange = {0};
    enum mdx_outcome outcome = MDX_FAILED;
    for (int i = 0; i < job->host_count; i++)
        speak(job, i, &exchange);
    for (int i = 0; i < job->host_count; i++) {
        struct mdx_verdict verdict;
        REQUIRE(mdx_verdict_reach(&verdict, mdx_buffer_span(&exchange.gathered),
                                  &job->hosts[i].layout, job->exchanges,
                                  job->size_max) == MODEX_OK);
        check_verdict(job, &exchange, &verdict);
        outcome = verdict.outcome;
        if (outcome == MDX_COMPLETE)
            check_table(job, i, &verdict);
        mdx_verdict_free(&verdict);
    }
    mdx_buffer_free(&exchange.gathered);
    job->exchanges++;
    if (outcome == MDX_COMPLETE)
        open_round(job);
    return outcome == MDX_COMPLETE || outcome == MDX_NOT_YET;
}

/* The last host's bundle has a good checksum, but the rest of the input for a payload. */
static void exchange_forgery(struct job *job)
{
    struct exchange exchange = {0};
    for (int i = 0; i < job->host_count - 1; i++)
        speak(job, i, &exchange);
    struct mdx_bundle head = {.tag = job->hosts[0].tag, .count = (uint32_t)choose_below(job, 4)};
    if (choose_below(job, 4) == 3)
        head.tag.kind = (enum mdx_kind)choose_below(job, MDX_PENDING + 2);
    bool cut = choose_below(job, 8) == 7;
    bool stale = choose_below(job, 8) == 7;
    append_bundle(job, &exchange, head, job->choices);
    struct mdx_buffer exact =
        exact_copy(mdx_span(exchange.gathered.data, exchange.gathered.size - cut));
    struct mdx_verdict verdict;
    struct delivery delivery = {0};
    modex_status_t status =
        mdx_verdict_reach(&verdict, mdx_buffer_span(&exact), &job->hosts[0].layout,
                          job->exchanges + stale, job->size_max);
    REQUIRE(status != MODEX_OK || !(cut || stale));
    if (status == MODEX_OK && verdict.outcome == MDX_COMPLETE)
        status = deliver(job, 0, &verdict, &delivery);
    REQUIRE(status == MODEX_OK || status == MODEX_CORRUPT || status == MODEX_UNSUPPORTED);
    mdx_unmap(&delivery.mapping);
    mdx_verdict_free(&verdict);
    mdx_buffer_free(&exact);
    mdx_buffer_free(&exchange.gathered);
}

static void arrive_as_planned(struct job *job)
{
    for (int rank = 0; rank < job->size; rank++)
        if (!job->arrived[rank] && !job->hosts[job->host_of[rank]].ending)
            arrive(job, rank, job->plan);
}

/* Returns whether the job goes on. */
static bool act(struct job *job)
{
    enum { ALL_ARRIVE, EXCHANGE, ARRIVE, STRAY, MALFORMED, LEAVE, FORGE, ACTIONS };
    int action = choose_below(job, ACTIONS);
    int rank = choose_below(job, job->size);
    struct host *host = &job->hosts[job->host_of[rank]];
    if (action == ALL_ARRIVE || action == FORGE)
        arrive_as_planned(job);
    if (action == FORGE && job->host_count > 1) {
        exchange_forgery(job);
        return false;
    }
    if (action == ALL_ARRIVE || action == EXCHANGE)
        return exchange_bundles(job);
    if (host->ending)
        return true;
    if (action == ARRIVE || action == STRAY)
        arrive(job, rank, action == STRAY ? choose_tag(job) : job->plan);
    else if (action == MALFORMED)
        arrive_malformed(job, rank);
    else if (action == LEAVE)
        end_host(job, host, MDX_LEAVE);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct job job = {.choices = {data, size}};
    set_up(&job);
    while (job.choices.size > 0 && act(&job))
        continue;
    tear_down(&job);
    return 0;
}
