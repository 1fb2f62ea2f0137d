/* The transport over links, without their sockets. The hosts form a tree with host 0 as its root.
 * tree.c routes messages through it; the files named below each speak one protocol on it. */
#ifndef MDX_OVERLAY_TREE_H
#define MDX_OVERLAY_TREE_H

#include "base/blob.h"
#include "core/state.h"
#include "format/message.h"
#include "format/node_map.h"

/* The children of one hub, at most. 8,192 hosts are then three links from the root. */
enum { MDX_FAN_OUT = 32, MDX_MESSAGE_PARTS_MAX = MDX_FAN_OUT + 4 };
/* What a message takes for a bundle beyond its cards, at most. */
enum { MDX_ENTRY_OVERHEAD = 2 * MDX_BUNDLE_HEADER };

/* How messages travel. Each link keeps their order. The body is `parts`. */
struct mdx_tree_links {
    void *context;
    void (*send)(void *context, int neighbour, struct mdx_message, const struct mdx_slice *parts,
                 size_t count);
    /* To any other host, past the tree; false if there is no such way. */
    bool (*send_direct)(void *context, struct mdx_message, const struct mdx_slice *parts,
                        size_t count);
    /* Whether the neighbour has yet to acknowledge what a round or request depends on. */
    bool (*owes)(void *context, int neighbour);
    size_t chunk_size; /* of a large round */
    /* Ends the link to a neighbour, if there is one. Nothing more is heard of it. */
    void (*close)(void *context, int neighbour);
    /* Replaces the link to the parent by one to the root, which begins with that message. False
     * without memory. */
    bool (*rejoin)(void *context, struct mdx_message);
};

/* A host's place in a tree. */
struct mdx_branch {
    int parent; /* -1 at the top */
    int child_count;
    int children[MDX_FAN_OUT];
};

/* A link of the job's tree, from this host. */
struct mdx_edge {
    int host; /* at the other end; -1 for the root's parent */
    enum mdx_link_state state;
    int64_t since; /* of a silence */
    bool announced, noticed;
    bool is_refused;             /* the silent host's kernel says that no hub listens */
    bool has_failed;             /* this hub cannot go on with it, so the far one is not to blame */
    bool is_cut;                 /* out of the tree, which goes on without it */
    bool missed_sweep;           /* and has sent nothing since */
    uint32_t done_jobs;          /* as in its last MDX_MSG_DONE */
    bool has_stopped;            /* that was after a fatal fault */
    struct mdx_fault *departure; /* once its ranks have ended: the fault, should one be needed */
    struct mdx_fault *last_words; /* the death of one of its ranks, which it has told of */
};

struct mdx_tree {
    struct mdx_core *core;
    struct mdx_node *hosts;
    struct mdx_tree_links links;
    struct mdx_branch branch; /* with the children that the wire-up has given it */
    int child_count;          /* those, and at the root any that it has adopted since */
    int edge_room;
    bool is_shared; /* it has carried more than rounds of the whole job */

    TAILQ_HEAD(, mdx_allgather) allgathers;
    struct mdx_codec codec;
    TAILQ_HEAD(, mdx_sweep) sweeps;
    TAILQ_HEAD(, mdx_outage) outages;
    TAILQ_HEAD(, mdx_star) stars;
    struct mdx_sequencer {
        struct mdx_lane *lanes; /* NULL unless the job survives losses */
        int64_t ack_at;
    } sequencer;
    struct mdx_shutdown {
        bool alerted; /* some rank of the job has ended */
        enum mdx_severity { MDX_NO_FAULT, MDX_AN_ERROR, MDX_A_FATAL_FAULT } decided;
        bool partial;             /* some host with ranks cannot be told of the fault */
        bool is_orphan;           /* it has decided on the fault in its parent's place */
        bool vacant, has_stopped; /* these three as the neighbours know them */
        uint32_t done_jobs;
        int64_t stopped_at;
    } shutdown;
    struct mdx_edge edges[]; /* the parent's first */
};

