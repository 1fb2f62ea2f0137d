/* The socket to a PMI-1 or PMI-2 server: requests out, checked replies in. */
#ifndef MDX_LAUNCHER_PMI_CHANNEL_H
#define MDX_LAUNCHER_PMI_CHANNEL_H

#include "base/wait.h"
#include "format/pmi.h"

#include <sys/types.h>

struct mdx_pmi_channel {
    int fd;
    ino_t inode;
    bool inherited; /* PMI_FD, as against our own connection to PMI_PORT */
    bool pmi2;
    struct mdx_buffer in, out;
    size_t parsed; /* of `in`: the last reply, which its caller may still be reading */
};

/* Whether PMI_FD or PMI_PORT leads anywhere; if not, mdx_error() says why. */
bool mdx_pmi_detect(void);
MDX_MUST_USE modex_status_t mdx_pmi_connect(struct mdx_pmi_channel *channel, struct mdx_wait *wait);
/* MPI_Finalize closes the inherited descriptor, and its number may since have been reused. */
bool mdx_pmi_is_open(const struct mdx_pmi_channel *channel);
void mdx_pmi_disconnect(struct mdx_pmi_channel *channel);

struct mdx_pmi_writer mdx_pmi_request(struct mdx_pmi_channel *channel, const char *command);
/* Ends the request and sends it with any before it, in one write: Slurm needs that. */
MDX_MUST_USE modex_status_t mdx_pmi_send(struct mdx_pmi_channel *channel,
                                         struct mdx_pmi_writer *request, struct mdx_wait *wait);
/* The next reply, which must be `expected`. Valid until the next call. */
MDX_MUST_USE modex_status_t mdx_pmi_receive(struct mdx_pmi_channel *channel, const char *expected,
                                            struct mdx_pmi_message *reply, struct mdx_wait *wait);
/* A receive for which a non-zero rc is a failure. */
MDX_MUST_USE modex_status_t mdx_pmi_expect(struct mdx_pmi_channel *channel, const char *expected,
                                           struct mdx_pmi_message *reply, struct mdx_wait *wait);
/* Send, then expect. */
MDX_MUST_USE modex_status_t mdx_pmi_call(struct mdx_pmi_channel *channel,
                                         struct mdx_pmi_writer *request, const char *expected,
                                         struct mdx_pmi_message *reply, struct mdx_wait *wait);

#endif
