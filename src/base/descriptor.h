/* Owning descriptors: their limit, closing them, and keeping them from forked children. */
#ifndef MDX_BASE_DESCRIPTOR_H
#define MDX_BASE_DESCRIPTOR_H

#include "base/attributes.h"

#include <modex.h>

/* For the event loop, a table, the layout, and a few strangers. */
enum { MDX_SPARE_DESCRIPTORS = 16 };

/* Those that are open, and a few more. */
size_t mdx_count_descriptors(void);
/* How many more the process may come to need in all, for the message of the next function. */
void mdx_expect_descriptors(size_t extra);
/* Raises the soft limit so that `extra` more can be opened, or says how many are needed. */
MDX_MUST_USE modex_status_t mdx_reserve_descriptors(size_t extra);
/* Connections come at any time, and must leave the spare descriptors free. */
void mdx_keep_room_beside(int newest);

/* Closes it unless it is -1, and sets it to -1. */
void mdx_close(int *fd);
/* Those that are open, from `first` on. */
void mdx_each_descriptor(int first, void (*visit)(int fd));
/* Closes every descriptor from `first` on. Safe in the forked child of a threaded process. */
void mdx_close_from(int first);

/* A socket that lived on in a forked child would hide our death from its peer. Marked ones are
 * closed by mdx_close_marked, which a fork handler calls in the child. Returns `fd`. */
int mdx_mark_private(int fd);
void mdx_close_marked(void);

#endif
