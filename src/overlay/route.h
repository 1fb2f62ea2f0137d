/* What the tree's files share: its state, and the ways to send a message through it. */
#ifndef MDX_OVERLAY_ROUTE_H
#define MDX_OVERLAY_ROUTE_H

#include "overlay/tree.h"

/* A host's place in a tree. */
struct mdx_branch {
    int parent; /* -1 at the top */
    int child_count;
    int children[MDX_FAN_OUT];
};

struct mdx_tree {
    struct mdx_core *core;
    const struct mdx_node *hosts;
    struct mdx_wire wire;
    struct mdx_branch branch;

    /* gathering.c */
    TAILQ_HEAD(, mdx_gathering) gatherings;
    struct mdx_codec codec;

    /* inquiry.c */
    TAILQ_HEAD(, mdx_inquiry) inquiries;

    /* agreement.c */
    struct mdx_agreement {
        bool cut_off;               /* from the root: this host decides for those below it */
        bool speaks;                /* prints what it decides */
        bool broken;                /* some link is lost, so not every host will hear */
        bool left_sent;             /* the parent knows that a rank below it has ended */
        bool closing;               /* some rank of the job has ended */
        struct mdx_fault candidate; /* the earliest that is not yet decided on */
        int64_t decide_at;
        enum { MDX_NO_FAULT, MDX_AN_ERROR, MDX_A_FATAL_FAULT } decided;
        int children_done[2]; /* [1]: after a fatal fault, and with their files removed */
        bool done_sent[2];
        int64_t stopped_at;
        int stray_host; /* whose direct link has ended */
        enum mdx_link_loss stray_loss;
        int64_t stray_at; /* 0 for none */
    } agreement;
};

enum { MDX_MESSAGE_PARTS_MAX = MDX_FAN_OUT + 4 };

/* The body is `parts`. A message with cards goes past the tree where that pays. */
void mdx_route_parts(struct mdx_tree *tree, int host, struct mdx_frame frame,
                     const struct mdx_slice *parts, size_t count);
/* These two use the tree's links alone, and so keep their order. */
void mdx_route(struct mdx_tree *tree, int host, struct mdx_frame frame);
/* To every host below this one. */
void mdx_route_down(struct mdx_tree *tree, struct mdx_frame frame);
/* Passes on another host's message; true if it is for this host too. */
bool mdx_route_on(struct mdx_tree *tree, const struct mdx_frame *frame, struct mdx_blob *blob);
/* Whether the body could be built. If not, that is raised as a fault. */
bool mdx_route_check(struct mdx_tree *tree, const struct mdx_buffer *body);

/* Among the hosts of a group. The top of that tree is the group's coordinator. */
struct mdx_branch mdx_branch_in(const struct mdx_tree *tree, const struct mdx_group *group);
int mdx_coordinator(const struct mdx_tree *tree, const struct mdx_group *group);

#endif
