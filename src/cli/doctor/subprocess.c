#include "cli/doctor/subprocess.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/wait.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_SIZE = 16384, OUTPUT_MAX = 1 << 20, EXIT_MS = 2000 };

void mdx_words_add(struct mdx_buffer *words, const char *const *more, size_t count)
{
    mdx_write(words, mdx_span(more, count * sizeof *more));
}

static modex_status_t start(struct mdx_subprocess *subprocess, char *const *words)
{
    posix_spawn_file_actions_t files;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return mdx_fail_system("open a socket");
    subprocess->socket = ends[0];
    int code = setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) ? errno : 0;
    posix_spawn_file_actions_init(&files);
    for (int stream = STDIN_FILENO; code == 0 && stream <= STDERR_FILENO; stream++)
        code = posix_spawn_file_actions_adddup2(&files, ends[1], stream);
    if (code == 0)
        code = posix_spawnp(&subprocess->process, words[0], &files, NULL, words, environ);
    posix_spawn_file_actions_destroy(&files);
    mdx_close(&ends[1]);
    if (code == 0)
        return MODEX_OK;
    subprocess->process = 0;
    errno = code;
    return code == ENOENT ? mdx_fail(MODEX_NOT_FOUND, "there is no program \"%s\"", words[0])
                          : mdx_fail_system("start a process");
}

/* The kernel names the writer by its id in our namespace. */
static struct mdx_span receive(struct mdx_subprocess *subprocess)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct iovec room = {mdx_buffer_reserve(&subprocess->output, READ_SIZE), READ_SIZE};
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t got = room.iov_base ? TEMP_FAILURE_RETRY(recvmsg(subprocess->socket, &message, 0)) : 0;
    if (got <= 0)
        return mdx_span(NULL, 0);
    struct ucred writer = {0};
    if (message.msg_controllen >= CMSG_LEN(sizeof writer))
        memcpy(&writer, control + CMSG_LEN(0), sizeof writer);
    subprocess->writer = writer.pid;
    subprocess->output.size += (size_t)got;
    return mdx_span(room.iov_base, (size_t)got);
}

modex_status_t mdx_subprocess_run(struct mdx_subprocess *subprocess, struct mdx_buffer *words,
                                  size_t nuls, uint32_t timeout_ms)
{
    struct mdx_wait wait = mdx_wait_for(timeout_ms);
    *subprocess = (struct mdx_subprocess){.socket = -1};
    mdx_words_add(words, (const char *[]){NULL}, 1);
    char *const *vector = (void *)words->data;
    modex_status_t status = words->failed ? mdx_no_memory() : start(subprocess, vector);
    while (status == MODEX_OK && nuls > 0 && subprocess->output.size < OUTPUT_MAX) {
        status = mdx_await(subprocess->socket, POLLIN, &wait, vector[0]);
        struct mdx_span fresh = status == MODEX_OK ? receive(subprocess) : mdx_span(NULL, 0);
        if (fresh.size == 0)
            break;
        for (struct mdx_span text; nuls > 0 && mdx_read_until(&fresh, '\0', &text);)
            nuls--;
    }
    mdx_buffer_free(words);
    return status == MODEX_OK ? mdx_buffer_status(&subprocess->output) : status;
}

bool mdx_subprocess_end(struct mdx_subprocess *subprocess)
{
    pid_t process = subprocess->process;
    int status = -1;
    subprocess->process = 0;
    mdx_close(&subprocess->socket);
    for (int waited = 0; process && waitpid(process, &status, WNOHANG) == 0; waited++) {
        if (waited == EXIT_MS)
            kill(process, SIGKILL);
        mdx_sleep_ms(1);
    }
    return status == 0;
}

struct mdx_span mdx_last_line(struct mdx_span output, const char *prefix)
{
    struct mdx_span last = mdx_text("it said nothing");
    bool marked = false;
    while (output.size > 0) {
        struct mdx_span line = mdx_read_token(&output, '\n');
        bool has_prefix = mdx_skip(&line, prefix);
        if (line.size > 0 && (has_prefix || !marked))
            last = line;
        marked |= has_prefix;
    }
    return last;
}
