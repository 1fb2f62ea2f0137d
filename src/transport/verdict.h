/* What all hosts' bundles say together. Every host reads the same ones, so all agree. No I/O. */
#ifndef MDX_TRANSPORT_VERDICT_H
#define MDX_TRANSPORT_VERDICT_H

#include "core/state.h"

enum mdx_outcome {
    MDX_COMPLETE, /* every rank is in the same round */
    MDX_NOT_YET,  /* some host only polls for a stall */
    MDX_ALL_LEFT, /* no host expects another round */
    MDX_FAILED,
};

struct mdx_verdict {
    enum mdx_outcome outcome;
    struct mdx_bundle *bundles; /* by host; they borrow from the input */
    /* With MDX_NOT_YET: */
    bool some_ready;
    uint32_t waited_ms; /* the longest wait that a host reports */
    /* With MDX_FAILED: */
    struct mdx_fault fault;
    int reporter; /* the host that prints it */
};

/* `gathered` has each host's bundle behind its 64-bit length. Fails only on what may be wrong on
 * this host alone. Free the verdict either way. */
MDX_MUST_USE modex_status_t mdx_verdict_reach(struct mdx_verdict *verdict, struct mdx_span gathered,
                                              const struct mdx_core *core, uint32_t number);
void mdx_verdict_free(struct mdx_verdict *verdict);

#endif
