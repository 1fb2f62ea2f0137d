/* Plays all hosts of a made-up job but one, towards that one's real hub, over TCP on the loopback.
 */
#ifndef MDX_CLI_BENCH_OTHER_HOSTS_H
#define MDX_CLI_BENCH_OTHER_HOSTS_H

#include "cli/bench/made_up_job.h"
#include "format/contact.h"
#include "overlay/cipher.h"
#include "overlay/pipeline.h"

/* Our end of a link, which never breaks. */
struct mdx_played_link {
    int fd;
    struct mdx_cipher cipher;
    struct mdx_buffer sealed, plain; /* what has come, and is not yet opened or taken */
    struct mdx_buffer out;
    uint64_t sent, received;
};

struct mdx_other_hosts {
    const struct mdx_made_up_job *job;
    int here;                   /* the real hub's host: 0, or 1 */
    struct mdx_contact contact; /* for host 1 it is made here; for host 0 the caller sets it */
    int listener;
    uint32_t hub_rank; /* of host 1 */
    /* [0] is the hub's parent. */
    struct mdx_played_neighbour {
        struct mdx_played_link link;
        int host;
        struct mdx_buffer registrations; /* as messages; of the parent, the node map */
        struct mdx_buffer entries;
    } neighbours[1 + MDX_FAN_OUT];
    int child_count;
    struct mdx_buffer stream;            /* every host's entry */
    struct mdx_played_link followers[2]; /* of host 1, in a pipeline */
    uint64_t connections, bytes_from_hub, bytes_to_hub;
};

/* Makes all that will be sent, so that making it is not timed. Close them after a failure too. */
MDX_MUST_USE modex_status_t mdx_other_hosts_open(struct mdx_other_hosts *hosts,
                                                 const struct mdx_made_up_job *job, int here);
MDX_MUST_USE modex_status_t mdx_other_hosts_join(struct mdx_other_hosts *hosts);
MDX_MUST_USE modex_status_t mdx_other_hosts_allgather(struct mdx_other_hosts *hosts);
/* Answers fetches until `wakeup` rings. */
MDX_MUST_USE modex_status_t mdx_other_hosts_answer(struct mdx_other_hosts *hosts, int wakeup);
void mdx_other_hosts_close(struct mdx_other_hosts *hosts);

#endif
