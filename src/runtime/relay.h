/* Passes the ranks' output on in whole lines, so that they do not mix in a file or pipe. It has a
 * thread of its own, since a slow reader must not hold up the exchange. */
#ifndef MDX_RUNTIME_RELAY_H
#define MDX_RUNTIME_RELAY_H

#include "base/attributes.h"

#include <modex.h>

struct mdx_relay;

MDX_MUST_USE modex_status_t mdx_relay_start(struct mdx_relay **relay, int ranks);
/* Sets `streams[1]` and `streams[2]` for a rank, for the caller to close. A terminal is left to the
 * rank, as -1. */
MDX_MUST_USE modex_status_t mdx_relay_connect(struct mdx_relay *relay, int rank, int streams[3]);
/* Passes on what is left, and frees the relay. Fails if output was lost. */
MDX_MUST_USE modex_status_t mdx_relay_finish(struct mdx_relay *relay);

#endif
