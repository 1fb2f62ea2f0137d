/* Who has joined and who has left, and when leaving is a fault. A process that is not this host's
 * is ignored. */
#ifndef MDX_CORE_DEPARTURE_H
#define MDX_CORE_DEPARTURE_H

#include "core/state.h"

void mdx_rank_enter_door(struct mdx_core *core, int process, enum mdx_door door);
void mdx_rank_leave_door(struct mdx_core *core, int process, enum mdx_door door);
/* The rank's connection to that door has closed. */
void mdx_rank_hang_up(struct mdx_core *core, int process, enum mdx_door door);
void mdx_rank_end(struct mdx_core *core, int process, struct mdx_ending_of_rank ending);
/* The rank has been asked from outside to end. */
void mdx_rank_signalled(struct mdx_core *core, int process);
/* The rank has left the job on purpose. */
void mdx_rank_abandon(struct mdx_core *core, int process, struct mdx_span reason);
void mdx_rank_abort(struct mdx_core *core, int process, int code, struct mdx_span message);

/* Whether it has PMI or PMIx open. A launcher minds if a task ends like that. */
bool mdx_rank_has_mpi_open(const struct mdx_rank *rank);

/* The fault that the first failed rank is, or else the first to end, should anyone wait for it. */
struct mdx_fault mdx_departure_fault(const struct mdx_core *core);
/* Whether every rank of this host has ended, or is through its last finalize. */
bool mdx_departure_is_complete(const struct mdx_core *core);
/* Whether those that are lost are known to be, and all others have ended or begun their last
 * finalize. The host may then go without being missed. */
bool mdx_departure_has_begun(const struct mdx_core *core);
/* Whether a rank has closed its connection, and its exit status may be about to follow. */
bool mdx_departure_is_unclear(struct mdx_core *core);
void mdx_departure_progress(struct mdx_core *core);

#endif
