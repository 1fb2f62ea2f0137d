/* Waits that last too long: one notice, and the time-out. Both say who is missing. */
#ifndef MDX_CORE_STALL_H
#define MDX_CORE_STALL_H

#include "core/state.h"

/* These numbers are on the wire. */
enum mdx_absence { MDX_NEVER_CONNECTED, MDX_CONNECTED, MDX_HUB_IS_SILENT };

struct mdx_missing {
    int host;
    enum mdx_absence absence;
    int process;
};

struct mdx_stall_report {
    enum mdx_sweep_purpose purpose;
    bool fatal;
    struct mdx_tag tag; /* its kind is 0 where nobody is seen to be in the round */
    int64_t since;
};

/* When the purpose is due for the round, or MDX_NEVER; and the report on it, should it come. */
int64_t mdx_stall_due(const struct mdx_core *core, const struct mdx_round *round,
                      enum mdx_sweep_purpose purpose, struct mdx_stall_report *report);
/* Appends this host's members that the reported round lacks. */
void mdx_stall_find_missing(const struct mdx_core *core, const struct mdx_group *group,
                            uint32_t sequence, const struct mdx_stall_report *report,
                            struct mdx_buffer *missing);
/* Appends their names to `who`, and sorts them. */
void mdx_stall_name(const struct mdx_core *core, struct mdx_buffer *missing,
                    struct mdx_buffer *who);
struct mdx_fault mdx_stall_fault(const struct mdx_core *core, const struct mdx_stall_report *report,
                                 struct mdx_span who);
/* Prints the notice, or raises the time-out. */
void mdx_stall_conclude(struct mdx_core *core, const struct mdx_stall_report *report,
                        struct mdx_buffer *missing);
/* Does both when they are due, for a round whose missing members are on this host. */
void mdx_stall_watch_here(struct mdx_core *core, struct mdx_round *round);
void mdx_stall_progress(struct mdx_core *core);

#endif
