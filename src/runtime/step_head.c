/* The main thread supervises srun. A second one passes the streams on, which can block. */
#include "runtime/step_head.h"

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/thread.h"
#include "runtime/children.h"
#include "runtime/lines.h"
#include "runtime/relay.h"
#include "runtime/step_pipe.h"

#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* After a request to end or the time limit, beyond the grace: what the hosts may take to agree. */
enum { OVERDUE_MS = MDX_GOODBYE_MS + MDX_OTHER_HOSTS_MS };

struct output {
    struct mdx_lines lines;
    struct mdx_writer *writers; /* by task, and one more for text that is no record */
    bool is_broken;
};

struct head {
    const struct mdx_step_plan *plan;
    struct mdx_step_pipe pipe;
    int sruns_errors;
    atomic_bool has_started; /* a task has its job, so srun no longer waits for the hosts */

    /* The main thread's: */
    struct mdx_parent parent;
    struct event_base *loop;
    struct mdx_children children;
    struct mdx_child srun;
    struct mdx_ending_of_rank srun_ending;
    char srun_failure[MDX_ERROR_MAX];
    struct mdx_timer limit, overdue;
    bool has_reached_limit;
    struct event *on_suspend;

    /* The other thread's, until it ends: */
    struct output outputs[2];
    bool has_one_file; /* so all goes to the first output */
    int write_error;
    size_t input_room;    /* how much more may be sent */
    int64_t input_due_at; /* MDX_NEVER after its end */
    int ended;
    bool has_aborted, first_has_ended;
    struct mdx_ending_of_rank ending; /* the first that was no success */
    uint32_t cause_task;
    struct mdx_buffer cause;
};

static void tell_tasks(const struct head *head, enum mdx_step_type type, int number)
{
    mdx_step_pipe_send(&head->pipe, type, (uint32_t)number, mdx_text(""));
}

/* ---- The streams ---- */

static void add_output(struct output *output, uint32_t task, struct mdx_span bytes)
{
    if (bytes.size > 0)
        mdx_lines_add(&output->lines, &output->writers[task], bytes, mdx_now_ms());
}

static void flush(struct head *head, int stream)
{
    struct output *output = &head->outputs[stream - STDOUT_FILENO];
    struct mdx_buffer *out = &output->lines.out;
    int code = output->is_broken ? 0
               : out->failed     ? ENOMEM
                                 : mdx_write_out(stream, mdx_buffer_span(out));
    out->size = 0;
    if (!code)
        return;
    output->is_broken = true;
    head->write_error = code == EPIPE ? head->write_error : code;
    tell_tasks(head, MDX_STEP_CLOSE, stream);
}

/* The end of srun's input lets all tasks go at once. The descriptor stays, for the main thread. */
static void dismiss_tasks(const struct head *head)
{
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup3(nowhere, head->pipe.out, O_CLOEXEC);
    mdx_close(&nowhere);
}

static void take_end(struct head *head, uint32_t task, const uint8_t body[3])
{
    for (size_t i = 0; i < MDX_COUNT(head->outputs); i++)
        mdx_lines_add(&head->outputs[i].lines, &head->outputs[i].writers[task], mdx_span(NULL, 0),
                      mdx_now_ms());
    if (mdx_ending_status(head->ending) == 0)
        head->ending = (struct mdx_ending_of_rank){true, body[0], body[1]};
    if (body[2] && !head->has_aborted)
        tell_tasks(head, MDX_STEP_SIGNAL, SIGTERM);
    head->first_has_ended |= task == 0;
    head->has_aborted |= body[2] != 0;
    if (++head->ended == head->plan->tasks)
        dismiss_tasks(head);
    else if (head->plan->survives) /* not all may come */
        tell_tasks(head, MDX_STEP_GOODBYE, (int)task);
}

