#include "bootstrap/rendezvous.h"

#include "base/descriptor.h"
#include "base/inet.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "bootstrap/claim.h"

#include <pwd.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

enum { PAUSE_MIN_MS = 2, PAUSE_MAX_MS = 1000 };
/* Whoever reaches the port gets the encrypted contact info, and can try secrets on it offline. */
enum { SECRET_MIN = 16 };

#define NEEDS_SECRET                                                                    \
    "every task needs the same MODEX_SECRET, a new one for each job, such as one from " \
    "\"openssl rand -hex 16\""

static modex_status_t set_address(struct mdx_rendezvous *rendezvous, const char *address)
{
    if (strlen(address) + NAME_MAX >= sizeof rendezvous->address)
        return mdx_fail(MODEX_TOO_BIG, "the rendezvous has too long a name: %s",
                        mdx_escape(mdx_text(address)).text);
    snprintf(rendezvous->address, sizeof rendezvous->address, "%s", address);
    return MODEX_OK;
}

static modex_status_t use_home(struct mdx_rendezvous *rendezvous)
{
    const char *home = mdx_variable("HOME");
    char room[4096];
    struct passwd entry;
    struct passwd *user = NULL;
    rendezvous->is_home = true;
    if (!home && getpwuid_r(geteuid(), &entry, room, sizeof room, &user) == 0 && user)
        home = user->pw_dir;
    /* Every rank checks, or the others would wait for a rank 0 that has failed. */
    if (home && access(home, W_OK) == 0)
        return set_address(rendezvous, home);
    if (home) {
        mdx_set_system_error(errno, "write there");
        mdx_error_prepend("the tasks cannot meet in the home %s: ",
                          mdx_escape(mdx_text(home)).text);
    } else {
        mdx_set_error("the tasks cannot meet in a home: HOME is not set, and user %u has no entry "
                      "in the user database",
                      (unsigned)geteuid());
    }
    mdx_error_append("; set MODEX_RENDEZVOUS to a folder that the hosts share");
    return MODEX_NO_LAUNCHER;
}

static modex_status_t use_port(struct mdx_rendezvous *rendezvous, const char *setting)
{
    struct mdx_host_port target;
    rendezvous->ops = &mdx_rendezvous_port;
    if (!mdx_host_port_parse(setting, &target))
        return mdx_fail(MODEX_INVALID, "MODEX_RENDEZVOUS must be a folder or HOST:PORT, not \"%s\"",
                        mdx_escape(mdx_text(setting)).text);
    if (!rendezvous->has_secret)
        return mdx_fail(MODEX_INVALID, "MODEX_RENDEZVOUS names a port, so " NEEDS_SECRET);
    return set_address(rendezvous, setting);
}

/* In a folder, only the file's name keeps a job's tasks from joining another job. */
static modex_status_t choose(struct mdx_rendezvous *rendezvous,
                             const struct mdx_rendezvous_spec *spec)
{
    const char *setting = mdx_variable("MODEX_RENDEZVOUS");
    if (setting && !strchr(setting, '/') && strchr(setting, ':'))
        return use_port(rendezvous, setting);
    bool may_use_folder = rendezvous->has_secret || spec->name_is_unique;
    rendezvous->ops = setting && may_use_folder ? &mdx_rendezvous_folder : spec->ops;
    if (rendezvous->ops != &mdx_rendezvous_folder)
        return set_address(rendezvous, spec->address ? spec->address : "");
    if (!may_use_folder)
        return mdx_fail(
            MODEX_INVALID,
            "nothing tells this job from another that meets in the same folder, so " NEEDS_SECRET);
    return setting ? set_address(rendezvous, setting) : use_home(rendezvous);
}

static uint64_t hash_variables(const char *const *names, uint64_t hash)
{
    for (; *names; names++) {
        const char *value = mdx_variable(*names);
        hash = XXH3_64bits_withSeed(value, value ? strlen(value) : 0, hash);
    }
    return hash;
}

static modex_status_t name_job(struct mdx_rendezvous *rendezvous, const char *const *variables)
{
    const char *secret = mdx_variable("MODEX_SECRET");
    if (secret && strlen(secret) < SECRET_MIN)
        return mdx_fail(MODEX_INVALID,
                        "MODEX_SECRET needs at least %d characters, such as those from "
                        "\"openssl rand -hex 16\"",
                        SECRET_MIN);
    if (sodium_init() < 0)
        return mdx_fail(MODEX_SYSTEM, "libsodium cannot start");
    rendezvous->has_secret = secret;
    rendezvous->key = mdx_contact_key(mdx_text(secret ? secret : ""));
    /* Other users can see the name, so the key goes into it through a one-way hash. */
    uint8_t digest[crypto_generichash_BYTES_MIN];
    crypto_generichash(digest, sizeof digest, rendezvous->key.bytes, sizeof rendezvous->key.bytes,
                       NULL, 0);
    rendezvous->name = hash_variables(variables, mdx_load64(digest));
    return MODEX_OK;
}

