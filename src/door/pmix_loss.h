/* Lost ranks in the PMIx helper: libpmix stops waiting for them, and the survivors get the event
 * that PRRTE would send. */
#ifndef MDX_DOOR_PMIX_LOSS_H
#define MDX_DOOR_PMIX_LOSS_H

#include "door/pmix_message.h"

#include <modex.h>

/* The argument with which the helper's command runs mdx_pmix_stand_in_main. */
#define MDX_PMIX_STAND_IN "stand-in"

/* For a job that survives: before libpmix's server starts, and after. */
void mdx_pmix_prepare_for_losses(void);
void mdx_pmix_watch_clients(void);

/* Takes an MDX_PMIX_LOST. */
MDX_MUST_USE modex_status_t mdx_pmix_take_loss(const struct mdx_pmix_message *loss);

/* Connects as the rank that its variables name, and ends without finalizing. */
int mdx_pmix_stand_in_main(void);

#endif
