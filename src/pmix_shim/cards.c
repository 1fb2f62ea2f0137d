#include "pmix_shim/cards.h"

#include "base/dict.h"
#include "pmix_shim/facts.h"
#include "pmix_shim/jobs.h"
#include "pmix_shim/value.h"

#include <stdio.h>
#include <stdlib.h>

/* A card is the number of its commit and a value. The highest number wins. */
#define NEVER_COMMITTED UINT32_MAX

/* The first byte of a key in a table or an entry. */
enum { FOR_ALL = 'G', FOR_THIS_HOST = 'L', FOR_OTHER_HOSTS = 'R' };
enum { KEY_MAX = MODEX_KEY_MAX - 1, GROUP_KEY_SIZE = KEY_MAX + sizeof "18446744073709551615 " };

static struct {
    struct mdx_dict kept;
    struct mdx_buffer entries; /* this rank's */
    size_t committed;          /* of their bytes */
    uint32_t commits;
} cards;

struct kept_key {
    uint8_t bytes[sizeof(pmix_proc_t) + GROUP_KEY_SIZE];
    size_t size;
};

static struct mdx_span kept_key(struct kept_key *room, const pmix_proc_t *owner,
                                struct mdx_span key)
{
    size_t job = mdx_pmix_is_ours(owner) ? 0 : strnlen(owner->nspace, PMIX_MAX_NSLEN);
    mdx_store32(room->bytes, owner->rank);
    uint8_t *at = mempcpy(room->bytes + sizeof(uint32_t), owner->nspace, job);
    *at++ = '\0';
    at = mempcpy(at, key.data, key.size);
    return mdx_span(room->bytes, (size_t)(at - room->bytes));
}

static pmix_status_t keep_card(const pmix_proc_t *owner, struct mdx_span key, struct mdx_span card)
{
    struct kept_key room;
    struct mdx_entry entry = {kept_key(&room, owner, key), card, false};
    const struct mdx_entry *old = mdx_dict_find(&cards.kept, entry.key);
    if (old && mdx_load32(old->value.data) > mdx_load32(card.data))
        return PMIX_SUCCESS;
    return mdx_dict_set(&cards.kept, entry) == MODEX_OK ? PMIX_SUCCESS : PMIX_ERR_NOMEM;
}

static bool is_key(const char *key)
{
    return key && *key && strnlen(key, KEY_MAX + 1) <= KEY_MAX;
}

static pmix_status_t write_card(struct mdx_buffer *card, uint32_t commit, const pmix_value_t *value)
{
    mdx_write32(card, commit);
    pmix_status_t status = mdx_value_write(card, value);
    return status == PMIX_ERR_NOT_SUPPORTED ? mdx_pmix_refuse("a value of this type") : status;
}

pmix_status_t mdx_pmix_keep(const pmix_proc_t *owner, const char *key, const pmix_value_t *value)
{
    struct mdx_buffer card = {0};
    pmix_status_t status = write_card(&card, NEVER_COMMITTED, value);
    if (status == PMIX_SUCCESS)
        status = keep_card(owner, mdx_text(key), mdx_buffer_span(&card));
    mdx_buffer_free(&card);
    return status;
}

static const char *group_key(char room[GROUP_KEY_SIZE], size_t id, const char *key)
{
    snprintf(room, GROUP_KEY_SIZE, "%zu %.*s", id, KEY_MAX, key);
    return room;
}

pmix_status_t mdx_pmix_keep_for_group(const pmix_proc_t *owner, size_t id, const pmix_info_t *info)
{
    char room[GROUP_KEY_SIZE];
    return mdx_pmix_keep(owner, group_key(room, id, info->key), &info->value);
}

pmix_status_t mdx_serve_Store_internal(const pmix_proc_t *owner, const char *key,
                                       const pmix_value_t *value)
{
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (!is_key(key) || !value)
        return PMIX_ERR_BAD_PARAM;
    pthread_mutex_lock(&mdx_pmix.lock);
    pmix_status_t status = mdx_pmix_keep(owner ? owner : &mdx_pmix.me, key, value);
    pthread_mutex_unlock(&mdx_pmix.lock);
    return status;
}

