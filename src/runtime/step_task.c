#include "runtime/step_task.h"

#include "base/descriptor.h"
#include "base/thread.h"
#include "runtime/child.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_SIZE = 64 * 1024 };

static void tell_head(const struct mdx_step_task *task, enum mdx_step_type type,
                      struct mdx_span body)
{
    mdx_step_pipe_send(&task->pipe, type, (uint32_t)task->number, body);
}

/* Once a task has exited, Slurm no longer keeps its lines whole. So it stays for the goodbye. */
static void report_end(struct mdx_step_task *task, struct mdx_host_end end, const char *cause)
{
    const uint8_t body[] = {(uint8_t)end.ending.code, (uint8_t)end.ending.signal, end.aborts};
    if (*cause)
        tell_head(task, MDX_STEP_CAUSE, mdx_text(cause));
    tell_head(task, MDX_STEP_END, mdx_span(body, sizeof body));
    do
        for (struct mdx_step_record record; mdx_step_pipe_next(&task->pipe, &record);)
            if (record.type == MDX_STEP_GOODBYE && record.number == (uint32_t)task->number)
                return;
    while (mdx_step_pipe_receive(&task->pipe));
}

/* Any ranks die with the process. */
_Noreturn static void end_now(struct mdx_step_task *task, struct mdx_host_end end,
                              const char *cause)
{
    report_end(task, end, cause);
    _exit(EXIT_SUCCESS);
}

/* Slurm gives the task a process group, which the ranks share. The hub stops with them, so that no
 * time-out runs. A process outside the group wakes it when the head speaks again, or has gone. */
static void suspend(const struct mdx_step_task *task)
{
    pid_t group = getpgrp();
    if (task->pipe.used < task->pipe.received.size)
        return;
    pid_t waker = fork();
    if (waker == 0) {
        if (setpgid(0, 0) == 0 && killpg(group, SIGSTOP) == 0) {
            poll(&(struct pollfd){task->pipe.in, POLLIN, 0}, 1, -1);
            killpg(group, SIGCONT);
        }
        _exit(EXIT_SUCCESS);
    }
    if (waker > 0)
        waitpid(waker, NULL, 0);
}

static void take_signal(struct mdx_step_task *task, int signal)
{
    if (signal == SIGSTOP) {
        suspend(task);
        return;
    }
    if (signal == SIGKILL || (!task->is_serving && mdx_asks_to_end(signal)))
        end_now(task, (struct mdx_host_end){.ending = {true, 0, signal}}, "");
    if (task->is_serving)
        kill(getpid(), signal);
}

static void take_time_limit(struct mdx_step_task *task)
{
    if (!task->is_serving)
        end_now(task, (struct mdx_host_end){{true, EXIT_FAILURE, 0}, true, true},
                "the job has reached its time limit before all its hosts have joined");
    mdx_wakeup_post(task->time_limit);
}

static void take_record(struct mdx_step_task *task, struct mdx_step_record record)
{
    if (record.type == MDX_STEP_INPUT && task->number == 0) {
        mdx_write(&task->unwritten, record.body);
        task->input_has_ended = record.body.size == 0;
    } else if (record.type == MDX_STEP_SIGNAL) {
        take_signal(task, (int)record.number);
    } else if (record.type == MDX_STEP_TIME_LIMIT && task->number == 0) {
        take_time_limit(task);
    } else if (record.type == MDX_STEP_CLOSE) {
        mdx_close(&task->outputs[record.number == STDERR_FILENO]);
    }
}

static void pass_input(struct mdx_step_task *task)
{
    uint8_t taken[sizeof(uint32_t)];
    ssize_t written = task->unwritten.size > 0
                          ? write(task->input, task->unwritten.data, task->unwritten.size)
                          : 0;
    if (written > 0) {
        mdx_buffer_consume(&task->unwritten, (size_t)written);
        mdx_store32(taken, (uint32_t)written);
        tell_head(task, MDX_STEP_TAKEN, mdx_span(taken, sizeof taken));
    }
    if (task->input_has_ended && task->unwritten.size == 0)
        mdx_close(&task->input);
}

