/* What the hub's own files share. */
#ifndef MDX_HUB_STATE_H
#define MDX_HUB_STATE_H

#include "base/huge_page.h"
#include "base/sealed.h"
#include "hub/connection.h"
#include "hub/hub.h"
#include "overlay/sockets.h"

enum mdx_hub_stage {
    MDX_HUB_SEARCHING, /* it has no contact info yet */
    MDX_HUB_LINKING,
    MDX_HUB_FALLING_BACK, /* the hosts find each other through the launcher */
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
    /* The first is at the merge address while the hub joins, and then at the job's own. The second
     * has an address that can be guessed, asks for no token, and closes when the hub opens. */
    struct mdx_listener listener, election_listener;
    void (*accept)(int listener, short events, void *hub);
    struct mdx_connections connections;
    struct mdx_board *board; /* NULL until a rank has a slot */
    /* Gets what a rank has left in its slot: NULL if that is no frame. */
    void (*take_from_slot)(struct mdx_connection *, const struct mdx_frame *);

    struct {
        struct event *event;
        bool asked;
        struct mdx_clock clock;
    } progress;

    struct {
        struct mdx_contact contact; /* its size is 0 until there is one */
        struct mdx_sockets *sockets;
        struct mdx_overlay *overlay;
        struct event *registrar;
        struct mdx_buffer unregistered; /* procs */
        char reason[MDX_ERROR_MAX]; /* why there are no links: this host's word, then the job's */
        struct mdx_fault fault;
        bool is_root, needs_barrier;
        int welcomed;
    } joining;

    /* Once it is open: */
    struct mdx_node_map node_map;
    int layout_fd;
    struct mdx_mapping layout_bytes;
    struct mdx_connection **proxies; /* by local index */
    struct mdx_core core;
    struct mdx_codec codec;
    struct mdx_huge_page huge_page;
    int hellos; /* of the native clients that it has admitted */
    uint64_t deliveries;
    const struct mdx_spawner_ops *spawner; /* NULL where nobody can start processes */
    struct mdx_dict refusals_said;
};

#endif
