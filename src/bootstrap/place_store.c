/* Meeting in the TCPStore of torchrun's agent. The store outlives restarts, and the agents do not
 * agree on how many there have been, so a key cannot name an attempt. Instead rank 0 counts beats,
 * and a reader waits for the next one. */
#include "bootstrap/meeting.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/socket.h"
#include "bootstrap/dial.h"
#include "bootstrap/pace.h"
#include "format/tcpstore.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* PyTorch's clients put "/" in front of every key, so none of theirs is one of these. */
static const char posting_key[] = "modex/posting";
static const char count_key[] = "modex/beats";
static const char whom[] = "the store";
enum { REMOVAL_MS = 1000 };

struct store {
    int fd;
    struct mdx_buffer out, in;
    size_t last_reply;         /* its size, at the front of `in` */
    int64_t first_beat, beats; /* ours are those after the first, up to the last */
};

struct key {
    char text[48];
};

static struct key beat_key(int64_t beat)
{
    struct key key;
    snprintf(key.text, sizeof key.text, "modex/beat/%" PRId64, beat);
    return key;
}

static modex_status_t flush(struct store *store, struct mdx_wait *wait)
{
    modex_status_t status = mdx_buffer_status(&store->out);
    if (status == MODEX_OK)
        status = mdx_send(store->fd, mdx_buffer_span(&store->out), mdx_span(NULL, 0), wait, whom);
    store->out.size = 0;
    return status;
}

/* Sends what has been written, and reads one reply, which is valid until the next. */
static modex_status_t ask(struct store *store, enum mdx_store_reply_kind kind,
                          struct mdx_store_reply *reply, struct mdx_wait *wait)
{
    modex_status_t status = flush(store, wait);
    mdx_buffer_consume(&store->in, store->last_reply);
    store->last_reply = 0;
    while (status == MODEX_OK) {
        struct mdx_span in = mdx_buffer_span(&store->in);
        enum mdx_step step = mdx_store_step(&in, kind, MDX_POSTING_MAX, reply);
        store->last_reply = store->in.size - in.size;
        if (step == MDX_MESSAGE)
            break;
        status = step == MDX_NEED_MORE
                     ? mdx_receive(store->fd, &store->in, MDX_POSTING_MAX, NULL, wait, whom)
                     : mdx_fail(MODEX_CORRUPT, "the reply is not that of PyTorch's TCPStore");
    }
    return status == MODEX_PEER_LOST && mdx_is_readable(store->fd) ? MODEX_LAUNCHER_FAILED : status;
}

static modex_status_t count_beats(struct store *store, struct mdx_wait *wait)
{
    struct mdx_store_reply reply;
    mdx_store_add(&store->out, count_key, 0);
    modex_status_t status = ask(store, MDX_STORE_NUMBER, &reply, wait);
    if (status != MODEX_OK)
        return status;
    if (reply.number < 0 || reply.number > UINT32_MAX)
        return mdx_fail(MODEX_CORRUPT, "the reply is not that of PyTorch's TCPStore");
    store->first_beat = store->beats = reply.number;
    return MODEX_OK;
}

static modex_status_t open_store(struct store *store, const char *address, struct mdx_wait *wait)
{
    *store = (struct store){.fd = -1};
    mdx_store_validate(&store->out);
    return mdx_dial(address, wait, &store->fd);
}

static void close_store(struct store *store)
{
    mdx_close(&store->fd);
    mdx_buffer_free(&store->out);
    mdx_buffer_free(&store->in);
}

/* In one write, so that the count and its key never disagree. */
static modex_status_t beat(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    struct store *store = meeting->state;
    struct mdx_store_reply reply;
    mdx_store_set(&store->out, posting_key, mdx_buffer_span(&meeting->posting));
    mdx_store_add(&store->out, count_key, 1);
    mdx_store_set(&store->out, beat_key(++store->beats).text, mdx_span(NULL, 0));
    modex_status_t status = ask(store, MDX_STORE_NUMBER, &reply, wait);
    if (status == MODEX_OK && reply.number != store->beats)
        return mdx_fail(MODEX_EXISTS, "another job's rank 0 uses the same store");
    return status;
}

static modex_status_t post(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    struct store *store = meeting->state = malloc(sizeof *store);
    modex_status_t status = store ? open_store(store, meeting->address, wait) : mdx_no_memory();
    if (status == MODEX_OK)
        status = count_beats(store, wait);
    return status == MODEX_OK ? beat(meeting, wait) : status;
}

/* The posting is emptied, not deleted, since a get must find its key. */
static void remove_posting(struct mdx_meeting *meeting)
{
    struct store *store = meeting->state;
    if (!store)
        return;
    struct mdx_wait wait = mdx_wait_for(REMOVAL_MS);
    struct mdx_store_reply reply;
    mdx_store_set(&store->out, posting_key, mdx_span(NULL, 0));
    for (int64_t at = store->first_beat; at < store->beats; at++)
        mdx_store_delete(&store->out, beat_key(at + 1).text);
    /* Closing with replies unread would reset the connection, and lose requests. */
    while (store->first_beat++ < store->beats &&
           ask(store, MDX_STORE_NUMBER, &reply, &wait) == MODEX_OK)
        continue;
    close_store(store);
    free(store);
    meeting->state = NULL;
}

static modex_status_t read_after_next_beat(struct store *store, struct mdx_store_reply *reply,
                                           struct mdx_wait *wait)
{
    modex_status_t status = count_beats(store, wait);
    mdx_store_wait(&store->out, beat_key(store->beats + 1).text);
    if (status == MODEX_OK)
        status = ask(store, MDX_STORE_READY, reply, wait);
    mdx_store_get(&store->out, posting_key);
    return status == MODEX_OK ? ask(store, MDX_STORE_VALUE, reply, wait) : status;
}

static modex_status_t fetch(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    struct store store;
    struct mdx_store_reply reply = {0};
    modex_status_t status = open_store(&store, meeting->address, wait);
    while (status == MODEX_OK) {
        status = read_after_next_beat(&store, &reply, wait);
        if (status != MODEX_OK || reply.value.size > 0)
            break;
        status = mdx_await_beat(meeting->since, wait);
    }
    meeting->posting.size = 0;
    if (status == MODEX_OK)
        mdx_write(&meeting->posting, reply.value);
    close_store(&store);
    return status == MODEX_OK ? mdx_buffer_status(&meeting->posting) : status;
}

const struct mdx_place mdx_place_store = {"in torchrun's store at ", post, beat, remove_posting,
                                          fetch};