/* One read empties a pipe of the usual size. Returns whether there may be more. */
static bool pass_output(struct mdx_step_task *task, size_t index)
{
    uint8_t bytes[READ_SIZE];
    ssize_t got = read(task->outputs[index], bytes, sizeof bytes);
    if (got > 0)
        tell_head(task, index ? MDX_STEP_ERRORS : MDX_STEP_OUTPUT, mdx_span(bytes, (size_t)got));
    return got == sizeof bytes;
}

static void *serve(void *context)
{
    struct mdx_step_task *task = context;
    for (;;) {
        for (struct mdx_step_record record; mdx_step_pipe_next(&task->pipe, &record);)
            take_record(task, record);
        pass_input(task);
        struct pollfd ready[] = {{task->outputs[0], POLLIN, 0},
                                 {task->outputs[1], POLLIN, 0},
                                 {task->pipe.in, POLLIN, 0},
                                 {task->finish, POLLIN, 0},
                                 {task->unwritten.size > 0 ? task->input : -1, POLLOUT, 0}};
        poll(ready, MDX_COUNT(ready), -1);
        if (ready[3].revents)
            return NULL;
        for (size_t index = 0; index < MDX_COUNT(task->outputs); index++)
            if (ready[index].revents)
                pass_output(task, index);
        /* The head has gone, and no job outlives it. */
        if (task->unwritten.failed || (ready[2].revents && !mdx_step_pipe_receive(&task->pipe)))
            _exit(EXIT_FAILURE);
    }
}

static modex_status_t receive_job(struct mdx_step_task *task, bool *has_one_file)
{
    while (mdx_step_pipe_receive(&task->pipe))
        for (struct mdx_step_record record; mdx_step_pipe_next(&task->pipe, &record);) {
            if (record.type == MDX_STEP_JOB)
                mdx_write(&task->job, record.body);
            *has_one_file = record.number;
            if (record.type == MDX_STEP_START)
                return mdx_buffer_status(&task->job);
        }
    return mdx_fail(MODEX_PEER_LOST, "srun has brought no job from modex run");
}

/* `*kept` is the other end, which does not block. */
static modex_status_t replace_stream(int stream, int *kept)
{
    int ends[2];
    int given = stream != STDIN_FILENO;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return mdx_fail_system("open a pipe");
    dup2(ends[given], stream);
    mdx_close(&ends[given]);
    *kept = ends[!given];
    fcntl(*kept, F_SETFL, O_NONBLOCK);
    return MODEX_OK;
}

modex_status_t mdx_step_task_open(struct mdx_step_task *task)
{
    bool has_one_file = false;
    *task = (struct mdx_step_task){mdx_variable_number("SLURM_PROCID"),
                                   .pipe = {fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
                                            .out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)},
                                   .outputs = {-1, -1}};
    modex_status_t status = receive_job(task, &has_one_file);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&task->time_limit);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&task->finish);
    if (status == MODEX_OK)
        status = replace_stream(STDIN_FILENO, &task->input);
    if (status == MODEX_OK)
        status = replace_stream(STDOUT_FILENO, &task->outputs[0]);
    /* One pipe keeps the order of output and errors. */
    if (status == MODEX_OK && has_one_file)
        dup2(STDOUT_FILENO, STDERR_FILENO);
    else if (status == MODEX_OK)
        status = replace_stream(STDERR_FILENO, &task->outputs[1]);
    if (status != MODEX_OK)
        return status;
    tell_head(task, MDX_STEP_READY, mdx_text(""));
    return mdx_thread_start(&task->thread, serve, task);
}

void mdx_step_task_close(struct mdx_step_task *task, struct mdx_host_end end, const char *cause)
{
    mdx_wakeup_post(task->finish);
    pthread_join(task->thread, NULL);
    for (size_t index = 0; index < MDX_COUNT(task->outputs); index++)
        while (task->outputs[index] >= 0 && pass_output(task, index))
            continue;
    report_end(task, end, cause);
    mdx_step_pipe_close(&task->pipe);
    mdx_buffer_free(&task->job);
    mdx_buffer_free(&task->unwritten);
}
