/* The PMI door: PMI-1 and PMI-2 on one descriptor, with the same keys. */
#ifndef MDX_DOOR_PMI_H
#define MDX_DOOR_PMI_H

#include "hub/hub.h"

struct mdx_pmi_door {
    bool pmi1, pmi2;
    int value_max;         /* only advertised: values of any length up to a card's are taken */
    struct mdx_dict store; /* what the barriers have brought */
    uint64_t stored_round;
    struct mdx_buffer mapping; /* empty if it would be too long */
};

MDX_MUST_USE modex_status_t mdx_pmi_door_open(struct mdx_pmi_door *door,
                                              const struct mdx_layout *layout);
void mdx_pmi_door_close(struct mdx_pmi_door *door);

/* Makes a connection for `rank`. The caller closes `*fd`, the rank's end. */
MDX_MUST_USE modex_status_t mdx_pmi_door_connect(struct mdx_pmi_door *door, struct mdx_hub *hub,
                                                 int rank, int *fd);

#endif
