/* Starts, watches and ends the ranks of spawned jobs, as children of the hub's process. */
#ifndef MDX_RUNTIME_SPAWNER_H
#define MDX_RUNTIME_SPAWNER_H

#include "door/doors.h"
#include "runtime/child.h"
#include "runtime/relay.h"

#include <stdatomic.h>

/* What a rank of the first job was started with, and its descendants get too. */
struct mdx_heritage {
    const char *folder; /* NULL for ours */
    struct mdx_span variables;
};

struct mdx_spawner {
    /* Set by the caller: */
    const struct mdx_parent *parent;
    struct mdx_relay *relay;                                  /* NULL leaves them our output */
    struct mdx_heritage (*heritage)(void *context, int rank); /* may be NULL */
    void *context;
    bool has_grace;
    uint32_t grace_ms;

    struct mdx_spawner_ops ops;
    struct mdx_hub *hub;
    struct mdx_doors *doors;
    LIST_HEAD(, mdx_spawned_job) jobs;
    struct event *on_wakeup, *timer;
    bool terminated; /* so the timer kills */
    atomic_int running;
    atomic_int wakeup;                  /* 0 before the first spawn. Never closed */
    _Atomic uint64_t received, to_send; /* signals, as bits */
};

void mdx_spawner_open(struct mdx_spawner *spawner, struct mdx_hub *hub, struct mdx_doors *doors);
/* From any thread: a signal that the process has got, SIGCHLD too, or wants to send. */
void mdx_spawner_signal(struct mdx_spawner *spawner, int signal, bool forward);
/* For a caller that reaps every child itself. A stranger is ignored. */
void mdx_spawner_take_end(struct mdx_spawner *spawner, pid_t child, int wait_status);
/* After a fatal fault. */
void mdx_spawner_stop(struct mdx_spawner *spawner);
/* After the doors. */
void mdx_spawner_close(struct mdx_spawner *spawner);

#endif
