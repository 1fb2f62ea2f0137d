#include "runtime/relay.h"

#include "base/buffer.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/wait.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_SIZE = 64 * 1024,
    LINE_KEPT_MAX = 1 << 20,
    PROMPT_MS = 1000,    /* after which a line with no end is passed on as it is */
    STRAGGLER_MS = 1000, /* for what the ranks' children still write */
    EVENT_BATCH = 64,
};

struct source {
    int fd, target;
    bool open;
    struct mdx_buffer line; /* begun and not ended */
    int64_t heard_at;
};

struct mdx_relay {
    pthread_t thread;
    pthread_mutex_t lock; /* over the sources' `open`, and their count */
    int poller, bell;
    bool relayed[3], merged;
    int write_error;
    size_t open_count, source_count;
    struct source sources[]; /* two per rank */
};

static bool pass_on(struct mdx_relay *relay, struct source *source, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(source->target, source->line.data + done, size - done);
        if (written >= 0) {
            done += (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){source->target, POLLOUT, 0}, 1, -1);
        } else {
            relay->write_error = errno == EPIPE ? relay->write_error : errno;
            mdx_buffer_free(&source->line);
            return false;
        }
    }
    mdx_buffer_consume(&source->line, size);
    return true;
}

/* Closing also tells a rank that our own reader has gone. */
static void close_source(struct mdx_relay *relay, struct source *source)
{
    pass_on(relay, source, source->line.size);
    mdx_buffer_free(&source->line);
    pthread_mutex_lock(&relay->lock);
    epoll_ctl(relay->poller, EPOLL_CTL_DEL, source->fd, NULL);
    mdx_close(&source->fd);
    source->open = false;
    relay->open_count--;
    pthread_mutex_unlock(&relay->lock);
}

static void take(struct mdx_relay *relay, struct source *source)
{
    uint8_t bytes[READ_SIZE];
    ssize_t got = read(source->fd, bytes, sizeof bytes);
    if (got < 0 && errno == EAGAIN)
        return;
    size_t size = got > 0 ? (size_t)got : 0;
    const uint8_t *newline = memrchr(bytes, '\n', size);
    size_t unended = newline ? (size_t)(bytes + size - newline - 1) : source->line.size + size;
    mdx_write(&source->line, mdx_span(bytes, size));
    source->heard_at = mdx_now_ms();
    if (source->line.failed)
        relay->write_error = ENOMEM;
    if (size == 0 || source->line.failed ||
        !pass_on(relay, source, source->line.size - (unended > LINE_KEPT_MAX ? 0 : unended)))
        close_source(relay, source);
}

static void show_prompts(struct mdx_relay *relay, int64_t now)
{
    for (size_t i = 0; i < relay->source_count; i++)
        if (relay->sources[i].line.size > 0 && now - relay->sources[i].heard_at >= PROMPT_MS)
            pass_on(relay, &relay->sources[i], relay->sources[i].line.size);
}

static bool has_open_sources(struct mdx_relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    bool any = relay->open_count > 0;
    pthread_mutex_unlock(&relay->lock);
    return any;
}

static void *run(void *context)
{
    struct mdx_relay *relay = context;
    int64_t end = MDX_NEVER;
    int64_t now = mdx_now_ms();
    for (int64_t next_prompts = now; now < end && (end == MDX_NEVER || has_open_sources(relay));) {
        struct epoll_event events[EVENT_BATCH];
        int count = epoll_wait(relay->poller, events, EVENT_BATCH, PROMPT_MS / 2);
        now = mdx_now_ms();
        for (int i = 0; i < count; i++)
            if (events[i].data.ptr)
                take(relay, events[i].data.ptr);
            else
                end = now + STRAGGLER_MS;
        if (now >= next_prompts && count < EVENT_BATCH) {
            show_prompts(relay, now);
            next_prompts = now + PROMPT_MS / 2;
        }
    }
    return NULL;
}

static bool are_one_file(int first, int second)
{
    struct stat a;
    struct stat b;
    return fstat(first, &a) == 0 && fstat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static void release(struct mdx_relay *relay)
{
    mdx_close(&relay->poller);
    mdx_close(&relay->bell);
    free(relay);
}

modex_status_t mdx_relay_start(struct mdx_relay **relay, int ranks)
{
    size_t count = 2 * (size_t)ranks;
    struct mdx_relay *made = calloc(1, sizeof *made + count * sizeof(struct source));
    if (!made)
        return mdx_no_memory();
    made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    made->source_count = count;
    made->relayed[STDOUT_FILENO] = !isatty(STDOUT_FILENO);
    made->relayed[STDERR_FILENO] = !isatty(STDERR_FILENO);
    /* One pipe keeps the order of a rank's output and errors. */
    made->merged = are_one_file(STDOUT_FILENO, STDERR_FILENO);
    made->poller = epoll_create1(EPOLL_CLOEXEC);
    modex_status_t status = mdx_bell_create(&made->bell);
    struct epoll_event finish = {EPOLLIN | EPOLLONESHOT, {NULL}};
    if (status == MODEX_OK && epoll_ctl(made->poller, EPOLL_CTL_ADD, made->bell, &finish) != 0)
        status = mdx_fail_system("watch the ranks' output");
    if (status == MODEX_OK)
        status = mdx_thread_start(&made->thread, run, made);
    if (status == MODEX_OK)
        *relay = made;
    else
        release(made);
    return status;
}

static modex_status_t add_source(struct mdx_relay *relay, struct source *source, int target,
                                 int *write_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return mdx_fail_system("open a pipe for a rank");
    *write_end = ends[1];
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    pthread_mutex_lock(&relay->lock);
    source->fd = ends[0];
    source->target = target;
    source->open = true;
    relay->open_count++;
    int code =
        epoll_ctl(relay->poller, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {source}});
    pthread_mutex_unlock(&relay->lock);
    return code == 0 ? MODEX_OK : mdx_fail_system("watch a rank's output");
}

modex_status_t mdx_relay_connect(struct mdx_relay *relay, int rank, int streams[3])
{
    struct source *sources = &relay->sources[2 * (size_t)rank];
    modex_status_t status = MODEX_OK;
    if (relay->relayed[STDOUT_FILENO])
        status = add_source(relay, &sources[0], STDOUT_FILENO, &streams[STDOUT_FILENO]);
    if (status != MODEX_OK || !relay->relayed[STDERR_FILENO])
        return status;
    if (!relay->merged)
        return add_source(relay, &sources[1], STDERR_FILENO, &streams[STDERR_FILENO]);
    streams[STDERR_FILENO] = fcntl(streams[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
    return streams[STDERR_FILENO] < 0 ? mdx_fail_system("open a pipe for a rank") : MODEX_OK;
}

modex_status_t mdx_relay_finish(struct mdx_relay *relay)
{
    if (!relay)
        return MODEX_OK;
    mdx_bell_ring(relay->bell);
    pthread_join(relay->thread, NULL);
    /* A slow reader may have used up the time, and one read empties a pipe. */
    for (size_t i = 0; i < relay->source_count; i++) {
        if (relay->sources[i].open)
            take(relay, &relay->sources[i]);
        if (relay->sources[i].open)
            close_source(relay, &relay->sources[i]);
    }
    int code = relay->write_error;
    release(relay);
    errno = code;
    return code ? mdx_fail_system("write the ranks' output") : MODEX_OK;
}