static pmix_status_t put(pmix_scope_t scope, const char *key, const pmix_value_t *value)
{
    struct mdx_buffer card = {0};
    char mark = (char)(scope == PMIX_LOCAL    ? FOR_THIS_HOST
                       : scope == PMIX_REMOTE ? FOR_OTHER_HOSTS
                                              : FOR_ALL);
    pmix_status_t status = write_card(&card, cards.commits + 1, value);
    if (status == PMIX_SUCCESS && card.size > MODEX_CARD_MAX)
        status = mdx_pmix_refuse("a value of more than 64 MiB");
    if (status == PMIX_SUCCESS)
        status = keep_card(&mdx_pmix.me, mdx_text(key), mdx_buffer_span(&card));
    if (status == PMIX_SUCCESS && scope != PMIX_INTERNAL) {
        mdx_write(&cards.entries, mdx_span(&mark, 1));
        mdx_write_string(&cards.entries, mdx_text(key));
        mdx_write_sized(&cards.entries, mdx_buffer_span(&card));
    }
    mdx_buffer_free(&card);
    return status == PMIX_SUCCESS && cards.entries.failed ? PMIX_ERR_NOMEM : status;
}

pmix_status_t mdx_serve_Put(pmix_scope_t scope, const char *key, const pmix_value_t *value)
{
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (!is_key(key) || !value)
        return PMIX_ERR_BAD_PARAM;
    pthread_mutex_lock(&mdx_pmix.lock);
    pmix_status_t status = put(scope, key, value);
    pthread_mutex_unlock(&mdx_pmix.lock);
    return status;
}

/* A NUL follows `*key`. */
static bool read_entry(struct mdx_span *in, struct mdx_span *key, struct mdx_span *card)
{
    return mdx_read_until(in, '\0', key) && key->size > 1 && key->size <= MODEX_KEY_MAX &&
           mdx_read_sized(in, card) && card->size >= sizeof(uint32_t);
}

static modex_status_t commit(void)
{
    char number[sizeof "4294967295"];
    struct mdx_span fresh = mdx_buffer_span(&cards.entries);
    mdx_advance(&fresh, cards.committed);
    if (fresh.size == 0 && cards.commits > 0)
        return MODEX_OK;
    snprintf(number, sizeof number, "%u", cards.commits + 1);
    modex_status_t status = modex_publish(mdx_pmix.job, number, fresh.data, fresh.size);
    if (status != MODEX_OK)
        return status;
    cards.commits++;
    cards.committed = cards.entries.size;
    for (struct mdx_span key, card; status == MODEX_OK && read_entry(&fresh, &key, &card);)
        status = (key.data[0] == FOR_THIS_HOST ? modex_put_local : modex_put)(
            mdx_pmix.job, (const char *)key.data, card.data, card.size);
    return status;
}

pmix_status_t mdx_serve_Commit(void)
{
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    pthread_mutex_lock(&mdx_pmix.lock);
    mdx_pmix_await_turn();
    pmix_status_t status =
        cards.entries.failed ? PMIX_ERR_NOMEM : mdx_pmix_status(commit(), "PMIx_Commit");
    pthread_mutex_unlock(&mdx_pmix.lock);
    return status;
}

struct mdx_span mdx_pmix_own_commits(void)
{
    return mdx_span(cards.entries.data, cards.committed);
}

modex_status_t mdx_pmix_fetch_commits(int rank, struct mdx_buffer *entries)
{
    mdx_pmix_await_turn();
    for (uint32_t commit = 1;; commit++) {
        char number[sizeof "4294967295"];
        modex_bytes_t bytes;
        snprintf(number, sizeof number, "%u", commit);
        modex_status_t status = modex_fetch(mdx_pmix.job, rank, number, commit == 1, &bytes);
        if (status != MODEX_OK)
            return status == MODEX_NOT_FOUND ? MODEX_OK : status;
        mdx_write(entries, mdx_span(bytes.data, bytes.size));
    }
}

pmix_status_t mdx_pmix_keep_commits(const pmix_proc_t *owner, bool is_local,
                                    struct mdx_span entries)
{
    pmix_status_t status = PMIX_SUCCESS;
    for (struct mdx_span key, card; status == PMIX_SUCCESS && entries.size > 0;)
        if (!read_entry(&entries, &key, &card))
            status = PMIX_ERR_UNPACK_FAILURE;
        else if (key.data[0] != (is_local ? FOR_OTHER_HOSTS : FOR_THIS_HOST))
            status = keep_card(owner, mdx_span(key.data + 1, key.size - 1), card);
    return status;
}

static bool is_rank_of_job(const pmix_proc_t *process)
{
    return mdx_pmix_is_ours(process) && process->rank < (pmix_rank_t)modex_size(mdx_pmix.job);
}

static bool is_on_this_host(int rank)
{
    return modex_host_of(mdx_pmix.job, rank) == modex_host_of(mdx_pmix.job, (int)mdx_pmix.me.rank);
}

static void consult_table(int rank, char scope, const char *key, struct mdx_span *newest)
{
    char marked[1 + KEY_MAX + 1];
    modex_bytes_t card;
    marked[0] = scope;
    memcpy(marked + 1, key, strlen(key) + 1);
    if (modex_get(mdx_pmix.job, rank, marked, &card) == MODEX_OK && card.size >= sizeof(uint32_t) &&
        (!newest->data || mdx_load32(card.data) > mdx_load32(newest->data)))
        *newest = mdx_span(card.data, card.size);
}

