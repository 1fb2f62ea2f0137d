#include "launcher/pmi_peer.h"

#include "base/settings.h"
#include "launcher/ancestry.h"

#include <sys/socket.h>

/* The process that made the socket, or 0. */
static pid_t find_peer(void)
{
    struct ucred peer = {0};
    getsockopt(mdx_variable_number("PMI_FD"), SOL_SOCKET, SO_PEERCRED, &peer,
               &(socklen_t){sizeof peer});
    return peer.pid;
}

enum mdx_pmi_peer mdx_pmi_peer(void)
{
    struct mdx_buffer name = {0};
    pid_t process = find_peer();
    enum mdx_pmi_peer peer = MDX_PEER_UNSEEN;
    if (process > 0 && mdx_process_read(process, "comm", &name))
        peer = strstr((const char *)name.data, "pmi_proxy")    ? MDX_PEER_HYDRA
               : strstr((const char *)name.data, "slurmstepd") ? MDX_PEER_SLURM
                                                               : MDX_PEER_OTHER;
    mdx_buffer_free(&name);
    return peer;
}

/* Any other launcher shows by having been started in our job, and giving us another PMI_FD. */
static bool peer_is_inner_launcher(void)
{
    static const char *const job[] = {"MODEX_HUB", NULL};
    static const char *const place[] = {"PMI_FD", "PMI_RANK", NULL};
    struct mdx_ancestor peer = {.pid = find_peer()};
    bool is = mdx_process_read(peer.pid, "environ", &peer.environment) &&
              mdx_ancestor_shares(&peer, job) && !mdx_ancestor_shares(&peer, place);
    mdx_ancestor_free(&peer);
    return is;
}

bool mdx_pmi_launcher_is_inner(void)
{
    enum mdx_pmi_peer peer = mdx_pmi_peer();
    return mdx_variable("PMI_PORT") || peer == MDX_PEER_HYDRA || peer == MDX_PEER_SLURM ||
           (peer == MDX_PEER_OTHER && peer_is_inner_launcher());
}
