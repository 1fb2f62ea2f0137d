/* The network between the job's hosts. Each host probes the next, in a ring: so every host is
 * tested as a client and as a server, and none gets a burst of connections. */
#include "cli/doctor/findings.h"

#include "cli/doctor/probe_tcp.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define CURE_FOR_NAT                                                                              \
    "links need each host's own address: let containers use the host's network (--network host) " \
    "or an overlay network"
#define OPEN_PORTS "TCP between the hosts, or a range of ports that you name in MODEX_PORTS"

/* INT_MAX where this host does not show it. */
static int read_sysctl(const char *path)
{
    char text[32] = "";
    int value;
    FILE *file = fopen(path, "re");
    bool found = file && fgets(text, sizeof text, file) &&
                 mdx_parse_int(mdx_span(text, strcspn(text, "\n")), 0, INT_MAX, &value);
    if (file)
        fclose(file);
    return found ? value : INT_MAX;
}

/* Every host connects to rank 0's at once, and any host may be rank 0's next time. */
static void examine_kernel(struct mdx_problems *problems, int hosts)
{
    int backlog = read_sysctl("/proc/sys/net/core/somaxconn");
    int neighbours = read_sysctl("/proc/sys/net/ipv4/neigh/default/gc_thresh3");
    if (backlog < hosts - 1)
        mdx_warning_add(problems, "raise net.core.somaxconn to the number of hosts (sysctl)",
                        "net.core.somaxconn is %d, so some of %d hosts that connect at once must "
                        "try again, which delays the start by seconds",
                        backlog, hosts);
    if (neighbours < hosts)
        mdx_warning_add(problems,
                        "raise net.ipv4.neigh.default.gc_thresh3, and gc_thresh2, above the "
                        "number of hosts (sysctl)",
                        "the neighbour table holds %d addresses, so with %d hosts on one subnet "
                        "packets are dropped",
                        neighbours, hosts);
}

static void report(struct mdx_problems *problems, const struct mdx_probe *probe, const char *host)
{
    struct mdx_phrase where = mdx_endpoint_name(&probe->endpoint);
    switch (probe->result) {
    case MDX_PROBE_FAILED:
        mdx_warning_add(problems,
                        "check the routes and the firewall, or name another network in "
                        "MODEX_INTERFACE; behind NAT, " CURE_FOR_NAT,
                        "%s cannot be reached at %s: %s", host, where.text, strerror(probe->error));
        break;
    case MDX_PROBE_SILENT:
        mdx_warning_add(problems,
                        "a firewall drops them, or that network does not join the hosts: "
                        "allow " OPEN_PORTS "; or name another network in MODEX_INTERFACE",
                        "connections to %s at %s get no answer", host, where.text);
        break;
    case MDX_PROBE_REFUSED:
        mdx_warning_add(problems, "a firewall rejects them: allow " OPEN_PORTS,
                        "connections to %s at %s are refused", host, where.text);
        break;
    case MDX_PROBE_STALLED:
        mdx_warning_add(problems,
                        "look for packet loss or overload on that network, or name another in "
                        "MODEX_INTERFACE",
                        "a connection to %s at %s stalls, also with small packets", host,
                        where.text);
        break;
    case MDX_PROBE_SMALL_PACKETS:
        mdx_problem_add(problems,
                        "give the hosts an MTU that every switch between them carries (ip link "
                        "set DEVICE mtu 1500), or enable jumbo frames on the switches",
                        "an MTU mismatch: small packets reach %s at %s, but large ones are lost, "
                        "which stalls every program's TCP",
                        host, where.text);
        break;
    case MDX_PROBE_PASSED:
        break;
    }
}

static bool is_among(const struct mdx_endpoint *endpoint, const struct mdx_endpoints *own)
{
    bool is = false;
    for (size_t i = 0; i < own->count; i++)
        is |= memcmp(own->list[i].address, endpoint->address, sizeof endpoint->address) == 0;
    return is;
}

