/* What all hosts' bundles say together. Every host reads the same ones, so all agree. No I/O. */
#ifndef MDX_FALLBACK_OUTCOME_H
#define MDX_FALLBACK_OUTCOME_H

#include "core/state.h"

enum mdx_outcome_kind {
    MDX_COMPLETE,    /* every rank is in the same round */
    MDX_NOT_YET,     /* some host only polls */
    MDX_ALL_LEFT,    /* no host expects another round */
    MDX_TASK_FAILED, /* nobody waits for it yet, and the launcher is to see it end */
    MDX_FAILED,
};

struct mdx_outcome {
    enum mdx_outcome_kind kind;
    struct mdx_bundle *bundles; /* by host; they borrow from the input */
    /* With MDX_NOT_YET: */
    bool some_ready;
    uint32_t waited_ms; /* the longest wait that a host reports */
    /* With MDX_TASK_FAILED and MDX_FAILED: */
    struct mdx_fault fault;
    int reporter; /* the host that prints it */
};

/* `gathered` has each host's bundle behind its 64-bit length. Fails only on what may be wrong on
 * this host alone. Free the outcome either way. */
MDX_MUST_USE modex_status_t mdx_outcome_decide(struct mdx_outcome *outcome,
                                               struct mdx_span gathered,
                                               const struct mdx_core *core, uint32_t number);
void mdx_outcome_free(struct mdx_outcome *outcome);

#endif
