/* What the hub's own files share. */
#ifndef MDX_HUB_STATE_H
#define MDX_HUB_STATE_H

#include "base/sealed.h"
#include "hub/connection.h"
#include "hub/hub.h"
#include "overlay/links.h"

enum mdx_hub_stage {
    MDX_HUB_GATHERING, /* its host's ranks, before it has the contact info */
    MDX_HUB_LINKING,
    MDX_HUB_CALLING_ROLL, /* the hosts find each other through the launcher */
    MDX_HUB_OPEN,
    MDX_HUB_MOVED,  /* its ranks have been sent to another hub of this host */
    MDX_HUB_FAILED, /* before it opened */
};

struct mdx_listener {
    int fd;
    struct event *event;
};

struct mdx_hub {
    struct mdx_hub_config config;
    enum mdx_hub_stage stage;
    struct event_base *loop;
    /* The early one has an address that can be guessed, and asks for no token. */
    struct mdx_listener listener, early_listener;
    void (*accept)(int listener, short events, void *hub);
    struct mdx_connections connections;

    struct {
        struct event *event;
        bool asked;
        struct mdx_clock clock;
    } progress;

    struct {
        struct mdx_contact contact; /* its size is 0 until there is one */
        struct mdx_links *links;
        struct event *registrar;
        struct mdx_buffer unregistered; /* procs */
        char reason[MDX_ERROR_MAX]; /* why there are no links: this host's word, then the job's */
        struct mdx_fault fault;
        int welcomed;
    } joining;

    /* Once it is open: */
    struct mdx_node_map node_map;
    int layout_fd;
    struct mdx_mapping layout_bytes;
    struct mdx_connection **proxies; /* by local index */
    struct mdx_core core;
    struct mdx_codec codec;
    uint64_t deliveries;
    const struct mdx_spawner_ops *spawner; /* NULL where nobody can start processes */
    uint64_t refusals_said;                /* a bit for each, by its hash */
};

#endif
