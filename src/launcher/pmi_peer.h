/* Who is at the other end of PMI_FD. Variables cannot tell: each launcher passes on those of the
 * ones around it, and modex sets Hydra's too. */
#ifndef MDX_LAUNCHER_PMI_PEER_H
#define MDX_LAUNCHER_PMI_PEER_H

#include <stdbool.h>

enum mdx_pmi_peer {
    MDX_PEER_UNSEEN, /* there is no such socket, or a container hides the process */
    MDX_PEER_HYDRA,
    MDX_PEER_SLURM,
    MDX_PEER_OTHER,
};

enum mdx_pmi_peer mdx_pmi_peer(void);
/* For a process with MODEX_HUB: whether a PMI launcher has come between that hub and it. */
bool mdx_pmi_launcher_is_inner(void);

#endif
