#include "bootstrap/meeting.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/thread.h"
#include "bootstrap/claim.h"
#include "bootstrap/dial.h"
#include "bootstrap/pace.h"

#include <poll.h>
#include <pwd.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

/* Whoever reaches the port can take a posting home and guess at leisure. */
enum { SECRET_MIN = 16 };

static modex_status_t set_address(struct mdx_meeting *meeting, const char *address)
{
    if (strlen(address) + NAME_MAX >= sizeof meeting->address)
        return mdx_fail(MODEX_TOO_BIG, "the place to meet has too long a name: %s",
                        mdx_escape(mdx_text(address)).text);
    snprintf(meeting->address, sizeof meeting->address, "%s", address);
    return MODEX_OK;
}

static modex_status_t meet_at_home(struct mdx_meeting *meeting)
{
    const char *home = mdx_variable("HOME");
    char room[4096];
    struct passwd entry;
    struct passwd *user = NULL;
    if (!home && getpwuid_r(geteuid(), &entry, room, sizeof room, &user) == 0 && user)
        home = user->pw_dir;
    /* Every rank checks, or the others would wait for a rank 0 that has failed. */
    if (!home)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "the tasks cannot meet in a home: HOME is not set, and user %u has no "
                        "entry in the user database; set MODEX_RENDEZVOUS to a shared folder",
                        (unsigned)geteuid());
    if (access(home, W_OK) != 0)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "the tasks cannot meet in this user's home, which takes no file; set "
                        "MODEX_RENDEZVOUS to a folder that the hosts share");
    return set_address(meeting, home);
}

static modex_status_t meet_as_told(struct mdx_meeting *meeting, const char *told)
{
    struct mdx_host_port target;
    bool is_folder = strchr(told, '/') || !strchr(told, ':');
    meeting->place = is_folder ? &mdx_place_folder : &mdx_place_port;
    if (!is_folder && !mdx_host_port_parse(told, &target))
        return mdx_fail(MODEX_INVALID, "MODEX_RENDEZVOUS must be a folder or HOST:PORT, not \"%s\"",
                        mdx_escape(mdx_text(told)).text);
    if (!is_folder && !meeting->has_secret)
        return mdx_fail(MODEX_INVALID,
                        "MODEX_RENDEZVOUS names a port, so every task needs the same MODEX_SECRET, "
                        "such as one from \"openssl rand -hex 16\"");
    return set_address(meeting, told);
}

static modex_status_t choose_place(struct mdx_meeting *meeting, const struct mdx_meeting_plan *plan)
{
    const char *told = mdx_variable("MODEX_RENDEZVOUS");
    if (told)
        return meet_as_told(meeting, told);
    meeting->place = plan->place;
    if (plan->address)
        return set_address(meeting, plan->address);
    return plan->place == &mdx_place_folder ? meet_at_home(meeting) : MODEX_OK;
}

static modex_status_t read_secret(struct mdx_meeting *meeting)
{
    const char *secret = mdx_variable("MODEX_SECRET");
    if (secret && strlen(secret) < SECRET_MIN)
        return mdx_fail(MODEX_INVALID,
                        "MODEX_SECRET needs at least %d characters, such as those from "
                        "\"openssl rand -hex 16\"",
                        SECRET_MIN);
    if (sodium_init() < 0)
        return mdx_fail(MODEX_SYSTEM, "libsodium cannot start");
    meeting->has_secret = secret;
    meeting->key = mdx_posting_key(mdx_text(secret ? secret : ""));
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

static uint64_t hash_variables(const char *const *names, uint64_t hash)
{
    for (; *names; names++) {
        const char *value = mdx_variable(*names);
        hash = XXH3_64bits_withSeed(value, value ? strlen(value) : 0, hash);
    }
    return hash;
}

modex_status_t mdx_meeting_open(struct mdx_bootstrap *bootstrap,
                                const struct mdx_meeting_plan *plan)
{
    static const char *const place_variable[] = {"MODEX_RENDEZVOUS", NULL};
    if (plan->size > MDX_RANKS_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a job has at most %d ranks, not %d", MDX_RANKS_MAX,
                        plan->size);
    if (plan->rank < 0 || plan->rank >= plan->size)
        return mdx_fail(MODEX_INVALID, "%s must be a rank from 0 to %d", plan->rank_variable,
                        plan->size - 1);
    bootstrap->rank = plan->rank;
    bootstrap->size = plan->size;
    bootstrap->launcher = plan->launcher;
    if (plan->size == 1)
        return MODEX_OK;
    struct mdx_meeting *meeting = malloc(sizeof *meeting);
    if (!meeting)
        return mdx_no_memory();
    *meeting = (struct mdx_meeting){.job = hash_variables(plan->job_variables, 0),
                                    .claim = -1,
                                    .listener = -1,
                                    .wakeup = -1,
                                    .alarm = -1};
    bootstrap->state = meeting;
    modex_status_t status = read_secret(meeting);
    meeting->anonymous = !meeting->has_secret && !*plan->job_variables;
    if (status == MODEX_OK)
        status = choose_place(meeting, plan);
    bootstrap->is_guess = meeting->place == &mdx_place_folder && !mdx_variable("MODEX_RENDEZVOUS");
    bootstrap->contact_is_public = meeting->place == &mdx_place_store && !meeting->has_secret;
    if (status == MODEX_OK && (plan->several_hosts || meeting->place == &mdx_place_port))
        status = require_links();
    if (status != MODEX_OK)
        return status;
    mdx_trace("rank %d of %d under %s; the tasks meet %s%s", plan->rank, plan->size, plan->launcher,
              meeting->place->kind, meeting->address);
    bootstrap->job_key = hash_variables(place_variable, meeting->job + geteuid());
    return mdx_claim_rank(bootstrap->job_key, plan->rank, plan->rank_variable, &meeting->claim);
}

modex_status_t mdx_meeting_renew(struct mdx_meeting *meeting)
{
    uint8_t nonce[MDX_POSTING_NONCE];
    randombytes_buf(nonce, sizeof nonce);
    meeting->posting.size = 0;
    return mdx_posting_write(&meeting->posting, mdx_buffer_span(&meeting->contact), &meeting->key,
                             nonce);
}

static void explain_failed_offer(const struct mdx_meeting *meeting)
{
    mdx_error_prepend("rank 0 cannot invite the others %s%s: ", meeting->place->kind,
                      mdx_escape(mdx_text(meeting->address)).text);
}

static void *tend(void *context)
{
    struct mdx_meeting *meeting = context;
    struct mdx_wait wait = mdx_wait_for(0);
    wait.interrupter = meeting->wakeup;
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && !mdx_is_readable(meeting->wakeup)) {
        status = meeting->listener >= 0 ? mdx_await(meeting->listener, POLLIN, &wait, "a rank")
                                        : mdx_await_beat(meeting->since, &wait);
        if (status == MODEX_OK)
            status = mdx_meeting_renew(meeting);
        if (status == MODEX_OK)
            status = meeting->place->tend(meeting, &wait);
    }
    if (mdx_is_readable(meeting->wakeup))
        return NULL;
    explain_failed_offer(meeting);
    snprintf(meeting->failure, sizeof meeting->failure, "%s", mdx_error());
    mdx_wakeup_post(meeting->alarm);
    return NULL;
}