static pmix_status_t find(const pmix_proc_t *owner, const char *key, bool in_table,
                          pmix_value_t *value)
{
    struct kept_key room;
    const struct mdx_entry *kept =
        mdx_dict_find(&cards.kept, kept_key(&room, owner, mdx_text(key)));
    struct mdx_span card = kept ? kept->value : (struct mdx_span){0};
    if (in_table && is_rank_of_job(owner) && !(kept && mdx_load32(card.data) == NEVER_COMMITTED)) {
        int rank = (int)owner->rank;
        consult_table(rank, FOR_ALL, key, &card);
        consult_table(rank, is_on_this_host(rank) ? FOR_THIS_HOST : FOR_OTHER_HOSTS, key, &card);
    }
    if (!card.data)
        return PMIX_ERR_NOT_FOUND;
    mdx_advance(&card, sizeof(uint32_t));
    return mdx_value_read(card, value);
}

/* Without links, all that can be known has come with the fences. */
static pmix_status_t ask_owner(const pmix_proc_t *owner, uint32_t timeout_ms)
{
    struct mdx_buffer entries = {0};
    int rank = (int)owner->rank;
    mdx_pmix_await_turn();
    if (!mdx_pmix_has_links() && !is_on_this_host(rank))
        return PMIX_SUCCESS;
    modex_set_timeout(mdx_pmix.job, (timeout_ms ? timeout_ms : mdx_pmix.timeout_ms) / 1e3);
    pmix_status_t status = mdx_pmix_status(mdx_pmix_fetch_commits(rank, &entries), "PMIx_Get");
    modex_set_timeout(mdx_pmix.job, mdx_pmix.timeout_ms / 1e3);
    if (status == PMIX_SUCCESS)
        status = entries.failed ? PMIX_ERR_NOMEM
                                : mdx_pmix_keep_commits(owner, is_on_this_host(rank),
                                                        mdx_buffer_span(&entries));
    mdx_buffer_free(&entries);
    return status;
}

static pmix_status_t get(const pmix_proc_t *owner, const char *key, MDX_SETTINGS,
                         pmix_value_t *value)
{
    char room[GROUP_KEY_SIZE];
    const pmix_value_t *group = mdx_pmix_setting(settings, setting_count, PMIX_GROUP_CONTEXT_ID);
    if (group && group->type == PMIX_SIZE)
        return find(owner, group_key(room, group->data.size, key), false, value);
    /* Only a host may set these, and the table would be searched in vain for most gets. */
    bool is_reserved = strncmp(key, "pmix", strlen("pmix")) == 0;
    pmix_status_t status = find(owner, key, !is_reserved, value);
    if (status != PMIX_ERR_NOT_FOUND || !mdx_pmix_is_ours(owner))
        return status;
    if (is_reserved || !is_rank_of_job(owner))
        return mdx_pmix_find_fact(owner->rank, key, settings, setting_count, value);
    if (owner->rank == mdx_pmix.me.rank || mdx_pmix_flag(settings, setting_count, PMIX_OPTIONAL))
        return status;
    status = ask_owner(owner, mdx_pmix_timeout_ms(settings, setting_count));
    return status == PMIX_SUCCESS ? find(owner, key, true, value) : status;
}

pmix_status_t mdx_serve_Get(const pmix_proc_t *owner, const char *key, MDX_SETTINGS,
                            pmix_value_t **value)
{
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (!key)
        return mdx_pmix_refuse("PMIx_Get without a key");
    if (!is_key(key) || !value)
        return PMIX_ERR_BAD_PARAM;
    pmix_proc_t whose = owner ? *owner : mdx_pmix.me;
    if (!*whose.nspace)
        memcpy(whose.nspace, mdx_pmix.me.nspace, sizeof whose.nspace);
    pmix_value_t *found = malloc(sizeof *found);
    pmix_status_t status = found ? mdx_pmix_learn_job(&whose, false, NULL) : PMIX_ERR_NOMEM;
    pthread_mutex_lock(&mdx_pmix.lock);
    if (status == PMIX_SUCCESS)
        status = get(&whose, key, settings, setting_count, found);
    pthread_mutex_unlock(&mdx_pmix.lock);
    if (status != PMIX_SUCCESS)
        free(found);
    *value = status == PMIX_SUCCESS ? found : NULL;
    return status;
}

void mdx_pmix_forget_cards(void)
{
    mdx_dict_clear(&cards.kept);
    mdx_buffer_free(&cards.entries);
    memset(&cards, 0, sizeof cards);
}
