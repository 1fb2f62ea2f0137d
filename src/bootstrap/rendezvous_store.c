/* A rendezvous in the TCPStore of torchrun's agent. The store outlives restarts, and the agents do
 * not agree on how many there have been, so all attempts use one key. */
#include "bootstrap/rendezvous.h"

#include "base/descriptor.h"
#include "base/inet.h"
#include "base/log.h"
#include "base/socket.h"
#include "format/tcpstore.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { REMOVAL_MS = 1000 };
static const char whom[] = "the store";

struct store {
    int fd;
    char key[48];
    struct mdx_buffer out, in;
    size_t last_reply; /* its size, at the front of `in` */
    bool has_published;
};

/* A store from before PyTorch 2.2 reads our first bytes as the length of a key, and allocates that
 * much. A first request with a long key makes that more than an address space, so it hangs up. */
static void greet(struct mdx_buffer *out)
{
    char key[UINT8_MAX + 1];
    snprintf(key, sizeof key, "%-*s", UINT8_MAX, "modex/greeting");
    mdx_store_validate(out);
    mdx_store_set(out, key, mdx_span(NULL, 0));
}

static modex_status_t has_hung_up(void)
{
    return mdx_fail(MODEX_LAUNCHER_FAILED,
                    "the store has hung up; with a PyTorch before 2.2, unset "
                    "TORCH_NCCL_ASYNC_ERROR_HANDLING, or set MODEX_RENDEZVOUS and MODEX_SECRET");
}

/* Sends what has been written, and reads one reply, which is valid until the next. */
static modex_status_t request(struct store *store, enum mdx_store_reply_kind kind,
                              struct mdx_span *reply, struct mdx_wait *wait)
{
    modex_status_t status = mdx_buffer_status(&store->out);
    if (status == MODEX_OK)
        status = mdx_send(store->fd, mdx_buffer_span(&store->out), mdx_span(NULL, 0), wait, whom);
    store->out.size = 0;
    mdx_buffer_consume(&store->in, store->last_reply);
    store->last_reply = 0;
    while (status == MODEX_OK) {
        struct mdx_span in = mdx_buffer_span(&store->in);
        enum mdx_step step = mdx_store_step(&in, kind, MDX_ENCRYPTED_CONTACT_MAX, reply);
        store->last_reply = store->in.size - in.size;
        if (step == MDX_MESSAGE)
            break;
        status =
            step == MDX_NEED_MORE
                ? mdx_receive(store->fd, &store->in, MDX_ENCRYPTED_CONTACT_MAX, NULL, wait, whom)
                : mdx_fail(MODEX_CORRUPT, "the reply is not that of PyTorch's TCPStore");
    }
    return status == MODEX_PEER_LOST && mdx_is_readable(store->fd) ? has_hung_up() : status;
}

static modex_status_t get(struct store *store, struct mdx_span *reply, struct mdx_wait *wait)
{
    mdx_store_get(&store->out, store->key);
    return request(store, MDX_STORE_VALUE, reply, wait);
}

/* A set has no reply, so a get follows: closing before it is served could lose it. */
static modex_status_t set(struct store *store, struct mdx_span value, struct mdx_wait *wait)
{
    struct mdx_span reply;
    mdx_store_set(&store->out, store->key, value);
    return get(store, &reply, wait);
}

static modex_status_t connect_once(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    struct store *store = rendezvous->state;
    if (!store) {
        store = rendezvous->state = malloc(sizeof *store);
        if (!store)
            return mdx_no_memory();
        *store = (struct store){.fd = -1};
        /* PyTorch's clients put "/" in front of every key, so this is none of theirs. */
        snprintf(store->key, sizeof store->key, "modex/contact/%016" PRIx64, rendezvous->name);
        greet(&store->out);
    }
    return store->fd < 0 ? mdx_inet_dial(rendezvous->address, true, wait, &store->fd) : MODEX_OK;
}

static modex_status_t publish(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    modex_status_t status = connect_once(rendezvous, wait);
    if (status != MODEX_OK)
        return status;
    struct store *store = rendezvous->state;
    status = set(store, mdx_buffer_span(&rendezvous->value), wait);
    store->has_published = status == MODEX_OK;
    return status;
}

static modex_status_t fetch(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    modex_status_t status = connect_once(rendezvous, wait);
    if (status != MODEX_OK)
        return status;
    struct store *store = rendezvous->state;
    struct mdx_span reply;
    mdx_store_wait(&store->out, store->key);
    status = request(store, MDX_STORE_READY, &reply, wait);
    if (status == MODEX_OK)
        status = get(store, &reply, wait);
    if (status != MODEX_OK)
        return status;
    if (reply.size == 0)
        return mdx_fail(MODEX_NOT_FOUND, "it has not published its contact info");
    mdx_write(&rendezvous->value, reply);
    return mdx_buffer_status(&rendezvous->value);
}

/* The value is emptied, not deleted, since a get must find its key. */
static void release(struct mdx_rendezvous *rendezvous)
{
    struct store *store = rendezvous->state;
    struct mdx_wait wait = mdx_wait_for(REMOVAL_MS);
    struct mdx_span reply;
    if (store->has_published && get(store, &reply, &wait) == MODEX_OK &&
        mdx_equal(reply, mdx_buffer_span(&rendezvous->value)) &&
        set(store, mdx_span(NULL, 0), &wait) != MODEX_OK)
        mdx_trace("the contact info stays in the store: %s", mdx_error());
    mdx_close(&store->fd);
    mdx_buffer_free(&store->out);
    mdx_buffer_free(&store->in);
    free(store);
}

const struct mdx_rendezvous_ops mdx_rendezvous_store = {"in torchrun's store at ", true, publish,
                                                        fetch, release};