modex_status_t mdx_meeting_offer(struct mdx_bootstrap *bootstrap, struct mdx_span contact,
                                 struct mdx_wait *wait)
{
    struct mdx_meeting *meeting = bootstrap->state;
    meeting->since = mdx_now_ms();
    meeting->contact.size = 0;
    mdx_write(&meeting->contact, contact);
    modex_status_t status = mdx_buffer_status(&meeting->contact);
    if (status == MODEX_OK)
        status = mdx_meeting_renew(meeting);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&meeting->wakeup);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&meeting->alarm);
    meeting->posted = status == MODEX_OK;
    if (status == MODEX_OK)
        status = meeting->place->post(meeting, wait);
    if (status == MODEX_OK)
        status = mdx_thread_start(&meeting->thread, tend, meeting);
    meeting->tended = status == MODEX_OK;
    if (status == MODEX_OK)
        wait->interrupter = meeting->alarm;
    else
        explain_failed_offer(meeting);
    return status;
}

/* Until it has the contact info, no hub knows of this rank. Only one rank gives notice. */
static modex_status_t fetch(struct mdx_meeting *meeting, bool speaks, struct mdx_wait *wait)
{
    struct mdx_settings settings;
    char notice[MDX_ERROR_MAX];
    modex_status_t status = mdx_settings_read(&settings);
    if (status != MODEX_OK)
        return status;
    snprintf(notice, sizeof notice,
             "rank 1 sees no sign of rank 0 %s%s; still waiting (MODEX_TIMEOUT sets a limit)",
             meeting->place->kind, mdx_escape(mdx_text(meeting->address)).text);
    meeting->since = mdx_now_ms();
    mdx_wait_set_notice(wait, speaks ? notice : NULL, settings.stall_ms);
    status = meeting->place->fetch(meeting, wait);
    wait->notice = NULL;
    return status;
}

modex_status_t mdx_meeting_obtain(struct mdx_bootstrap *bootstrap, struct mdx_buffer *contact,
                                  struct mdx_wait *wait)
{
    struct mdx_meeting *meeting = bootstrap->state;
    struct mdx_phrase address = mdx_escape(mdx_text(meeting->address));
    modex_status_t status = fetch(meeting, bootstrap->rank == 1, wait);
    if (status == MODEX_OK)
        status = mdx_posting_open(mdx_buffer_span(&meeting->posting), &meeting->key, contact);
    if (status == MODEX_TIMED_OUT)
        mdx_error_prepend("rank 0 has not come to meet rank %d %s%s: ", bootstrap->rank,
                          meeting->place->kind, address.text);
    else if (status != MODEX_OK)
        mdx_error_prepend("rank %d cannot meet rank 0 %s%s: ", bootstrap->rank,
                          meeting->place->kind, address.text);
    return status;
}

void mdx_meeting_withdraw(struct mdx_bootstrap *bootstrap)
{
    struct mdx_meeting *meeting = bootstrap->state;
    if (!meeting)
        return;
    char error[MDX_ERROR_MAX]; /* of the join that has failed, perhaps */
    snprintf(error, sizeof error, "%s", mdx_error());
    if (meeting->tended) {
        mdx_wakeup_post(meeting->wakeup);
        pthread_join(meeting->thread, NULL);
    }
    if (meeting->posted && meeting->place->remove)
        meeting->place->remove(meeting);
    meeting->posted = meeting->tended = false;
    mdx_close(&meeting->listener);
    mdx_close(&meeting->wakeup);
    mdx_close(&meeting->alarm);
    mdx_set_error("%s", *meeting->failure ? meeting->failure : error);
    *meeting->failure = '\0';
}

void mdx_meeting_close(struct mdx_bootstrap *bootstrap)
{
    struct mdx_meeting *meeting = bootstrap->state;
    if (!meeting)
        return;
    mdx_meeting_withdraw(bootstrap);
    mdx_close(&meeting->claim);
    mdx_buffer_free(&meeting->contact);
    mdx_buffer_free(&meeting->posting);
    free(meeting);
    bootstrap->state = NULL;
}
