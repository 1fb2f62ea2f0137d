#include "door/topology.h"

#include "base/descriptor.h"
#include "base/library.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/thread.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PIPE_IN_CHILD = 3 };

/* Of hwloc 2, whose soname stands for these numbers and for the types below. */
static const char hwloc_soname[] = "libhwloc.so.15";
enum { INCLUDE_DISALLOWED = 1, KEEP_ALL = 0 };

/* With all CPUs and memory, also those outside our cgroup, since a rank's may differ. */
static bool export_topology(void *hwloc, const char *file)
{
#define FIND(name, ...)        \
    int (*name)(__VA_ARGS__) = \
        (int (*)(__VA_ARGS__))mdx_find_function(hwloc, "hwloc_topology_" #name)
    FIND(init, void **);
    FIND(set_flags, void *, unsigned long);
    FIND(set_io_types_filter, void *, int);
    FIND(load, void *);
    FIND(export_xml, void *, const char *, unsigned long);
#undef FIND
    void *topology;
    return init && set_flags && set_io_types_filter && load && export_xml && init(&topology) == 0 &&
           set_flags(topology, INCLUDE_DISALLOWED) == 0 &&
           set_io_types_filter(topology, KEEP_ALL) == 0 && load(topology) == 0 &&
           export_xml(topology, file, 0) == 0;
}

/* One byte on the pipe says that the file is whole. */
int mdx_topology_main(int argc, char **argv)
{
    mdx_close_from(PIPE_IN_CHILD + 1);
    mdx_thread_unbind();
    /* No MPI asks for X displays, and hwloc writes XML without help. Both are slow to load. */
    setenv("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_xml_libxml", false);
    void *hwloc = dlopen(hwloc_soname, RTLD_NOW | RTLD_GLOBAL);
    bool made = argc == 2 && hwloc && export_topology(hwloc, argv[1]);
    if (!made)
        mdx_trace("each rank discovers the topology: %s", hwloc ? "hwloc has failed" : dlerror());
    _exit(made && write(PIPE_IN_CHILD, "", 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void on_end(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct mdx_topology *topology = context;
    if (read(fd, &(char){0}, 1) != 1)
        *topology->file = '\0';
    mdx_topology_close(topology);
    topology->settled(topology->context);
}

static pid_t start_child(char *file, int pipe_end)
{
    posix_spawn_file_actions_t files;
    char name[] = "modex";
    char command[] = MDX_TOPOLOGY_COMMAND;
    pid_t child;
    posix_spawn_file_actions_init(&files);
    bool started = posix_spawn_file_actions_adddup2(&files, pipe_end, PIPE_IN_CHILD) == 0 &&
                   posix_spawn(&child, "/proc/self/exe", &files, NULL,
                               (char *[]){name, command, file, NULL}, environ) == 0;
    posix_spawn_file_actions_destroy(&files);
    return started ? child : 0;
}

void mdx_topology_discover(struct mdx_topology *topology, struct event_base *loop,
                           const char *folder, void (*settled)(void *context), void *context)
{
    int ends[2] = {-1, -1};
    *topology = (struct mdx_topology){MDX_TOPOLOGY_PENDING, .settled = settled, .context = context};
    bool user_has_one = mdx_variable("HWLOC_XMLFILE") || mdx_variable("HWLOC_SYNTHETIC");
    if (!user_has_one && snprintf(topology->file, PATH_MAX, "%s/topology.xml", folder) < PATH_MAX &&
        pipe2(ends, O_CLOEXEC) == 0)
        topology->ended = event_new(loop, ends[0], EV_READ, on_end, topology);
    if (!topology->ended)
        mdx_close(&ends[0]);
    else if (event_add(topology->ended, NULL) == 0)
        topology->child = start_child(topology->file, ends[1]);
    mdx_close(&ends[1]);
    if (!topology->child) {
        *topology->file = '\0';
        mdx_topology_close(topology);
    }
}

void mdx_topology_close(struct mdx_topology *topology)
{
    if (topology->ended) {
        int fd = event_get_fd(topology->ended);
        event_free(topology->ended);
        mdx_close(&fd);
    }
    if (topology->child > 0 && kill(topology->child, SIGKILL) == 0)
        waitpid(topology->child, NULL, 0);
    topology->ended = NULL;
    topology->child = 0;
    topology->state = MDX_TOPOLOGY_SETTLED;
}
