/* A request to start more processes, as every door gives it to the hubs. */
#ifndef MDX_FORMAT_SPAWN_H
#define MDX_FORMAT_SPAWN_H

#include "base/buffer.h"

/* A spawned rank also has each of its parent's PMI keys as a variable, behind this. */
#define MDX_PREPUT_PREFIX "MODEX_PREPUT_"

/* A list is strings that each end in NUL. In a request that has been read, a NUL follows the three
 * texts too. An empty one means that nothing was asked for. */
struct mdx_spawn_program {
    uint32_t size;
    struct mdx_span folder;
    struct mdx_span path;      /* folders that hold the program, with ':' between */
    struct mdx_span hosts;     /* NAME or NAME:SLOTS, with ',' between */
    struct mdx_span words;     /* a list */
    struct mdx_span variables; /* a list of NAME=VALUE */
};

struct mdx_spawn {
    bool awaited;             /* the parent waits for the processes to join the exchange */
    struct mdx_span pairs;    /* a list: key, value, key, ... for the new job's PMI store */
    struct mdx_span programs; /* for mdx_spawn_next_program */
    int size;                 /* of all programs together */
};

/* A request is this, and then its programs. MPICH's port among the pairs makes it awaited too. */
void mdx_spawn_begin(struct mdx_buffer *out, bool awaited, struct mdx_span pairs);
void mdx_spawn_add_program(struct mdx_buffer *out, const struct mdx_spawn_program *program);
/* Takes one of MPI's info keys. Those that modex does not know are hints, and are passed over. */
MDX_MUST_USE modex_status_t mdx_spawn_take_info(struct mdx_spawn_program *program,
                                                struct mdx_span key, struct mdx_span value);

/* Checks all of it. */
MDX_MUST_USE modex_status_t mdx_spawn_read(struct mdx_span in, struct mdx_spawn *spawn);
MDX_MUST_USE bool mdx_spawn_next_program(struct mdx_span *programs,
                                         struct mdx_spawn_program *program);

#endif
