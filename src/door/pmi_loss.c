/* What Hydra's -disable-auto-cleanup gives MPICH: a signal after each loss, and the list of the
 * lost ranks. */
#include "door/pmi_client.h"

#include "core/group.h"
#include "core/loss.h"
#include "door/pmi_value_limit.h"
#include "hub/progress.h"
#include "launcher/ancestry.h"

#include <signal.h>
#include <stdlib.h>

static void write_in_order(struct mdx_buffer *out, const struct mdx_core *core,
                           const struct mdx_job *job)
{
    for (size_t index = 0; index < mdx_loss_count(core); index++) {
        int rank = mdx_loss_at(core, index)->process - job->first;
        if (rank >= 0 && rank < job->size)
            mdx_printf(out, "%s%d", out->size ? "," : "", rank);
    }
}

static void write_ranges(struct mdx_buffer *out, const struct mdx_core *core,
                         const struct mdx_job *job)
{
    for (int first = 0, end; first < job->size; first = end + 1) {
        for (end = first; end < job->size && mdx_is_lost(core, job->first + end);)
            end++;
        if (end > first)
            mdx_printf(out, "%s%d", out->size ? "," : "", first);
        if (end > first + 1)
            mdx_printf(out, "-%d", end - 1);
    }
}

/* MPIX_Comm_failure_ack relies on the order of the losses. Hydra cuts a long list short; we write
 * ranges then, which MPIX_Comm_get_failed reads from MPICH 4.1. */
modex_status_t mdx_pmi_list_dead(const struct mdx_pmi_client *client, struct mdx_buffer *out)
{
    const struct mdx_core *core = mdx_hub_core(client->connection->hub);
    size_t room = client->dialect == MDX_PMI2 || !client->door->value_max
                      ? MDX_CLASSIC_VALUE_MAX
                      : (size_t)client->door->value_max;
    write_in_order(out, core, client->space->job);
    if (out->size >= room) {
        mdx_buffer_clear(out);
        write_ranges(out, core, client->space->job);
    }
    return out->size < room ? mdx_buffer_status(out)
                            : mdx_fail(MODEX_TOO_BIG,
                                       "the list of lost ranks is longer than a PMI value of %zu "
                                       "bytes; raise --pmi-value-max",
                                       room);
}

static bool catches(pid_t process, int signal)
{
    static const char field[] = "\nSigCgt:";
    struct mdx_buffer status = {0};
    const char *line = mdx_process_read(process, "status", &status)
                           ? strstr((const char *)status.data, field)
                           : NULL;
    bool caught = line && strtoull(line + strlen(field), NULL, 16) >> (signal - 1) & 1;
    mdx_buffer_free(&status);
    return caught;
}

/* MPI_Init waits in shared memory for every rank of the host, where no loss can reach it. */
static void end_mpich_job(struct mdx_hub *hub, const struct mdx_loss *loss)
{
    int status = mdx_ending_status(loss->ending);
    mdx_set_error("the job ends after all, since MPICH cannot start without %s",
                  mdx_name_process(mdx_hub_core(hub), loss->process).text);
    mdx_hub_end_job(hub, MODEX_PEER_LOST, status ? status : EXIT_FAILURE, mdx_error());
}

/* Hydra signals each rank's process group, and so kills whatever has no handler, such as a script
 * around the program. We signal the process that speaks PMI, if it has one. */
void mdx_pmi_lose(struct mdx_connection *connection, const struct mdx_loss *loss)
{
    const struct mdx_core *core = mdx_hub_core(connection->hub);
    const struct mdx_pmi_client *client = connection->state;
    const struct mdx_rank *rank = mdx_local_rank(core, connection->rank);
    const struct mdx_rank *lost = mdx_local_rank(core, loss->process);
    pid_t process = connection->stream.sender;
    if (!rank || rank->state != MDX_RANK_RUNNING || rank->job != mdx_job_of(core, loss->process))
        return;
    if (lost && lost->lost_unjoined && client->door->serves_mpich && !rank->job->spawned)
        end_mpich_job(connection->hub, loss);
    else if (rank->open[MDX_DOOR_PMI] && process > 0 && catches(process, SIGUSR1))
        kill(process, SIGUSR1);
}
