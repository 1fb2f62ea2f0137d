#include "cli/slurm/early_doors.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/inet.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/thread.h"
#include "door/pmix_port.h"
#include "door/variables.h"
#include "launcher/ancestry.h"
#include "launcher/detection.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RELAY_CHUNK = 64 * 1024, DESCENDANTS_MAX = 4096 };

/* No more than Slurm's own --mpi=pmi2 and --mpi=pmix would set, since programs that are no MPI
 * take other launchers' variables for a sign. A client uses the newest URI that it knows. */
static void define_variables(struct mdx_buffer *variables, const char *secret, uint16_t port)
{
    static const char *const versions[] = {"2", "21", "3", "4", "41"};
    struct mdx_task task = mdx_find_task();
    mdx_define(variables, "PMI_RANK=%d", task.rank);
    mdx_define(variables, "PMI_SIZE=%d", task.size);
    mdx_define(variables, "?MPIR_CVAR_PMI_VERSION=1");
    mdx_define(variables, "?HWLOC_THISSYSTEM_ALLOWED_RESOURCES=1");
    mdx_define(variables, "PMIX_NAMESPACE=modex-%s", secret);
    mdx_define(variables, "PMIX_RANK=%d", task.rank);
    for (size_t i = 0; i < MDX_COUNT(versions); i++)
        mdx_define(variables, "PMIX_SERVER_URI%s=pmix-server.%d;tcp4://127.0.0.1:%u", versions[i],
                   (int)getpid(), port);
    mdx_define(variables, "PMIX_SECURITY_MODE=native");
    mdx_define(variables, "PMIX_GDS_MODULE=hash");
    mdx_define(variables, "PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC");
}

