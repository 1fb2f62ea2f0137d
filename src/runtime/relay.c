#include "runtime/relay.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/thread.h"
#include "runtime/lines.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

enum {
    READ_SIZE = 64 * 1024,
    LAST_READS = 32,     /* enough to empty a pseudo-terminal, which gives 4 KiB at a time */
    STRAGGLER_MS = 1000, /* for what the ranks' children still write */
    EVENT_BATCH = 64,
    TERMINALS_MAX = 512, /* a host has about 3,000 for all its users */
};

struct target {
    int fd;
    bool relayed, broken;
    struct mdx_lines lines;
};

struct source {
    int fd; /* -1 once closed */
    bool is_terminal, paused;
    struct target *target;
    struct mdx_relayed *owner;
    struct mdx_writer writer;
};

struct mdx_relayed {
    struct mdx_relayed *next;
    struct mdx_relay *relay;
    _Atomic pid_t process;
    atomic_bool let_go;
    struct source sources[2];
};

struct mdx_relay {
    pthread_t thread;
    struct mdx_relay_style style;
    int poller, wakeup;
    struct target targets[2];
    bool one_file; /* so all goes to the first target */
    int paused, write_error;
    atomic_bool has_spent;
    atomic_int terminals, open_count;
    _Atomic(struct mdx_relayed *) newest;
};

static void flush(struct mdx_relay *relay, struct target *target)
{
    struct mdx_buffer *out = &target->lines.out;
    if (out->failed) {
        relay->write_error = ENOMEM;
        target->broken = true;
    }
    for (size_t done = 0; done < out->size && !target->broken;) {
        ssize_t written = write(target->fd, out->data + done, out->size - done);
        if (written >= 0) {
            done += (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){target->fd, POLLOUT, 0}, 1, -1);
        } else {
            relay->write_error = errno == EPIPE ? relay->write_error : errno;
            target->broken = true;
        }
    }
    out->size = 0;
}

static bool watch(const struct mdx_relay *relay, struct source *source)
{
    struct epoll_event event = {EPOLLIN, {source}};
    return epoll_ctl(relay->poller, EPOLL_CTL_ADD, source->fd, &event) == 0;
}

static void close_source(struct mdx_relay *relay, struct source *source)
{
    mdx_lines_add(&source->target->lines, &source->writer, mdx_span(NULL, 0), mdx_now_ms());
    epoll_ctl(relay->poller, EPOLL_CTL_DEL, source->fd, NULL);
    mdx_close(&source->fd);
    relay->terminals -= source->is_terminal;
    relay->open_count--;
}

/* Closing tells a rank that our own reader has gone, but a terminal raises no signal for that. */
static void break_source(struct mdx_relay *relay, struct source *source)
{
    pid_t process = source->owner->process;
    if (source->is_terminal && process > 0 && killpg(process, SIGPIPE) != 0)
        kill(process, SIGPIPE);
    close_source(relay, source);
}

/* Returns whether there may be more. */
static bool take(struct mdx_relay *relay, struct source *source)
{
    uint8_t bytes[READ_SIZE];
    ssize_t got = read(source->fd, bytes, sizeof bytes);
    if (got < 0 && errno == EAGAIN)
        return false;
    if (got <= 0)
        close_source(relay, source);
    else if (source->target->broken)
        break_source(relay, source);
    else
        mdx_lines_add(&source->target->lines, &source->writer, mdx_span(bytes, (size_t)got),
                      mdx_now_ms());
    return source->fd >= 0;
}

/* A rank that has much to say while another's line is open waits, as it would for a slow reader. */
static void pace(struct mdx_relay *relay, struct source *source)
{
    bool full = source->fd >= 0 && source->writer.kept.size >= MDX_LINE_KEPT_MAX;
    if (full == source->paused)
        return;
    source->paused = full;
    relay->paused += full ? 1 : -1;
    if (full)
        epoll_ctl(relay->poller, EPOLL_CTL_DEL, source->fd, NULL);
    else if (!watch(relay, source))
        relay->write_error = errno;
}

static int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static bool is_spent(const struct mdx_relayed *relayed)
{
    bool spent = relayed->let_go;
    for (size_t i = 0; spent && i < MDX_COUNT(relayed->sources); i++) {
        const struct source *source = &relayed->sources[i];
        spent = source->fd < 0 && !source->paused && !source->writer.queued &&
                source->target->lines.holder != &source->writer;
    }
    return spent;
}