/* tree.c */

/* Borrows `hosts`, the node map's, and keeps their parents up to date. The core's transport then
 * has the tree as its state. */
MDX_MUST_USE modex_status_t mdx_tree_open(struct mdx_core *core, struct mdx_node *hosts,
                                          struct mdx_tree_links links);
/* Passes on a message that is for other hosts; true if it is for this one, or for this one too. Its
 * body lies in `blob`. */
bool mdx_tree_relay(struct mdx_core *core, const struct mdx_message *message,
                    struct mdx_blob *blob);
/* Takes one that is for this host. `neighbour` has passed it on, or is -1 for a direct link. */
void mdx_tree_receive(struct mdx_core *core, int neighbour, const struct mdx_message *message,
                      struct mdx_blob *blob);

MDX_MUST_USE modex_status_t mdx_tree_take_routed(struct mdx_tree *tree,
                                                 const struct mdx_message *message,
                                                 struct mdx_blob *blob);

/* To any host, along the tree's links alone, and so in order. */
void mdx_tree_send(struct mdx_tree *tree, int host, struct mdx_message message);
void mdx_tree_send_parts(struct mdx_tree *tree, int host, struct mdx_message message,
                         const struct mdx_slice *parts, size_t count);
/* The same, but past the tree where that pays. */
void mdx_tree_send_cards(struct mdx_tree *tree, int host, struct mdx_message message,
                         const struct mdx_slice *parts, size_t count);
/* To each neighbour from the edge `first` on, but for `except`, which may be NULL. */
void mdx_tree_flood(struct mdx_tree *tree, int first, const struct mdx_edge *except,
                    struct mdx_message message);
/* Whether the body could be built. If not, that is raised as a fault. */
bool mdx_tree_check(struct mdx_tree *tree, const struct mdx_buffer *body);
/* For a bundle of those records; NULL where packing does not pay. */
struct mdx_codec *mdx_tree_codec_for(struct mdx_tree *tree, const struct mdx_round *round,
                                     const struct mdx_records *records);
/* Consumes the entry of a bundle of that round, and adds what it unpacks to to `*size`. */
MDX_MUST_USE modex_status_t mdx_tree_read_bundle(struct mdx_span *entries, struct mdx_tag tag,
                                                 uint32_t sequence, struct mdx_bundle *bundle,
                                                 uint64_t *size);
/* The index of the edge that leads to another host. */
int mdx_tree_edge_to(const struct mdx_tree *tree, int host);
bool mdx_tree_is_below(const struct mdx_tree *tree, int host, int top);
/* Whether the parent's other children have higher numbers. Of siblings that see the same, only
 * that one prints it. */
bool mdx_tree_is_first_child(const struct mdx_tree *tree);

/* allgather.c: a round's bundles, up the tree of its group's hosts and down again */

void mdx_allgather_contribute(void *context, struct mdx_round *round);
/* MDX_MSG_GATHER, _SPREAD, _PIECES, _CHUNK and _RECEIVED. */
MDX_MUST_USE modex_status_t mdx_allgather_receive(struct mdx_tree *tree,
                                                  const struct mdx_message *message,
                                                  struct mdx_blob *blob);
void mdx_allgather_clear(struct mdx_tree *tree);

/* sweep.c: who is missing from a round, and which fault came first */

void mdx_sweep_watch(void *tree, struct mdx_round *round);
void mdx_sweep_report(void *context, const struct mdx_fault *own);
/* MDX_MSG_QUERY, _SWEEP, _FOUND and _FAULT. */
MDX_MUST_USE modex_status_t mdx_sweep_receive(struct mdx_tree *tree, int edge,
                                              const struct mdx_message *message);
void mdx_sweep_progress(struct mdx_tree *tree);
void mdx_sweep_clear(struct mdx_tree *tree);

/* outage.c: hosts that are silent or gone, and when that matters */

