#include "runtime/server.h"

#include "base/descriptor.h"
#include "core/group.h"
#include "hub/progress.h"
#include "runtime/program.h"
#include "runtime/survival.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { SPARE_DESCRIPTORS = 40 };

struct rank {
    struct mdx_child child; /* first, so that a child leads to its rank */
    const struct mdx_job *job;
    int process;
    const struct mdx_found_program *program; /* of a spawned job */
    struct mdx_relayed *output;
};

/* A job whose ranks on this host are our children. */
struct mdx_served_job {
    LIST_ENTRY(mdx_served_job) link;
    struct mdx_server *server;
    const struct mdx_job *job;
    struct mdx_found_program *programs;
    size_t program_count;
    struct rank ranks[]; /* by local index */
};

modex_status_t mdx_server_reserve(int ranks, size_t descriptors_per_rank)
{
    return mdx_reserve_descriptors((size_t)ranks * descriptors_per_rank + SPARE_DESCRIPTORS);
}

static struct mdx_served_job *find_job(const struct mdx_server *server, const struct mdx_job *job)
{
    struct mdx_served_job *served;
    LIST_FOREACH (served, &server->jobs, link)
        if (served->job == job)
            break;
    return served;
}

static struct rank *find_rank(struct mdx_served_job *served, int process)
{
    const struct mdx_job *job = served->job;
    return &served->ranks[mdx_layout_local_index(&job->world->layout, process - job->first)];
}

static modex_status_t add_job(struct mdx_server *server, const struct mdx_job *job,
                              struct mdx_served_job **added)
{
    modex_status_t status = mdx_server_reserve(job->local_size, MDX_DESCRIPTORS_PER_CHILD);
    if (status != MODEX_OK)
        return status;
    struct mdx_served_job *served =
        calloc(1, sizeof *served + (size_t)job->local_size * sizeof(struct rank));
    if (!served)
        return mdx_no_memory();
    served->server = server;
    served->job = job;
    for (int index = 0; index < job->local_size; index++)
        served->ranks[index] = (struct rank){.job = job, .process = job->ranks[index].process};
    LIST_INSERT_HEAD(&server->jobs, served, link);
    *added = served;
    return MODEX_OK;
}

/* Whether a lost rank's end counts is known only now. */
static void free_job(struct mdx_served_job *served)
{
    struct mdx_server *server = served->server;
    if (!server->failed_status && mdx_hub_settings(server->hub)->survive)
        server->failed_status = mdx_survival_status(mdx_hub_core(server->hub), served->job);
    for (size_t i = 0; i < served->program_count; i++)
        mdx_found_program_free(&served->programs[i]);
    LIST_REMOVE(served, link);
    free(served->programs);
    free(served);
}

static void fail_to_start(const struct mdx_server *server, const struct rank *rank, int exit_code)
{
    if (rank->job->spawned)
        mdx_error_prepend("spawned job %u has failed on %s: ", rank->job->spawned->number,
                          mdx_hub_host(server->hub));
    mdx_hub_end_job(server->hub, MODEX_SYSTEM, exit_code, mdx_error());
}

static void take_end(void *context, struct mdx_child *child, struct mdx_ending_of_rank ending,
                     const char *failure)
{
    struct mdx_server *server = context;
    struct rank *rank = (struct rank *)child;
    if (rank->output)
        mdx_relay_set_process(rank->output, 0);
    if (*failure) {
        mdx_set_error("%s", failure);
        fail_to_start(server, rank, ending.code);
    }
    if (!server->failed_status && !mdx_hub_settings(server->hub)->survive)
        server->failed_status = mdx_ending_status(ending);
    mdx_hub_depart(server->hub, rank->process, ending);
}

/* Ranks that have not started never will. */
static void give_up_starting(const struct mdx_server *server, bool on_request)
{
    const struct mdx_served_job *served;
    LIST_FOREACH (served, &server->jobs, link)
        for (int index = 0; index < served->job->local_size; index++) {
            const struct rank *rank = &served->ranks[index];
            if (on_request)
                mdx_hub_signalled(server->hub, rank->process);
            if (!rank->child.program)
                mdx_hub_depart(server->hub, rank->process, (struct mdx_ending_of_rank){0});
        }
}