/* Rank 0 would wait for hosts that have no way to tell it of their failure. */
static modex_status_t require_links(void)
{
    struct mdx_settings settings;
    modex_status_t status = mdx_settings_read(&settings);
    if (status == MODEX_OK && settings.transport == MDX_LAUNCHER_ONLY)
        return mdx_fail(MODEX_NO_LAUNCHER, "MODEX_TRANSPORT is launcher, but no launcher offers "
                                           "PMI or PMIx here, so the hosts need TCP");
    return status;
}

modex_status_t mdx_rendezvous_open(struct mdx_bootstrap *bootstrap,
                                   const struct mdx_rendezvous_spec *spec)
{
    static const char *const setting[] = {"MODEX_RENDEZVOUS", NULL};
    if (spec->size > MDX_RANKS_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a job has at most %d ranks, not %d", MDX_RANKS_MAX,
                        spec->size);
    if (spec->rank < 0 || spec->rank >= spec->size)
        return mdx_fail(MODEX_INVALID, "%s must be a rank from 0 to %d", spec->rank_variable,
                        spec->size - 1);
    bootstrap->rank = spec->rank;
    bootstrap->size = spec->size;
    bootstrap->several_hosts = spec->several_hosts;
    bootstrap->launcher = spec->launcher;
    if (spec->size == 1)
        return MODEX_OK;
    struct mdx_rendezvous *rendezvous = bootstrap->state = malloc(sizeof *rendezvous);
    if (!rendezvous)
        return mdx_no_memory();
    *rendezvous = (struct mdx_rendezvous){.claim = -1};
    modex_status_t status = name_job(rendezvous, spec->job_variables);
    if (status == MODEX_OK)
        status = choose(rendezvous, spec);
    if (status == MODEX_OK && (spec->several_hosts || rendezvous->ops == &mdx_rendezvous_port))
        status = require_links();
    if (status != MODEX_OK)
        return status;
    mdx_trace("rank %d of %d under %s; the tasks meet %s%s", spec->rank, spec->size, spec->launcher,
              rendezvous->ops->where, rendezvous->address);
    bootstrap->contact_is_public =
        rendezvous->ops == &mdx_rendezvous_store && !rendezvous->has_secret;
    bootstrap->contact_may_be_stale = rendezvous->ops->outlives_rank_0;
    bootstrap->job_key = hash_variables(setting, rendezvous->name + geteuid());
    return mdx_claim_rank(bootstrap->job_key, spec->rank, spec->rank_variable, &rendezvous->claim);
}

modex_status_t mdx_back_off(int64_t since, struct mdx_wait *wait)
{
    int64_t deadline = wait->deadline;
    int64_t now = mdx_wait_now(wait);
    if (now >= deadline)
        return MODEX_TIMED_OUT;
    char cause[MDX_ERROR_MAX];
    snprintf(cause, sizeof cause, "%s", mdx_error());
    size_t pause = mdx_min(PAUSE_MIN_MS + (size_t)(mdx_now_ms() - since) / 2, PAUSE_MAX_MS);
    wait->deadline = now + (int64_t)mdx_min(pause, (size_t)(deadline - now));
    modex_status_t status = mdx_await(-1, 0, wait, "rank 0");
    wait->deadline = deadline;
    if (status != MODEX_TIMED_OUT)
        return status;
    mdx_set_error("%s", cause);
    return MODEX_OK;
}

modex_status_t mdx_rendezvous_offer(struct mdx_bootstrap *bootstrap, struct mdx_span contact,
                                    struct mdx_wait *wait)
{
    struct mdx_rendezvous *rendezvous = bootstrap->state;
    uint8_t nonce[MDX_CONTACT_NONCE];
    randombytes_buf(nonce, sizeof nonce);
    rendezvous->value.size = 0;
    modex_status_t status =
        mdx_contact_encrypt(&rendezvous->value, contact, bootstrap->size, &rendezvous->key, nonce);
    int64_t since = mdx_now_ms();
    while (status == MODEX_OK &&
           (status = rendezvous->ops->publish(rendezvous, wait)) == MODEX_NOT_FOUND)
        status = mdx_back_off(since, wait);
    if (status != MODEX_OK)
        mdx_error_prepend("rank 0 cannot publish its contact info %s%s: ", rendezvous->ops->where,
                          mdx_escape(mdx_text(rendezvous->address)).text);
    return status;
}

