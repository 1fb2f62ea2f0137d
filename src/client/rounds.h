/* A handle's rounds, each run at once or in two halves. */
#ifndef MDX_CLIENT_ROUNDS_H
#define MDX_CLIENT_ROUNDS_H

#include "client/handle.h"

/* Claims the context. The caller adds its cards to the contribution, and then runs it. */
MDX_MUST_USE modex_status_t mdx_pending_prepare(modex_t *job, enum mdx_kind kind, int root);
MDX_MUST_USE modex_status_t mdx_pending_run(modex_t *job, modex_cards_t **cards);

#endif