static void take_request(void *server)
{
    give_up_starting(server, true);
}

modex_status_t mdx_server_connect_pmi(struct mdx_server *server, int process, int *fd)
{
    struct mdx_doors *doors = &server->doors;
    *fd = -1;
    return doors->choice.pmi1 || doors->choice.pmi2
               ? mdx_pmi_door_connect(&doors->pmi, server->hub, process, fd)
               : MODEX_OK;
}

static struct mdx_child_plan plan_of(const struct mdx_server *server, const struct rank *rank)
{
    if (!rank->program)
        return server->plan(server->context, rank->process);
    return (struct mdx_child_plan){.program = rank->program->words,
                                   .users_variables = mdx_buffer_span(&rank->program->variables),
                                   .folder = rank->program->folder};
}

/* Only rank 0 of the first job reads our input. */
static modex_status_t start_child(struct mdx_server *server, struct rank *rank,
                                  struct mdx_span variables)
{
    const struct mdx_job *job = rank->job;
    struct mdx_child_plan plan = plan_of(server, rank);
    plan.variables = variables;
    plan.streams[STDIN_FILENO] = plan.streams[STDOUT_FILENO] = plan.streams[STDERR_FILENO] = -1;
    modex_status_t status = mdx_server_connect_pmi(server, rank->process, &plan.pmi);
    if (status == MODEX_OK && rank->process > 0 &&
        (plan.streams[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
        status = mdx_fail_system("open /dev/null");
    if (status == MODEX_OK && server->relay)
        status = mdx_relay_connect(server->relay, job->spawned ? (int)job->spawned->number + 1 : 1,
                                   rank->process - job->first, plan.streams, &rank->output);
    if (status == MODEX_OK)
        status = mdx_children_start(&server->children, &plan, &rank->child);
    if (status == MODEX_OK)
        mdx_hub_set_pid(server->hub, rank->process, rank->child.id);
    if (status == MODEX_OK && rank->output)
        mdx_relay_set_process(rank->output, rank->child.id);
    for (size_t stream = 0; stream < MDX_COUNT(plan.streams); stream++)
        mdx_close(&plan.streams[stream]);
    mdx_close(&plan.pmi);
    return status;
}

static void start_rank(void *context, int process, struct mdx_span variables)
{
    struct mdx_served_job *served = context;
    struct mdx_server *server = served->server;
    struct rank *rank = find_rank(served, process);
    if (server->children.request)
        return;
    if (!served->job->spawned && server->starting)
        server->starting(server->context, process);
    if (start_child(server, rank, variables) != MODEX_OK)
        fail_to_start(server, rank, EXIT_FAILURE);
}

static struct mdx_span proc_info_of(void *context, int process)
{
    struct mdx_served_job *served = context;
    struct mdx_server *server = served->server;
    const struct rank *rank = find_rank(served, process);
    if (rank->program)
        return mdx_buffer_span(&rank->program->proc_info);
    struct mdx_child_plan plan = plan_of(server, rank);
    mdx_buffer_clear(&server->proc_info);
    mdx_proc_info_write(&server->proc_info, plan.cpus ? plan.cpus : &server->cpus, plan.cpus,
                        plan.folder, plan.program);
    return mdx_buffer_span(&server->proc_info);
}

/* Only those that have ranks here. They inherit the folder and variables of their ancestor. */
static modex_status_t find_programs(struct mdx_served_job *served)
{
    const struct mdx_server *server = served->server;
    const struct mdx_job *job = served->job;
    struct mdx_child_plan ancestor = {0};
    if (server->plan)
        ancestor = server->plan(server->context, job->spawned->ancestor);
    struct mdx_span rest = job->spawned->request.programs;
    struct mdx_spawn_program program;
    served->programs = calloc((size_t)job->local_size, sizeof *served->programs);
    if (!served->programs)
        return mdx_no_memory();
    modex_status_t status = MODEX_OK;
    for (int index = 0, end = job->first; status == MODEX_OK && index < job->local_size &&
                                          mdx_spawn_next_program(&rest, &program);) {
        end += (int)program.size;
        if (job->ranks[index].process >= end)
            continue;
        struct mdx_found_program *found = &served->programs[served->program_count++];
        status = mdx_program_find(found, &program, ancestor.folder, ancestor.users_variables);
        while (index < job->local_size && job->ranks[index].process < end)
            served->ranks[index++].program = found;
    }
    return status;
}

static modex_status_t check_spawned(void *context, const struct mdx_job *job)
{
    struct mdx_server *server = context;
    struct mdx_served_job *served = NULL;
    if (server->children.request)
        return mdx_fail(MODEX_INTERRUPTED, "the job has been asked to end");
    modex_status_t status = mdx_doors_permit_spawn(&server->doors, job);
    if (status == MODEX_OK)
        status = add_job(server, job, &served);
    return served ? find_programs(served) : status;
}

static void start_spawned(void *context, const struct mdx_job *job)
{
    struct mdx_server *server = context;
    mdx_doors_add(&server->doors, job,
                  (struct mdx_starter){start_rank, proc_info_of, find_job(server, job)});
}

static void forget_spawned(void *context, const struct mdx_job *job)
{
    struct mdx_server *server = context;
    struct mdx_served_job *served = find_job(server, job);
    char folder[PATH_MAX];
    if (mdx_doors_folder_of(&server->doors, job, folder))
        mdx_remove_folder(folder);
    mdx_doors_remove(&server->doors, job);
    for (int index = 0; served && index < job->local_size; index++)
        if (served->ranks[index].output)
            mdx_relay_let_go(served->ranks[index].output);
    if (served)
        free_job(served);
}

static modex_status_t add_first_job(struct mdx_server *server)
{
    struct mdx_served_job *served = NULL;
    modex_status_t status = add_job(server, mdx_job_of(mdx_hub_core(server->hub), 0), &served);
    server->doors.start = start_rank;
    server->doors.proc_info = proc_info_of;
    server->doors.context = served;
    return status == MODEX_OK ? mdx_cpus_allowed(&server->cpus) : status;
}

modex_status_t mdx_server_open(struct mdx_server *server, struct mdx_hub *hub)
{
    static const struct mdx_children_ops ops = {take_end, .asked_to_end = take_request};
    server->hub = hub;
    server->children.ops = &ops;
    server->children.context = server;
    server->spawner =
        (struct mdx_spawner_ops){server, check_spawned, start_spawned, forget_spawned};
    modex_status_t status = server->plan ? add_first_job(server) : MODEX_OK;
    if (status == MODEX_OK)
        status = mdx_children_open(&server->children, mdx_hub_loop(hub));
    if (status == MODEX_OK)
        status = mdx_epilog_create(&server->epilog, mdx_host_mark(hub).text);
    if (status != MODEX_OK)
        return status;
    mdx_hub_set_spawner(hub, &server->spawner);
    mdx_doors_open(&server->doors, hub, *server->epilog.folder ? server->epilog.folder : NULL,
                   server->children.parent->environment);
    return MODEX_OK;
}

void mdx_server_stop(void *context, struct mdx_hub *hub)
{
    struct mdx_server *server = context;
    give_up_starting(server, false);
    mdx_children_stop(&server->children, mdx_hub_fault(hub)->kind == MDX_FAULT_RANK_SIGNALLED);
}

void mdx_server_stopped(void *server, struct mdx_hub *hub)
{
    (void)hub;
    mdx_epilog_run(&((struct mdx_server *)server)->epilog, false);
}

void mdx_server_finished(void *server, struct mdx_hub *hub)
{
    (void)server;
    event_base_loopbreak(mdx_hub_loop(hub));
}

void mdx_server_close(struct mdx_server *server)
{
    if (!server->hub)
        return;
    mdx_doors_close(&server->doors);
    mdx_hub_set_spawner(server->hub, NULL);
    mdx_epilog_run(&server->epilog,
                   !server->children.request && !mdx_hub_fault(server->hub)->fatal);
    mdx_epilog_await(&server->epilog);
    mdx_children_close(&server->children);
    for (struct mdx_served_job *at = LIST_FIRST(&server->jobs), *later; at; at = later) {
        later = LIST_NEXT(at, link);
        free_job(at);
    }
    mdx_buffer_free(&server->proc_info);
}