static void free_relayed(struct mdx_relayed *relayed)
{
    for (size_t i = 0; i < MDX_COUNT(relayed->sources); i++)
        mdx_buffer_free(&relayed->sources[i].writer.kept);
    free(relayed);
}

/* Never the newest, which the other thread may be linking to. */
static void free_spent(struct mdx_relay *relay)
{
    for (struct mdx_relayed *at = relay->newest; at && at->next;) {
        struct mdx_relayed *next = at->next;
        if (is_spent(next)) {
            at->next = next->next;
            free_relayed(next);
        } else {
            at = next;
        }
    }
}

/* Returns when it is next due. */
static int64_t progress(struct mdx_relay *relay)
{
    int64_t due = MDX_NEVER;
    for (size_t i = 0; i < MDX_COUNT(relay->targets); i++) {
        due = earlier(due, mdx_lines_progress(&relay->targets[i].lines, mdx_now_ms()));
        flush(relay, &relay->targets[i]);
    }
    for (struct mdx_relayed *at = relay->newest; at && relay->paused > 0; at = at->next)
        for (size_t i = 0; i < MDX_COUNT(at->sources); i++)
            if (at->sources[i].paused)
                pace(relay, &at->sources[i]);
    return due;
}

static void *run(void *context)
{
    struct mdx_relay *relay = context;
    int64_t end = MDX_NEVER;
    while (end == MDX_NEVER || (relay->open_count > 0 && mdx_now_ms() < end)) {
        struct epoll_event events[EVENT_BATCH];
        int64_t due = earlier(progress(relay), end);
        int64_t now = mdx_now_ms();
        int count = epoll_wait(relay->poller, events, EVENT_BATCH,
                               due == MDX_NEVER ? -1 : (int)(due - earlier(due, now)));
        for (int i = 0; i < count; i++)
            if (!events[i].data.ptr)
                end = mdx_now_ms() + STRAGGLER_MS;
            else if (take(relay, events[i].data.ptr))
                pace(relay, events[i].data.ptr);
        if (atomic_exchange(&relay->has_spent, false))
            free_spent(relay);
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
    for (struct mdx_relayed *at = relay->newest, *next; at; at = next) {
        next = at->next;
        free_relayed(at);
    }
    for (size_t i = 0; i < MDX_COUNT(relay->targets); i++)
        mdx_buffer_free(&relay->targets[i].lines.out);
    mdx_close(&relay->poller);
    mdx_close(&relay->wakeup);
    free(relay);
}

modex_status_t mdx_relay_start(struct mdx_relay **relay, struct mdx_relay_style style)
{
    struct mdx_relay *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    made->style = style;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        struct target *target = &made->targets[fd - STDOUT_FILENO];
        *target = (struct target){fd, .relayed = style.label != MDX_LABEL_NONE || !isatty(fd)};
        mdx_lines_init(&target->lines);
    }
    made->one_file = are_one_file(STDOUT_FILENO, STDERR_FILENO);
    made->poller = epoll_create1(EPOLL_CLOEXEC);
    modex_status_t status = mdx_wakeup_create(&made->wakeup);
    struct epoll_event finish = {EPOLLIN | EPOLLONESHOT, {NULL}};
    if (status == MODEX_OK && epoll_ctl(made->poller, EPOLL_CTL_ADD, made->wakeup, &finish) != 0)
        status = mdx_fail_system("watch the ranks' output");
    if (status == MODEX_OK)
        status = mdx_thread_start(&made->thread, run, made);
    if (status == MODEX_OK)
        *relay = made;
    else
        release(made);
    return status;
}

/* Raw, so that bytes pass unchanged. */
static bool open_terminal(int ends[2])
{
    char name[64];
    struct termios mode;
    struct winsize size = {.ws_row = 24, .ws_col = 80};
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    bool named =
        ends[0] >= 0 && unlockpt(ends[0]) == 0 && ptsname_r(ends[0], name, sizeof name) == 0;
    ends[1] = named ? open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC) : -1;
    if (ends[1] >= 0 && tcgetattr(ends[1], &mode) == 0) {
        cfmakeraw(&mode);
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        ioctl(ends[1], TIOCSWINSZ, &size);
        if (tcsetattr(ends[1], TCSANOW, &mode) == 0)
            return true;
    }
    mdx_close(&ends[0]);
    mdx_close(&ends[1]);
    return false;
}