/* Whatever an earlier attempt has left, this attempt's rank 0 will replace it. */
static modex_status_t try_once(struct mdx_bootstrap *bootstrap, struct mdx_buffer *contact,
                               struct mdx_wait *wait)
{
    struct mdx_rendezvous *rendezvous = bootstrap->state;
    rendezvous->value.size = 0;
    modex_status_t status = rendezvous->ops->fetch(rendezvous, wait);
    struct mdx_span value = mdx_buffer_span(&rendezvous->value);
    if (status != MODEX_OK)
        return status;
    if (value.size > 0 && mdx_equal(value, mdx_buffer_span(&rendezvous->obtained)))
        return mdx_fail(MODEX_NOT_FOUND, "the contact info there may be an earlier job's");
    status = mdx_contact_decrypt(value, bootstrap->size, &rendezvous->key, contact);
    if (status != MODEX_OK)
        return rendezvous->ops->outlives_rank_0 && status != MODEX_NO_MEMORY ? MODEX_NOT_FOUND
                                                                             : status;
    rendezvous->obtained.size = 0;
    mdx_write(&rendezvous->obtained, value);
    return mdx_buffer_status(&rendezvous->obtained);
}

/* No hub of another host knows of this one yet, so each host gives its own notice. */
static void word_notice(const struct mdx_bootstrap *bootstrap, const char *cause,
                        char notice[MDX_ERROR_MAX])
{
    const struct mdx_rendezvous *rendezvous = bootstrap->state;
    snprintf(notice, MDX_ERROR_MAX,
             "rank %d sees no sign of rank 0 %s%s%s%.600s; still waiting (MODEX_TIMEOUT sets a "
             "limit)",
             bootstrap->rank, rendezvous->ops->where,
             mdx_escape(mdx_text(rendezvous->address)).text, *cause ? ": " : "", cause);
}

modex_status_t mdx_rendezvous_obtain(struct mdx_bootstrap *bootstrap, struct mdx_buffer *contact,
                                     struct mdx_wait *wait)
{
    struct mdx_rendezvous *rendezvous = bootstrap->state;
    struct mdx_settings settings;
    char notice[MDX_ERROR_MAX];
    modex_status_t status = mdx_settings_read(&settings);
    bool is_first = !rendezvous->since;
    word_notice(bootstrap, "", notice);
    if (is_first) {
        rendezvous->since = mdx_now_ms();
        mdx_wait_set_notice(wait, notice,
                            (uint32_t)mdx_min(settings.stall_ms, MDX_SILENCE_NOTICE_MS));
    }
    /* The join is usually over before the pause, which spares the file server a second read. */
    if (status == MODEX_OK && rendezvous->obtained.size > 0 && !mdx_wait_is_over(wait))
        status = mdx_back_off(rendezvous->since - PAUSE_MAX_MS / 2, wait);
    while (status == MODEX_OK && (status = try_once(bootstrap, contact, wait)) == MODEX_NOT_FOUND) {
        word_notice(bootstrap, mdx_error(), notice);
        status = mdx_back_off(rendezvous->since, wait);
    }
    if (is_first)
        wait->notice = NULL;
    mdx_rendezvous_withdraw(bootstrap);
    if (status != MODEX_OK)
        mdx_error_prepend(status == MODEX_TIMED_OUT ? "rank 0 has not come to meet rank %d %s%s: "
                                                    : "rank %d cannot meet rank 0 %s%s: ",
                          bootstrap->rank, rendezvous->ops->where,
                          mdx_escape(mdx_text(rendezvous->address)).text);
    return status;
}

void mdx_rendezvous_withdraw(struct mdx_bootstrap *bootstrap)
{
    struct mdx_rendezvous *rendezvous = bootstrap->state;
    if (!rendezvous || !rendezvous->state)
        return;
    char error[MDX_ERROR_MAX]; /* of the join that has failed, perhaps */
    snprintf(error, sizeof error, "%s", mdx_error());
    rendezvous->ops->release(rendezvous);
    rendezvous->state = NULL;
    mdx_set_error("%s", error);
}

void mdx_rendezvous_close(struct mdx_bootstrap *bootstrap)
{
    struct mdx_rendezvous *rendezvous = bootstrap->state;
    if (!rendezvous)
        return;
    mdx_rendezvous_withdraw(bootstrap);
    mdx_close(&rendezvous->claim);
    mdx_buffer_free(&rendezvous->value);
    mdx_buffer_free(&rendezvous->obtained);
    free(rendezvous);
    bootstrap->state = NULL;
}