/* What the link to a neighbour has become. A silence has lasted for `age_ms`. */
void mdx_tree_set_link(struct mdx_core *core, int neighbour, enum mdx_link_state state,
                       int64_t age_ms);
/* This hub has found the link unusable, and is about to give it up. */
void mdx_tree_fail_link(struct mdx_core *core, int neighbour, const struct mdx_fault *fault);
void mdx_tree_set_refused(struct mdx_core *core, int neighbour, bool is_refused);
struct mdx_fault mdx_blame_hub(const struct mdx_tree *tree, enum mdx_fault_kind kind, int host);
MDX_MUST_USE modex_status_t mdx_outage_receive(struct mdx_tree *tree, int edge,
                                               const struct mdx_message *message);
void mdx_outage_progress(struct mdx_tree *tree);
void mdx_outage_clear(struct mdx_tree *tree);

/* shutdown.c: the job's end, with or without a fault */

enum mdx_severity mdx_severity_of(const struct mdx_tree *tree, const struct mdx_fault *fault);
/* Makes it the fault of this host and of all below it. */
void mdx_shutdown_decide(struct mdx_tree *tree, const struct mdx_fault *fault, bool prints);
/* MDX_MSG_ALERT, _VERDICT, _VACANT, _DONE, _END and _DEATH. */
MDX_MUST_USE modex_status_t mdx_shutdown_receive(struct mdx_tree *tree, int edge,
                                                 const struct mdx_message *message);
void mdx_shutdown_progress(struct mdx_tree *tree);

/* The rest is for a job that survives losses. */

/* sequencer.c: addressed messages, through the root and in its order. A lane goes by the host at
 * its other end */

MDX_MUST_USE modex_status_t mdx_sequencer_open(struct mdx_tree *tree);
/* To the host of `message`, which may be this one at the root. The body is `parts`. */
void mdx_sequencer_send(struct mdx_tree *tree, struct mdx_message message,
                        const struct mdx_slice *parts, size_t count);
/* From the root. `hosts` are u32. */
void mdx_sequencer_multicast(struct mdx_tree *tree, struct mdx_span hosts,
                             struct mdx_message message, const struct mdx_slice *parts,
                             size_t count);
/* MDX_MSG_NUMBERED. */
MDX_MUST_USE modex_status_t mdx_sequencer_receive(struct mdx_tree *tree, int edge,
                                                  const struct mdx_message *numbered,
                                                  struct mdx_blob *blob);
/* All that is not acknowledged, once the way is open again. */
void mdx_sequencer_resend(struct mdx_tree *tree, int host);
void mdx_sequencer_close_lane(struct mdx_tree *tree, int host);
bool mdx_sequencer_has_lane(const struct mdx_tree *tree, int host);
/* Whether the root has taken all that this host has sent it. */
bool mdx_sequencer_has_delivered(const struct mdx_tree *tree);
void mdx_sequencer_progress(struct mdx_tree *tree);
void mdx_sequencer_clear(struct mdx_tree *tree);

/* star.c: a round's bundles, to the root and back */

void mdx_star_contribute(void *context, struct mdx_round *round);
/* MDX_MSG_CONTRIBUTION and _RESULT. */
MDX_MUST_USE modex_status_t mdx_star_receive(struct mdx_tree *tree,
                                             const struct mdx_message *message);
void mdx_star_clear(struct mdx_tree *tree);

/* healing.c: losses, and the tree without a lost host */

void mdx_healing_report(void *tree, int process, const struct mdx_fault *fault);
/* MDX_MSG_LOST, _LOSS and _MOVED. */
MDX_MUST_USE modex_status_t mdx_healing_receive(struct mdx_tree *tree,
                                                const struct mdx_message *message);
/* Both take an MDX_MSG_REJOIN; the second once its link leads to the sender. */
bool mdx_healing_may_adopt(const struct mdx_core *core, const struct mdx_message *rejoin);
void mdx_healing_adopt(struct mdx_core *core, const struct mdx_message *rejoin);
void mdx_healing_progress(struct mdx_tree *tree);

#endif