static modex_status_t open_source(struct mdx_relay *relay, struct source *source, int stream,
                                  int *write_end)
{
    int ends[2];
    source->is_terminal = stream == STDOUT_FILENO && !relay->style.no_pty &&
                          relay->terminals < TERMINALS_MAX && open_terminal(ends);
    relay->terminals += source->is_terminal;
    if (!source->is_terminal && pipe2(ends, O_CLOEXEC) != 0)
        return mdx_fail_system("open a pipe for a rank");
    *write_end = ends[1];
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    source->fd = ends[0];
    relay->open_count++;
    return watch(relay, source) ? MODEX_OK : mdx_fail_system("watch a rank's output");
}

static void prepare_source(struct mdx_relay *relay, struct mdx_relayed *relayed, int index, int job,
                           int rank)
{
    struct source *source = &relayed->sources[index];
    struct mdx_writer *writer = &source->writer;
    *source = (struct source){.fd = -1,
                              .target = &relay->targets[relay->one_file ? 0 : index],
                              .owner = relayed,
                              .writer.prompts = job == 1 && rank == 0};
    if (relay->style.label == MDX_LABEL_RANK)
        snprintf(writer->label, sizeof writer->label, "[%d] ", rank);
    if (relay->style.label == MDX_LABEL_TAG)
        snprintf(writer->label, sizeof writer->label, "[%d,%d]<%s>: ", job, rank,
                 index == 0 ? "stdout" : "stderr");
}

modex_status_t mdx_relay_connect(struct mdx_relay *relay, int job, int rank, int streams[3],
                                 struct mdx_relayed **relayed)
{
    struct mdx_relayed *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    prepare_source(relay, made, 0, job, rank);
    prepare_source(relay, made, 1, job, rank);
    made->relay = relay;
    made->next = relay->newest;
    relay->newest = made;
    *relayed = made;
    modex_status_t status = MODEX_OK;
    if (relay->targets[0].relayed)
        status = open_source(relay, &made->sources[0], STDOUT_FILENO, &streams[STDOUT_FILENO]);
    if (status != MODEX_OK || !relay->targets[1].relayed)
        return status;
    if (!relay->one_file || relay->style.label == MDX_LABEL_TAG)
        return open_source(relay, &made->sources[1], STDERR_FILENO, &streams[STDERR_FILENO]);
    /* One channel keeps the order of a rank's output and errors. */
    streams[STDERR_FILENO] = fcntl(streams[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
    return streams[STDERR_FILENO] < 0 ? mdx_fail_system("open a pipe for a rank") : MODEX_OK;
}

void mdx_relay_set_process(struct mdx_relayed *relayed, pid_t process)
{
    relayed->process = process;
}

void mdx_relay_let_go(struct mdx_relayed *relayed)
{
    struct mdx_relay *relay = relayed->relay;
    relayed->let_go = true;
    relay->has_spent = true;
}

/* A slow reader may have used up the time for stragglers. */
static void drain(struct mdx_relay *relay, struct source *source)
{
    for (int reads = 0; reads < LAST_READS && source->fd >= 0 && take(relay, source);)
        reads++;
    if (source->fd >= 0)
        close_source(relay, source);
}

modex_status_t mdx_relay_finish(struct mdx_relay *relay)
{
    if (!relay)
        return MODEX_OK;
    mdx_wakeup_post(relay->wakeup);
    pthread_join(relay->thread, NULL);
    for (struct mdx_relayed *at = relay->newest; at; at = at->next)
        for (size_t i = 0; i < MDX_COUNT(at->sources); i++)
            drain(relay, &at->sources[i]);
    for (size_t i = 0; i < MDX_COUNT(relay->targets); i++) {
        mdx_lines_finish(&relay->targets[i].lines);
        flush(relay, &relay->targets[i]);
    }
    int code = relay->write_error;
    release(relay);
    errno = code;
    return code ? mdx_fail_system("write the ranks' output") : MODEX_OK;
}
