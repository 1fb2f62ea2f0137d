#include "launcher/recovery.h"

#include "base/identity.h"
#include "base/settings.h"
#include "base/text.h"
#include "launcher/ancestry.h"

#include <dirent.h>
#include <limits.h>
#include <strings.h>
#include <sys/socket.h>

/* Open MPI takes these words for true. */
static bool has_ulfm(void)
{
    static const char *const yes[] = {"1", "true", "t", "yes", "y", "enabled"};
    const char *value = mdx_variable("OMPI_MCA_mpi_ft_enable");
    bool found = false;
    for (size_t i = 0; value && i < MDX_COUNT(yes); i++)
        found |= strcasecmp(value, yes[i]) == 0;
    return found;
}

/* The word behind `option` on a command line; no data if there is none. */
static struct mdx_span value_of(const struct mdx_buffer *command, const char *option)
{
    for (struct mdx_span rest = mdx_buffer_span(command), word; mdx_read_until(&rest, '\0', &word);)
        if (mdx_is(word, option))
            return mdx_read_token(&rest, '\0');
    return mdx_span(NULL, 0);
}

/* The words from "exec" on are ours and the program's. */
static bool disables_cleanup(pid_t mpiexec, struct mdx_buffer *command)
{
    if (!mdx_process_read(mpiexec, "cmdline", command))
        return false;
    for (struct mdx_span rest = mdx_buffer_span(command), word;
         mdx_read_until(&rest, '\0', &word) && !mdx_is(word, "exec");)
        if (mdx_is(word, "-disable-auto-cleanup") || mdx_is(word, "--disable-auto-cleanup"))
            return true;
    return false;
}

/* The srun that starts the proxies is mpiexec's child, and has their words on its command line. */
static bool is_found_behind_srun(struct mdx_span control_port)
{
    struct mdx_buffer scratch = {0};
    DIR *processes = opendir("/proc");
    bool found = false;
    int pid;
    for (const struct dirent *entry; !found && processes && (entry = readdir(processes));)
        found = mdx_parse_int(mdx_text(entry->d_name), 1, INT_MAX, &pid) &&
                mdx_process_read(pid, "cmdline", &scratch) &&
                mdx_equal(value_of(&scratch, "--control-port"), control_port) &&
                disables_cleanup(mdx_process_parent(pid, &scratch), &scratch);
    if (processes)
        closedir(processes);
    mdx_buffer_free(&scratch);
    return found;
}

/* MPICH's Hydra tells its proxies over a socket, so only mpiexec's command line shows the option.
 * The proxy of mpiexec's host is its child, unless Slurm has started it. */
static bool mpiexec_disables_cleanup(pid_t proxy, const struct mdx_buffer *command)
{
    struct mdx_span control_port = value_of(command, "--control-port");
    struct mdx_span port = control_port;
    struct mdx_buffer scratch = {0};
    bool is_here = mdx_is(mdx_read_token(&port, ':'), mdx_this_host().text);
    bool disables =
        control_port.size > 0 && (disables_cleanup(mdx_process_parent(proxy, &scratch), &scratch) ||
                                  (is_here && mdx_is(value_of(command, "--launcher"), "slurm") &&
                                   is_found_behind_srun(control_port)));
    mdx_buffer_free(&scratch);
    return disables;
}

/* Hydra's proxy has made the PMI socket. Intel's has the setting on its own command line. */
static bool hydra_spares_survivors(void)
{
    struct ucred proxy;
    struct mdx_buffer command = {0};
    bool spares = getsockopt(mdx_variable_number("PMI_FD"), SOL_SOCKET, SO_PEERCRED, &proxy,
                             &(socklen_t){sizeof proxy}) == 0 &&
                  mdx_process_read(proxy.pid, "cmdline", &command) &&
                  (mdx_is(value_of(&command, "--auto-cleanup"), "0") ||
                   mpiexec_disables_cleanup(proxy.pid, &command));
    mdx_buffer_free(&command);
    return spares;
}

bool mdx_launcher_spares_survivors(void)
{
    return has_ulfm() || hydra_spares_survivors();
}
