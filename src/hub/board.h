/* The hub's side of the board. Ranks leave their arrivals in its slots without waking the hub, and
 * one bulletin answers them all. Whatever a rank can write is hostile input. */
#ifndef MDX_HUB_BOARD_H
#define MDX_HUB_BOARD_H

#include "format/board.h"
#include "hub/connection.h"

/* Sends the client a slot and the bulletin's socket. A client that gets none, for want of room or
 * of descriptors, says everything on its own socket. */
void mdx_board_admit(struct mdx_connection *connection);
/* Takes the client's arrival, if it has left one. Call it before anything else that it says. */
void mdx_board_collect_from(struct mdx_connection *connection);
/* The client has gone. */
void mdx_board_release(struct mdx_connection *connection);

/* Before the core's progress: takes every arrival. Unless `thorough`, it trusts the countdown to
 * show whether there is any. */
void mdx_board_collect(struct mdx_hub *hub, bool thorough);
/* After it: sets the countdown. Returns when to look again, by the core's clock. */
int64_t mdx_board_watch(struct mdx_hub *hub);

/* Makes the client a reader of the next bulletin. False if it has no slot. */
bool mdx_board_address(struct mdx_connection *connection);
/* Wakes those readers with one system call. `passed` is borrowed, or -1. */
void mdx_board_post(struct mdx_hub *hub, const struct mdx_frame *frame, int passed);

void mdx_board_free(struct mdx_hub *hub);

#endif
