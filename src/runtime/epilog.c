#include "runtime/epilog.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/wait.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SWEEPS_MAX = 50, SWEEP_PAUSE_MS = 5, FINISH_MS = 5000, STALE_AFTER_S = 10, WALK_DEPTH = 16 };
#define SHARED_MEMORY "/dev/shm"

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file, (void)type, (void)walk;
    remove(path);
    return 0;
}

void mdx_remove_folder(const char *folder)
{
    nftw(folder, remove_entry, WALK_DEPTH, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static int lock_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0)
        mdx_close(&fd);
    return fd;
}

/* A launcher may kill an epilog too, as Slurm does with a whole cgroup. A live job's folder is
 * locked, unless it is new. */
static void remove_stale_folders(void)
{
    glob_t found;
    if (glob(SHARED_MEMORY "/modex-job.??????", GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat file;
        bool old = lstat(found.gl_pathv[i], &file) == 0 && file.st_uid == geteuid() &&
                   file.st_mtime < time(NULL) - STALE_AFTER_S;
        int lock = old ? lock_folder(found.gl_pathv[i]) : -1;
        if (lock >= 0)
            mdx_remove_folder(found.gl_pathv[i]);
        mdx_close(&lock);
    }
    globfree(&found);
}

static bool carries(int process, const char *mark)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/environ", process);
    FILE *variables = fopen(path, "re");
    if (!variables)
        return false;
    char *variable = NULL;
    size_t room = 0;
    bool found = false;
    while (!found && getdelim(&variable, &room, '\0', variables) > 0)
        found = strcmp(variable, mark) == 0;
    free(variable);
    fclose(variables);
    return found;
}

/* The mark finds what no process group would: a rank's children that have left it. */
static bool kill_marked(const char *mark)
{
    bool found = false;
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        int process;
        if (mdx_parse_int(mdx_text(entry->d_name), 2, INT_MAX, &process) && carries(process, mark))
            found |= kill(process, SIGKILL) == 0;
    }
    closedir(processes);
    return found;
}

_Noreturn static void serve(const char *folder, const char *mark, int socket)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    dup2(socket, STDIN_FILENO);
    mdx_close_from(STDIN_FILENO + 1);
    lock_folder(folder);
    remove_stale_folders();
    char ended_well;
    if (read(STDIN_FILENO, &ended_well, 1) != 1)
        for (int sweep = 0; sweep < SWEEPS_MAX && kill_marked(mark); sweep++)
            mdx_sleep_ms(SWEEP_PAUSE_MS);
    mdx_remove_folder(folder);
    _exit(EXIT_SUCCESS);
}

/* In memory if possible, since the MPIs put their shared segments there. */
static void make_folder(char folder[PATH_MAX])
{
    const char *places[] = {SHARED_MEMORY, mdx_variable("TMPDIR"), P_tmpdir};
    for (size_t i = 0; i < MDX_COUNT(places); i++)
        if (places[i] && snprintf(folder, PATH_MAX, "%s/modex-job.XXXXXX", places[i]) < PATH_MAX &&
            mkdtemp(folder))
            return;
    folder[0] = '\0';
}

/* It is nobody's child and has a session of its own, so that a launcher that kills our tree of
 * processes misses it. It makes the folder itself, so there is never one without an epilog. */
_Noreturn static void detach(struct mdx_epilog *epilog, const char *mark, int socket)
{
    setsid();
    pid_t grandchild = fork();
    if (grandchild != 0)
        _exit(EXIT_SUCCESS);
    make_folder(epilog->folder);
    send(socket, epilog->folder, sizeof epilog->folder, MSG_NOSIGNAL);
    serve(epilog->folder, mark, socket);
}

modex_status_t mdx_epilog_create(struct mdx_epilog *epilog, const char *mark)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return mdx_fail_system("open a socket");
    pid_t child = fork();
    if (child == 0)
        detach(epilog, mark, ends[1]);
    mdx_close(&ends[1]);
    epilog->socket = ends[0];
    epilog->exists = child > 0 && waitpid(child, NULL, 0) == child &&
                     recv(epilog->socket, epilog->folder, sizeof epilog->folder, 0) > 0;
    if (epilog->exists)
        return MODEX_OK;
    mdx_close(&epilog->socket);
    return mdx_fail(MODEX_SYSTEM, "cannot start a process; see ulimit -u");
}

void mdx_epilog_run(struct mdx_epilog *epilog, bool ended_well)
{
    if (!epilog->exists)
        return;
    if (ended_well)
        send(epilog->socket, "", 1, MSG_NOSIGNAL);
    shutdown(epilog->socket, SHUT_WR);
}

void mdx_epilog_await(struct mdx_epilog *epilog)
{
    if (!epilog->exists)
        return;
    struct mdx_wait wait = mdx_wait_for(FINISH_MS);
    if (mdx_await(epilog->socket, POLLIN, &wait, "the job's files to be removed") != MODEX_OK)
        mdx_say("%s", mdx_error());
    mdx_close(&epilog->socket);
    epilog->exists = false;
}
