/* What the PMI-1 and PMI-2 uplinks share. They differ in their opening and in their words. */
#ifndef MDX_LAUNCHER_PMI_H
#define MDX_LAUNCHER_PMI_H

#include "launcher/pmi_channel.h"
#include "launcher/uplink.h"

enum mdx_pmi_server { MDX_UNKNOWN_SERVER, MDX_SLURM, MDX_HYDRA, MDX_INTEL_HYDRA };

struct mdx_pmi_uplink {
    struct mdx_pmi_channel channel;
    enum mdx_pmi_server server;
    bool sole_client;
    bool joined;      /* another library sent the init, and will send the finalize */
    int decoy;        /* our end of the socket that has taken the place of PMI_FD, or -1 */
    bool asked_ahead; /* the opening's requests have all been sent */
    char store[257];  /* PMI-1's kvsname, PMI-2's jobid */
    size_t key_max;
    size_t window; /* requests that may be unanswered at once */
    size_t unanswered_puts;
};

/* We must know before the first message. */
enum mdx_pmi_server mdx_pmi_server(void);
MDX_MUST_USE modex_status_t mdx_pmi_open(struct mdx_uplink *uplink,
                                         const struct mdx_uplink_request *request,
                                         struct mdx_wait *wait);
MDX_MUST_USE modex_status_t mdx_pmi_name_service(struct mdx_uplink *uplink,
                                                 enum mdx_request_kind kind, const char *name,
                                                 const char *value, struct mdx_buffer *found,
                                                 struct mdx_wait *wait);

#endif
