#include "runtime/relay.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/timer.h"
#include "runtime/lines.h"

#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

enum {
    READ_SIZE = 64 * 1024,
    LAST_READS = 32,     /* enough to empty a pseudo-terminal, which gives 4 KiB at a time */
    STRAGGLER_MS = 1000, /* for what the ranks' children still write */
    TERMINALS_MAX = 512, /* a host has about 3,000 for all its users */
};

struct target {
    int fd;
    bool relayed, broken;
    struct mdx_lines lines;
};

struct source {
    int fd;   /* -1 once closed */
    int file; /* of its own, or -1 */
    bool is_terminal, paused;
    struct event *readable;
    struct target *target;
    struct mdx_relayed *owner;
    struct mdx_writer writer;
};

struct mdx_relayed {
    TAILQ_ENTRY(mdx_relayed) link;
    struct mdx_relay *relay;
    _Atomic pid_t process;
    atomic_bool let_go;
    struct source sources[2];
};

TAILQ_HEAD(relayed_list, mdx_relayed);

struct mdx_relay {
    pthread_t thread;
    struct mdx_relay_style style;
    struct event_base *loop;
    struct event *on_wakeup, *timer;
    struct target targets[2];
    bool one_file; /* so all goes to the first target */
    int paused, write_error, open_count;
    struct relayed_list processes;

    /* Shared with the caller's thread, which posts `wakeup` after a change: */
    int wakeup;
    pthread_mutex_t lock;
    struct relayed_list added; /* under the lock */
    atomic_bool has_spent, finishing;
    atomic_int terminals;
};

int mdx_write_out(int fd, struct mdx_span bytes)
{
    while (bytes.size > 0) {
        ssize_t written = write(fd, bytes.data, bytes.size);
        if (written >= 0)
            mdx_advance(&bytes, (size_t)written);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        else
            return errno;
    }
    return 0;
}

static void flush(struct mdx_relay *relay, struct target *target)
{
    struct mdx_buffer *out = &target->lines.out;
    int code = out->failed      ? ENOMEM
               : target->broken ? 0
                                : mdx_write_out(target->fd, mdx_buffer_span(out));
    target->broken |= code != 0;
    relay->write_error = code && code != EPIPE ? code : relay->write_error;
    out->size = 0;
}

static void close_source(struct mdx_relay *relay, struct source *source)
{
    mdx_lines_add(&source->target->lines, &source->writer, mdx_span(NULL, 0), mdx_now_ms());
    if (source->readable)
        event_del(source->readable);
    mdx_close(&source->fd);
    mdx_close(&source->file);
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
    if (got > 0 && source->file >= 0) {
        int code = mdx_write_out(source->file, mdx_span(bytes, (size_t)got));
        relay->write_error = code ? code : relay->write_error;
        if (!relay->style.files.copies)
            return true;
    }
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
        event_del(source->readable);
    else if (source->fd >= 0 && event_add(source->readable, NULL) != 0)
        relay->write_error = errno;
}

static void take_output(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct source *source = context;
    if (take(source->owner->relay, source))
        pace(source->owner->relay, source);
}

static void watch(struct mdx_relay *relay, struct source *source)
{
    relay->open_count++;
    source->readable =
        event_new(relay->loop, source->fd, EV_READ | EV_PERSIST, take_output, source);
    if (!source->readable || event_add(source->readable, NULL) != 0) {
        relay->write_error = ENOMEM;
        close_source(relay, source);
    }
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
    for (size_t i = 0; i < MDX_COUNT(relayed->sources); i++) {
        if (relayed->sources[i].readable)
            event_free(relayed->sources[i].readable);
        mdx_buffer_free(&relayed->sources[i].writer.kept);
    }
    free(relayed);
}

static void free_spent(struct mdx_relay *relay)
{
    for (struct mdx_relayed *at = TAILQ_FIRST(&relay->processes), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        if (is_spent(at)) {
            TAILQ_REMOVE(&relay->processes, at, link);
            free_relayed(at);
        }
    }
}

static void watch_added(struct mdx_relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    struct mdx_relayed *first = TAILQ_FIRST(&relay->added);
    TAILQ_CONCAT(&relay->processes, &relay->added, link);
    pthread_mutex_unlock(&relay->lock);
    for (struct mdx_relayed *at = first; at; at = TAILQ_NEXT(at, link))
        for (size_t i = 0; i < MDX_COUNT(at->sources); i++)
            if (at->sources[i].fd >= 0)
                watch(relay, &at->sources[i]);
}

/* The work is done between turns of the loop. */
static void wake(int fd, short events, void *unused)
{
    (void)unused;
    if (events & EV_READ)
        mdx_wakeup_clear(fd);
}

/* Returns when it is next due. */
static int64_t progress(struct mdx_relay *relay)
{
    int64_t due = MDX_NEVER;
    for (size_t i = 0; i < MDX_COUNT(relay->targets); i++) {
        due = earlier(due, mdx_lines_progress(&relay->targets[i].lines, mdx_now_ms()));
        flush(relay, &relay->targets[i]);
    }
    for (struct mdx_relayed *at = TAILQ_FIRST(&relay->processes); at && relay->paused > 0;
         at = TAILQ_NEXT(at, link))
        for (size_t i = 0; i < MDX_COUNT(at->sources); i++)
            if (at->sources[i].paused)
                pace(relay, &at->sources[i]);
    return due;
}