static void take_record(struct head *head, struct mdx_step_record record)
{
    uint32_t taken;
    if (record.type == MDX_STEP_TEXT)
        add_output(head->outputs, (uint32_t)head->plan->tasks, record.body);
    if (record.number >= (uint32_t)head->plan->tasks)
        return;
    if (record.type == MDX_STEP_READY) {
        head->has_started = true;
        head->input_room += record.number == 0 ? MDX_STEP_WINDOW : 0;
    } else if (record.type == MDX_STEP_TAKEN && mdx_read32(&record.body, &taken)) {
        head->input_room += taken;
    } else if (record.type == MDX_STEP_OUTPUT || record.type == MDX_STEP_ERRORS) {
        add_output(&head->outputs[record.type == MDX_STEP_ERRORS], record.number, record.body);
    } else if (record.type == MDX_STEP_CAUSE &&
               (head->cause.size == 0 || head->cause_task == record.number)) {
        head->cause_task = record.number;
        mdx_write(&head->cause, record.body);
    } else if (record.type == MDX_STEP_END && record.body.size == 3) {
        take_end(head, record.number, record.body.data);
    }
}

/* In the background, reading a terminal fails until the job is brought back. */
static void pass_input(struct head *head)
{
    uint8_t bytes[MDX_STEP_WINDOW];
    ssize_t got = read(STDIN_FILENO, bytes, mdx_min(head->input_room, sizeof bytes));
    if (got < 0 && (errno == EAGAIN || (errno == EIO && tcgetpgrp(STDIN_FILENO) > 0))) {
        head->input_due_at = mdx_now_ms() + MDX_PROMPT_MS;
        return;
    }
    size_t size = got > 0 ? (size_t)got : 0;
    mdx_step_pipe_send(&head->pipe, MDX_STEP_INPUT, 0, mdx_span(bytes, size));
    head->input_room -= size;
    head->input_due_at = size > 0 ? 0 : MDX_NEVER;
}

/* No option keeps srun from this answer to --cpu-bind=none. It writes a line at a time. */
static void pass_sruns_errors(struct head *head)
{
    static const char remark[] = "srun: cluster configuration lacks support for cpu binding\n";
    uint8_t bytes[PIPE_BUF];
    ssize_t got = read(head->sruns_errors, bytes, sizeof bytes);
    struct mdx_span text = mdx_span(bytes, got > 0 ? (size_t)got : 0);
    mdx_skip(&text, remark);
    add_output(&head->outputs[!head->has_one_file], (uint32_t)head->plan->tasks, text);
    if (got <= 0)
        mdx_close(&head->sruns_errors);
}

static void take_turn(struct head *head)
{
    bool reads = head->input_room > 0 && head->input_due_at <= mdx_now_ms();
    int64_t due = reads || head->input_room == 0 ? MDX_NEVER : head->input_due_at;
    for (size_t i = 0; i < MDX_COUNT(head->outputs); i++) {
        int64_t next = mdx_lines_progress(&head->outputs[i].lines, mdx_now_ms());
        due = next < due ? next : due;
        flush(head, STDOUT_FILENO + (int)i);
    }
    struct pollfd ready[] = {{head->pipe.in, POLLIN, 0},
                             {reads ? STDIN_FILENO : -1, POLLIN, 0},
                             {head->sruns_errors, POLLIN, 0}};
    int64_t now = mdx_now_ms();
    poll(ready, MDX_COUNT(ready), due == MDX_NEVER ? -1 : due > now ? (int)(due - now) : 0);
    if (ready[1].revents)
        pass_input(head);
    if (ready[2].revents)
        pass_sruns_errors(head);
    if (ready[0].revents && !mdx_step_pipe_receive(&head->pipe))
        mdx_close(&head->pipe.in);
    for (struct mdx_step_record record; mdx_step_pipe_next(&head->pipe, &record);)
        take_record(head, record);
}

static void *pass_streams(void *context)
{
    struct head *head = context;
    mdx_step_pipe_send(&head->pipe, MDX_STEP_JOB, 0, head->plan->job);
    tell_tasks(head, MDX_STEP_START, head->has_one_file);
    while (head->pipe.in >= 0 || head->sruns_errors >= 0)
        take_turn(head);
    for (size_t i = 0; i < MDX_COUNT(head->outputs); i++) {
        struct output *output = &head->outputs[i];
        for (int task = 0; task <= head->plan->tasks; task++)
            mdx_lines_add(&output->lines, &output->writers[task], mdx_span(NULL, 0), 0);
        mdx_lines_finish(&output->lines);
        flush(head, STDOUT_FILENO + (int)i);
    }
    return NULL;
}

