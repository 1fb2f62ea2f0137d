/* What the PMI door's files share: a client, its current request, and how to answer it. */
#ifndef MDX_DOOR_PMI_CLIENT_H
#define MDX_DOOR_PMI_CLIENT_H

#include "core/puts.h"
#include "door/pmi.h"
#include "format/pmi.h"
#include "hub/connection.h"

struct mdx_pmi_client {
    struct mdx_pmi_door *door;
    struct mdx_pmi_space *space;
    struct mdx_connection *connection;
    enum mdx_pmi_dialect dialect;
    struct mdx_puts puts; /* only this client sees them before the barrier */
    struct mdx_buffer reply, fence_thread, topology_thread;
    const char *topology_reply; /* the command, while it waits for the topology */
    LIST_ENTRY(mdx_pmi_client) topology_link;
    size_t scanned; /* of a line that has not ended yet */
    bool discarding, in_spawn;
    struct mdx_buffer spawn; /* the lines of PMI-1's request so far */
    int spawn_block, spawn_blocks;
};

struct mdx_pmi_call {
    struct mdx_pmi_client *client;
    struct mdx_pmi_message message;
    const char *reply;      /* its command */
    struct mdx_span thread; /* PMI-2's thrid, which the reply must repeat */
};

struct mdx_pmi_command {
    const char *name, *reply;
    void (*handle)(const struct mdx_pmi_call *);
};

/* Each ends in an entry with no name. */
extern const struct mdx_pmi_command mdx_pmi1_commands[], mdx_pmi2_commands[];

/* A successful reply: add its fields, then send it. */
struct mdx_pmi_writer mdx_pmi_accept(const struct mdx_pmi_call *call);
void mdx_pmi_send_reply(const struct mdx_pmi_call *call, struct mdx_pmi_writer *reply);
/* Replies with no fields. */
void mdx_pmi_confirm(const struct mdx_pmi_call *call);
MDX_PRINTF(2, 3) void mdx_pmi_refuse(const struct mdx_pmi_call *call, const char *format, ...);

/* The `release` of a space's store. */
void mdx_pmi_unmap_table(void *mapping);

void mdx_pmi_barrier(const struct mdx_pmi_call *call);
void mdx_pmi_ring(const struct mdx_pmi_call *call);
void mdx_pmi_spawn(const struct mdx_pmi_call *call);
/* Each line from "mcmd=spawn" to "endcmd". */
void mdx_pmi_take_spawn_line(struct mdx_pmi_call *call);

void mdx_pmi_deliver(struct mdx_connection *connection, struct mdx_delivery delivery);
void mdx_pmi_fail_round(struct mdx_connection *connection, uint32_t ticket, const char *why);
void mdx_pmi_lose(struct mdx_connection *connection, const struct mdx_loss *loss);
/* The value of PMI_dead_processes. */
MDX_MUST_USE modex_status_t mdx_pmi_list_dead(const struct mdx_pmi_client *client,
                                              struct mdx_buffer *out);
void mdx_pmi_answer(struct mdx_connection *connection, uint32_t ticket,
                    const struct mdx_request *request, modex_status_t status,
                    struct mdx_span value);

#endif