static void *run(void *context)
{
    struct mdx_relay *relay = context;
    for (int64_t end = MDX_NEVER;; event_base_loop(relay->loop, EVLOOP_ONCE)) {
        if (relay->finishing && end == MDX_NEVER)
            end = mdx_now_ms() + STRAGGLER_MS;
        watch_added(relay);
        if (atomic_exchange(&relay->has_spent, false))
            free_spent(relay);
        int64_t due = earlier(progress(relay), end);
        int64_t now = mdx_now_ms();
        if (end != MDX_NEVER && (relay->open_count == 0 || now >= end))
            return NULL;
        int64_t ms = due - earlier(due, now);
        if (due != MDX_NEVER)
            evtimer_add(relay->timer, (&(struct timeval){ms / 1000, ms % 1000 * 1000}));
    }
}

bool mdx_output_is_one_file(void)
{
    struct stat a;
    struct stat b;
    return fstat(STDOUT_FILENO, &a) == 0 && fstat(STDERR_FILENO, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static void release(struct mdx_relay *relay)
{
    for (struct mdx_relayed *at = TAILQ_FIRST(&relay->processes), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        free_relayed(at);
    }
    for (size_t i = 0; i < MDX_COUNT(relay->targets); i++)
        mdx_buffer_free(&relay->targets[i].lines.out);
    if (relay->on_wakeup)
        event_free(relay->on_wakeup);
    if (relay->timer)
        event_free(relay->timer);
    if (relay->loop)
        event_base_free(relay->loop);
    mdx_close(&relay->wakeup);
    free(relay);
}

modex_status_t mdx_relay_start(struct mdx_relay **relay, struct mdx_relay_style style)
{
    struct mdx_relay *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    *made = (struct mdx_relay){.style = style, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&made->processes);
    TAILQ_INIT(&made->added);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        struct target *target = &made->targets[fd - STDOUT_FILENO];
        bool is_changed = style.label != MDX_LABEL_NONE || style.merges ||
                          mdx_has_output_file(&style.files, fd - STDOUT_FILENO);
        *target = (struct target){fd, .relayed = is_changed || !isatty(fd)};
        mdx_lines_init(&target->lines);
    }
    made->one_file = style.merges || mdx_output_is_one_file();
    modex_status_t status = mdx_wakeup_create(&made->wakeup);
    if (status == MODEX_OK && (made->loop = mdx_loop_create())) {
        made->on_wakeup = event_new(made->loop, made->wakeup, EV_READ | EV_PERSIST, wake, NULL);
        made->timer = evtimer_new(made->loop, wake, NULL);
    }
    if (status == MODEX_OK &&
        (!made->on_wakeup || !made->timer || event_add(made->on_wakeup, NULL) != 0))
        status = mdx_no_memory();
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
    return MODEX_OK;
}

static void prepare_source(struct mdx_relay *relay, struct mdx_relayed *relayed, int index, int job,
                           int rank)
{
    struct source *source = &relayed->sources[index];
    struct mdx_writer *writer = &source->writer;
    *source = (struct source){.fd = -1,
                              .file = -1,
                              .target = &relay->targets[relay->one_file ? 0 : index],
                              .owner = relayed,
                              .writer.prompts = job == 1 && rank == 0};
    if (relay->style.label == MDX_LABEL_RANK)
        snprintf(writer->label, sizeof writer->label, "[%d] ", rank);
    if (relay->style.label == MDX_LABEL_TAG)
        snprintf(writer->label, sizeof writer->label, "[%d,%d]<%s>: ", job, rank,
                 index == 0 ? "stdout" : "stderr");
}

static bool keeps_errors_apart(const struct mdx_relay *relay)
{
    const struct mdx_relay_style *style = &relay->style;
    return !style->merges &&
           (!relay->one_file || style->label == MDX_LABEL_TAG ||
            mdx_has_output_file(&style->files, 0) || mdx_has_output_file(&style->files, 1));
}

static modex_status_t open_sources(struct mdx_relay *relay, struct mdx_relayed *made,
                                   int streams[3])
{
    modex_status_t status = MODEX_OK;
    if (relay->targets[0].relayed)
        status = open_source(relay, &made->sources[0], STDOUT_FILENO, &streams[STDOUT_FILENO]);
    if (status != MODEX_OK || !relay->targets[1].relayed)
        return status;
    if (keeps_errors_apart(relay))
        return open_source(relay, &made->sources[1], STDERR_FILENO, &streams[STDERR_FILENO]);
    /* One channel keeps the order of a rank's output and errors. */
    streams[STDERR_FILENO] = fcntl(streams[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
    return streams[STDERR_FILENO] < 0 ? mdx_fail_system("open a pipe for a rank") : MODEX_OK;
}

modex_status_t mdx_relay_connect(struct mdx_relay *relay, int job, int rank, int streams[3],
                                 struct mdx_relayed **relayed)
{
    struct mdx_relayed *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    made->relay = relay;
    prepare_source(relay, made, 0, job, rank);
    prepare_source(relay, made, 1, job, rank);
    modex_status_t status = open_sources(relay, made, streams);
    for (int i = 0; status == MODEX_OK && i < (int)MDX_COUNT(made->sources); i++)
        if (made->sources[i].fd >= 0 && mdx_has_output_file(&relay->style.files, i))
            status =
                mdx_output_file_open(&relay->style.files, i, job, rank, &made->sources[i].file);
    pthread_mutex_lock(&relay->lock);
    TAILQ_INSERT_TAIL(&relay->added, made, link);
    pthread_mutex_unlock(&relay->lock);
    mdx_wakeup_post(relay->wakeup);
    *relayed = made;
    return status;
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
    mdx_wakeup_post(relay->wakeup);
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
    relay->finishing = true;
    mdx_wakeup_post(relay->wakeup);
    pthread_join(relay->thread, NULL);
    struct mdx_relayed *at;
    TAILQ_FOREACH (at, &relay->processes, link)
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