/* One address that works is enough, but a mismatch of MTUs harms the MPI on any. */
static void probe_host(struct mdx_problems *problems, const struct mdx_probe_target *target,
                       const char *host, const struct mdx_endpoints *own)
{
    struct mdx_probe probes[MDX_ENDPOINTS_MAX] = {0};
    size_t count = 0;
    for (size_t i = 0; i < target->endpoints.count; i++)
        if (!is_among(&target->endpoints.list[i], own))
            probes[count++] =
                (struct mdx_probe){target->token, .endpoint = target->endpoints.list[i]};
    if (count == 0 && target->endpoints.count > 0)
        mdx_warning_add(problems, CURE_FOR_NAT,
                        "%s has only addresses that this host has too, as happens behind NAT",
                        host);
    mdx_probes_run(probes, count);
    const struct mdx_probe *best = probes;
    for (size_t i = 0; i < count; i++) {
        if (probes[i].result == MDX_PROBE_SMALL_PACKETS)
            report(problems, &probes[i], host);
        best = probes[i].result > best->result ? &probes[i] : best;
    }
    if (count > 0)
        report(problems, best, host);
    if (best->is_translated)
        mdx_warning_add(problems, CURE_FOR_NAT,
                        "NAT is in the way: %s sees this host's connection come from %s", host,
                        mdx_endpoint_name(&best->seen).text);
}

static void probe_next_host(struct mdx_findings *findings, const modex_cards_t *cards,
                            const struct mdx_endpoints *own)
{
    const modex_t *job = findings->job;
    int next = (modex_host_of(job, modex_rank(job)) + 1) % modex_host_count(job);
    for (int rank = 0; rank < modex_size(job); rank++) {
        struct mdx_probe_target target;
        modex_bytes_t card = modex_card(cards, rank);
        if (modex_host_of(job, rank) != next || card.size != sizeof target)
            continue;
        memcpy(&target, card.data, sizeof target);
        if (target.endpoints.count <= MDX_ENDPOINTS_MAX)
            probe_host(&findings->problems, &target, modex_host_name(job, next), own);
    }
}

modex_status_t mdx_examine_network(struct mdx_findings *findings)
{
    modex_t *job = findings->job;
    struct mdx_probe_server server = {0};
    struct mdx_endpoints own = {0};
    modex_cards_t *cards = NULL;
    int hosts = modex_host_count(job);
    bool for_host = modex_local_rank(job) == 0 && findings->settings.transport != MDX_LAUNCHER_ONLY;
    if (for_host && (hosts > 1 || *findings->settings.interfaces) &&
        (mdx_tcp_addresses(&findings->settings, &own) != MODEX_OK ||
         (hosts > 1 && mdx_probe_server_start(&server, &findings->settings, &own) != MODEX_OK)))
        mdx_warning_add(&findings->problems,
                        "bring up a network that joins the hosts, and name it in MODEX_INTERFACE "
                        "or unset that",
                        "%s", mdx_error());
    if (hosts == 1)
        return MODEX_OK;
    if (for_host)
        examine_kernel(&findings->problems, hosts);
    modex_status_t status =
        modex_allgather(job, &server.target, for_host ? sizeof server.target : 0, &cards);
    if (status == MODEX_OK && own.count > 0)
        probe_next_host(findings, cards, &own);
    modex_cards_free(cards);
    double seconds = findings->timeout_ms / 1e3;
    if (status == MODEX_OK && seconds > 0)
        status = modex_set_timeout(job, seconds + MDX_PROBE_MAX_MS / 1e3);
    /* This round also keeps each server up until its host has been probed. */
    if (status == MODEX_OK)
        status = mdx_problems_fold(&findings->problems, job);
    mdx_probe_server_stop(&server);
    return status == MODEX_OK ? modex_set_timeout(job, seconds) : status;
}
