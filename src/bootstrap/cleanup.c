#include "bootstrap/cleanup.h"

#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* It becomes an orphan in a session of its own, ignoring signals, since launchers kill whole trees
 * and groups of processes. */
static pid_t spawn_shell(const char *path, const char *tag, int input)
{
    char shell[] = "/bin/sh";
    char flag[] = "-c";
    char script[] = "trap '' HUP INT QUIT TERM; exec 3<&0; "
                    "{ read -r line <&3 || { read -r line <\"$0\" && [ \"$line\" = \"$1\" ] && "
                    "exec rm -f -- \"$0\"; }; } &";
    char search[] = "PATH=/usr/bin:/bin";
    char file[PATH_MAX];
    snprintf(file, sizeof file, "%s", path);
    char first_line[64];
    snprintf(first_line, sizeof first_line, "%s", tag);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t pid = 0;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    bool failed =
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID) ||
        posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) ||
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) ||
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO) ||
        posix_spawn(&pid, shell, &actions, &attributes,
                    (char *[]){shell, flag, script, file, first_line, NULL},
                    (char *[]){search, NULL});
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failed ? 0 : pid;
}

struct mdx_cleanup mdx_cleanup_start(const char *path, const char *tag)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return (struct mdx_cleanup){0};
    struct mdx_cleanup cleanup = {.fd = mdx_mark_private(ends[0])};
    pid_t shell = spawn_shell(path, tag, ends[1]);
    close(ends[1]);
    cleanup.running = shell > 0;
    if (cleanup.running)
        TEMP_FAILURE_RETRY(waitpid(shell, NULL, 0));
    else
        mdx_close(&cleanup.fd);
    return cleanup;
}

void mdx_cleanup_cancel(struct mdx_cleanup *cleanup)
{
    if (!cleanup->running)
        return;
    send(cleanup->fd, "\n", 1, MSG_NOSIGNAL);
    mdx_close(&cleanup->fd);
    cleanup->running = false;
}
