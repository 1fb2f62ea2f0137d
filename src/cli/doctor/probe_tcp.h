/* Tests of the path between two hosts: a connection, a small message, and large ones both ways. */
#ifndef MDX_CLI_DOCTOR_PROBE_TCP_H
#define MDX_CLI_DOCTOR_PROBE_TCP_H

#include "overlay/tcp.h"

#include <pthread.h>

/* What a host tells the one that probes it. The server answers only those who know the token. */
struct mdx_probe_target {
    char token[MDX_TOKEN_LENGTH + 1];
    struct mdx_endpoints endpoints;
};

struct mdx_probe_server {
    struct mdx_probe_target target;
    struct mdx_probe_listener {
        const char *token;
        int fd;
        pthread_t thread;
    } listeners[MDX_ENDPOINTS_MAX];
};

/* In the order of how far the probe came. */
enum mdx_probe_result {
    MDX_PROBE_FAILED, /* the error's number says why */
    MDX_PROBE_SILENT,
    MDX_PROBE_REFUSED,
    MDX_PROBE_STALLED,       /* connected, but large messages fail even in small packets */
    MDX_PROBE_SMALL_PACKETS, /* only small packets arrive */
    MDX_PROBE_PASSED,
};

struct mdx_probe {
    const char *token;
    struct mdx_endpoint endpoint;

    struct mdx_endpoint seen; /* where the server saw the connection come from */
    bool is_translated;       /* that is not its source */
    enum mdx_probe_result result;
    int error;
};

/* Listens on those of `own` where it can. Stop it after a failure too. */
MDX_MUST_USE modex_status_t mdx_probe_server_start(struct mdx_probe_server *server,
                                                   const struct mdx_settings *settings,
                                                   const struct mdx_endpoints *own);
void mdx_probe_server_stop(struct mdx_probe_server *server);

/* Side by side, each for at most MDX_PROBE_MAX_MS. */
enum { MDX_PROBE_STEP_MS = 4000, MDX_PROBE_MAX_MS = 4 * MDX_PROBE_STEP_MS };
void mdx_probes_run(struct mdx_probe *probes, size_t count);

#endif