modex_status_t mdx_early_doors_open(struct mdx_early_doors *doors, pid_t task, const char *secret,
                                    int *tasks_pmi, struct mdx_buffer *variables)
{
    union mdx_address address = {.v4 = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return mdx_fail_system("open a socket for PMI");
    *tasks_pmi = ends[1];
    *doors = (struct mdx_early_doors){task, ends[0], mdx_inet_listen(&address), .pmix_client = -1};
    if (doors->pmix_listener < 0)
        return mdx_fail_system("listen on the loopback interface for PMIx");
    define_variables(variables, secret, ntohs(address.v4.sin_port));
    return mdx_buffer_status(variables);
}

/* The real door sees only our own connection, so strangers must be refused here. */
static int accept_client(const struct mdx_early_doors *doors)
{
    int client = accept4(doors->pmix_listener, NULL, NULL, SOCK_CLOEXEC);
    if (client >= 0 && !mdx_pmix_peer_is_our_user(client)) {
        mdx_trace("refused a PMIx connection that is not seen to be this user's");
        mdx_close(&client);
    }
    return client;
}

bool mdx_early_doors_await_knock(struct mdx_early_doors *doors, int end)
{
    struct pollfd watched[] = {
        {end, POLLIN, 0}, {doors->pmi, POLLIN, 0}, {doors->pmix_listener, POLLIN, 0}};
    for (;;) {
        if (poll(watched, MDX_COUNT(watched), -1) <= 0)
            continue;
        if (watched[0].revents)
            return false;
        if (watched[1].revents && recv(doors->pmi, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
            return true;
        if (watched[1].revents) /* the task has closed it */
            watched[1].fd = -1;
        if (watched[2].revents && (doors->pmix_client = accept_client(doors)) >= 0)
            return true;
    }
}

static bool has_loaded_libpmix(pid_t process, struct mdx_buffer *text, char path[PATH_MAX])
{
    const char *name = mdx_process_read(process, "maps", text)
                           ? strstr((const char *)text->data, "/libpmix.so.2")
                           : NULL;
    if (!name)
        return false;
    const char *line = name;
    while (line > (const char *)text->data && line[-1] != '\n')
        line--;
    const char *start = strchr(line, '/');
    snprintf(path, PATH_MAX, "%.*s", (int)strcspn(start, "\n"), start);
    return true;
}

void mdx_early_doors_find_libpmix(const struct mdx_early_doors *doors, char path[PATH_MAX])
{
    struct mdx_buffer text = {0};
    int family[DESCENDANTS_MAX] = {doors->task};
    size_t count = doors->pmix_client >= 0;
    *path = '\0';
    for (size_t i = 0; i < count && !has_loaded_libpmix(family[i], &text, path); i++) {
        char children[sizeof "task/-2147483648/children"];
        snprintf(children, sizeof children, "task/%d/children", family[i]);
        if (!mdx_process_read(family[i], children, &text))
            continue;
        for (struct mdx_span rest = mdx_buffer_span(&text);
             rest.size > 0 && count < DESCENDANTS_MAX;)
            count += mdx_parse_int(mdx_read_token(&rest, ' '), 1, INT_MAX, &family[count]);
    }
    mdx_buffer_free(&text);
}

/* One direction of a connection. */
struct flow {
    int from, to;
};

/* Small messages must not wait for an acknowledgement, in either direction. */
static void *relay_flow(void *context)
{
    struct flow *flow = context;
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_buffer bytes = {0};
    setsockopt(flow->to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    while (mdx_receive(flow->from, &bytes, RELAY_CHUNK, NULL, &wait, "a peer") == MODEX_OK &&
           mdx_send(flow->to, mdx_buffer_span(&bytes), mdx_text(""), &wait, "a peer") == MODEX_OK) {
        setsockopt(flow->from, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
        bytes.size = 0;
    }
    shutdown(flow->to, SHUT_WR);
    mdx_close(&flow->from);
    mdx_close(&flow->to);
    mdx_buffer_free(&bytes);
    free(flow);
    return NULL;
}

static modex_status_t start_detached(void *(*run)(void *), void *context)
{
    pthread_t thread;
    modex_status_t status = mdx_thread_start(&thread, run, context);
    if (status == MODEX_OK)
        pthread_detach(thread);
    return status;
}

static modex_status_t start_flow(int from, int to)
{
    struct flow *flow = malloc(sizeof *flow);
    if (!flow)
        return mdx_no_memory();
    *flow = (struct flow){fcntl(from, F_DUPFD_CLOEXEC, 0), fcntl(to, F_DUPFD_CLOEXEC, 0)};
    modex_status_t status = flow->from < 0 || flow->to < 0 ? mdx_fail_system("relay a connection")
                                                           : start_detached(relay_flow, flow);
    if (status != MODEX_OK) {
        mdx_close(&flow->from);
        mdx_close(&flow->to);
        free(flow);
    }
    return status;
}

/* Borrows both. */
static modex_status_t relay(int client, int server)
{
    modex_status_t status = start_flow(client, server);
    return status == MODEX_OK ? start_flow(server, client) : status;
}

static modex_status_t relay_pmix_client(const struct mdx_early_doors *doors)
{
    struct mdx_wait wait = mdx_wait_for(0);
    int server = -1;
    modex_status_t status =
        *doors->pmix_server
            ? mdx_inet_dial(doors->pmix_server, false, &wait, &server)
            : mdx_fail(MODEX_UNSUPPORTED, "the PMIx door is shut; see \"modex doctor\"");
    if (status == MODEX_OK)
        status = relay(doors->pmix_client, server);
    mdx_close(&server);
    return status;
}

/* A script may run one MPI program after another. A rank of Open MPI that finds no server would
 * run alone, so its task is ended. */
static void *serve_pmix_clients(void *context)
{
    struct mdx_early_doors *doors = context;
    struct mdx_wait wait = mdx_wait_for(0);
    while (doors->pmix_client < 0 || relay_pmix_client(doors) == MODEX_OK) {
        mdx_close(&doors->pmix_client);
        if (mdx_await(doors->pmix_listener, POLLIN, &wait, "a PMIx client") == MODEX_OK)
            doors->pmix_client = accept_client(doors);
    }
    mdx_say("cannot serve PMIx to the task in process %d: %s", (int)doors->task, mdx_error());
    kill(doors->task, SIGKILL);
    return NULL;
}

modex_status_t mdx_early_doors_relay(struct mdx_early_doors *doors, int pmi,
                                     struct mdx_span variables)
{
    for (struct mdx_span variable; mdx_read_until(&variables, '\0', &variable);) {
        const char *place = mdx_skip(&variable, "PMIX_SERVER_URI3=")
                                ? strstr((const char *)variable.data, "://")
                                : NULL;
        if (place)
            snprintf(doors->pmix_server, sizeof doors->pmix_server, "%s", place + strlen("://"));
    }
    modex_status_t status = relay(doors->pmi, pmi);
    mdx_close(&doors->pmi);
    return status == MODEX_OK ? start_detached(serve_pmix_clients, doors) : status;
}