/* ---- srun ---- */

/* On SIGTERM it kills the step. */
static void stop_srun(void *context)
{
    mdx_children_stop(&((struct head *)context)->children, false);
}

static void expect_end(void *context)
{
    struct head *head = context;
    if (!head->has_started || !mdx_timer_set(&head->overdue, head->plan->grace_ms + OVERDUE_MS))
        stop_srun(head);
}

static void carry_signal(void *context, int signal, bool from_terminal)
{
    const struct head *head = context;
    bool is_hasty = head->children.request && signal == SIGINT && from_terminal;
    if (head->has_started)
        tell_tasks(head, MDX_STEP_SIGNAL, is_hasty ? SIGKILL : signal);
}

/* Ctrl-Z. */
static void suspend(int signal, short events, void *context)
{
    (void)signal, (void)events;
    const struct head *head = context;
    bool has_tasks = head->has_started;
    if (has_tasks)
        tell_tasks(head, MDX_STEP_SIGNAL, SIGSTOP);
    raise(SIGSTOP);
    if (has_tasks)
        tell_tasks(head, MDX_STEP_SIGNAL, SIGCONT);
}

static modex_status_t catch_suspend(struct head *head)
{
    struct sigaction action;
    if (sigaction(SIGTSTP, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
        return MODEX_OK;
    head->on_suspend = evsignal_new(head->loop, SIGTSTP, suspend, head);
    return head->on_suspend && event_add(head->on_suspend, NULL) == 0 ? MODEX_OK : mdx_no_memory();
}

static void reach_limit(void *context)
{
    struct head *head = context;
    head->has_reached_limit = true;
    if (head->has_started)
        tell_tasks(head, MDX_STEP_TIME_LIMIT, 0);
    expect_end(head);
}

static void take_sruns_end(void *context, struct mdx_child *srun, struct mdx_ending_of_rank ending,
                           const char *failure)
{
    (void)srun;
    struct head *head = context;
    head->srun_ending = ending;
    snprintf(head->srun_failure, sizeof head->srun_failure, "%s", failure);
    event_base_loopbreak(head->loop);
}

static modex_status_t open_loop(struct head *head)
{
    static const struct mdx_children_ops ops = {take_sruns_end, expect_end,
                                                .carry_signal = carry_signal};
    head->children =
        (struct mdx_children){&head->parent, {.ms = MDX_GOODBYE_MS}, &ops, .context = head};
    modex_status_t status = mdx_parent_begin(&head->parent, true);
    head->parent.shares_group = false; /* srun must not see Ctrl-C */
    if (status == MODEX_OK)
        status = mdx_reserve_descriptors(MDX_SPARE_DESCRIPTORS);
    if (status == MODEX_OK && !(head->loop = mdx_loop_create()))
        status = mdx_no_memory();
    if (status == MODEX_OK)
        status = mdx_timer_open(&head->limit, head->loop, reach_limit, head);
    if (status == MODEX_OK)
        status = mdx_timer_open(&head->overdue, head->loop, stop_srun, head);
    if (status == MODEX_OK && head->plan->time_limit_ms &&
        !mdx_timer_set(&head->limit, head->plan->time_limit_ms))
        status = mdx_no_memory();
    if (status == MODEX_OK)
        status = catch_suspend(head);
    return status == MODEX_OK ? mdx_children_open(&head->children, head->loop) : status;
}

static modex_status_t open_outputs(struct head *head)
{
    head->has_one_file = mdx_output_is_one_file();
    for (size_t i = 0; i < MDX_COUNT(head->outputs); i++) {
        struct output *output = &head->outputs[i];
        mdx_lines_init(&output->lines);
        output->writers = calloc((size_t)head->plan->tasks + 1, sizeof *output->writers);
        if (!output->writers)
            return mdx_no_memory();
        output->writers[0].prompts = true;
    }
    return MODEX_OK;
}

static modex_status_t start_srun(struct head *head)
{
    int down[2] = {-1, -1};
    int up[2] = {-1, -1};
    int errors[2] = {-1, -1};
    modex_status_t status =
        pipe2(down, O_CLOEXEC) == 0 && pipe2(up, O_CLOEXEC) == 0 && pipe2(errors, O_CLOEXEC) == 0
            ? MODEX_OK
            : mdx_fail_system("open a pipe");
    struct mdx_child_plan plan = {head->plan->srun, .streams = {down[0], up[1], errors[1]},
                                  .pmi = -1};
    if (status == MODEX_OK)
        status = mdx_children_start(&head->children, &plan, &head->srun);
    head->pipe = (struct mdx_step_pipe){up[0], .out = down[1]};
    head->sruns_errors = errors[0];
    mdx_close(&errors[1]);
    mdx_close(&down[0]);
    mdx_close(&up[1]);
    return status;
}

static modex_status_t conclude(const struct head *head, struct mdx_ending_of_rank *ending)
{
    const struct mdx_step_plan *plan = head->plan;
    bool is_whole = head->ended == plan->tasks || (plan->survives && head->first_has_ended);
    *ending = head->children.request ? (struct mdx_ending_of_rank){true, 0, head->children.request}
                                     : head->ending;
    if (head->cause.size > 0)
        return mdx_fail(MODEX_PEER_LOST, "%.*s", MDX_SPAN_ARGS(mdx_buffer_span(&head->cause)));
    errno = head->write_error;
    if (head->write_error)
        return mdx_fail_system("write the ranks' output");
    if (is_whole || head->children.request)
        return MODEX_OK;
    /* srun signals the other tasks when one has failed. */
    *ending = (struct mdx_ending_of_rank){true, ending->signal ? 0 : ending->code, 0};
    if (head->has_reached_limit)
        return mdx_fail(MODEX_TIMED_OUT, "the job has reached its time limit of %g s%s",
                        plan->time_limit_ms / 1e3,
                        head->has_started ? "" : " before Slurm has started it");
    int sruns_status = mdx_ending_status(head->srun_ending);
    ending->code = ending->code ? ending->code : sruns_status;
    if (*head->srun_failure)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "%s; the job needs it to reach the allocation's other hosts, and --host "
                        "localhost keeps it on this one",
                        head->srun_failure);
    return mdx_fail(MODEX_PEER_LOST,
                    "srun has ended with status %d, without word from %d of the job's %d hosts",
                    sruns_status, plan->tasks - head->ended, plan->tasks);
}

static void close_head(struct head *head)
{
    mdx_step_pipe_close(&head->pipe);
    mdx_close(&head->sruns_errors);
    for (size_t i = 0; i < MDX_COUNT(head->outputs); i++) {
        struct output *output = &head->outputs[i];
        for (int task = 0; output->writers && task <= head->plan->tasks; task++)
            mdx_buffer_free(&output->writers[task].kept);
        free(output->writers);
        mdx_buffer_free(&output->lines.out);
    }
    mdx_buffer_free(&head->cause);
    mdx_children_close(&head->children);
    mdx_timer_close(&head->limit);
    mdx_timer_close(&head->overdue);
    if (head->on_suspend)
        event_free(head->on_suspend);
    if (head->loop)
        event_base_free(head->loop);
    mdx_parent_end(&head->parent);
}

modex_status_t mdx_step_run(const struct mdx_step_plan *plan, struct mdx_ending_of_rank *ending)
{
    struct head head = {plan, .pipe = {-1, .out = -1}, .sruns_errors = -1};
    pthread_t thread;
    *ending = (struct mdx_ending_of_rank){0};
    modex_status_t status = open_loop(&head);
    if (status == MODEX_OK)
        status = open_outputs(&head);
    if (status == MODEX_OK)
        status = start_srun(&head);
    if (status == MODEX_OK)
        status = mdx_thread_start(&thread, pass_streams, &head);
    if (status == MODEX_OK) {
        event_base_dispatch(head.loop);
        mdx_parent_restore_signals(&head.parent);
        pthread_join(thread, NULL);
        status = conclude(&head, ending);
    }
    close_head(&head);
    return status;
}
