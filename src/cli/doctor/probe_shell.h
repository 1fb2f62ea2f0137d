/* What a program would find where it runs, behind its wrappers. A shell takes its place, and waits
 * there to be looked at; nothing of the program is run. */
#ifndef MDX_CLI_DOCTOR_PROBE_SHELL_H
#define MDX_CLI_DOCTOR_PROBE_SHELL_H

#include "cli/doctor/command_line.h"
#include "cli/doctor/subprocess.h"

#include <limits.h>

#define MDX_OPEN_MPI_4_NAME "Open MPI 4 or older"

struct mdx_linked_program {
    char program[PATH_MAX];
    const char *mpi;        /* NULL if there is none */
    char library[PATH_MAX]; /* the file that holds it, which may be the program */
    bool speaks_pmi;        /* else PMIx */
    const char *exception;  /* a PMIx launcher under which the opposite of that holds */
    bool links_modex, links_ucx;
    char missing[PATH_MAX]; /* what the loader cannot find, or "" */
};

struct mdx_probe_shell {
    struct mdx_subprocess shell;
    struct mdx_linked_program linkage;
    struct mdx_buffer environment;
};

/* MODEX_NOT_FOUND if the program or a wrapper is absent. End it after a failure too. */
MDX_MUST_USE modex_status_t mdx_probe_shell_start(struct mdx_probe_shell *probe,
                                                  const struct mdx_command_line *line,
                                                  struct mdx_stage stage, uint32_t timeout_ms);
void mdx_probe_shell_end(struct mdx_probe_shell *probe);

/* The value of a variable there, or NULL. */
const char *mdx_probe_shell_variable(const struct mdx_probe_shell *probe, const char *name);
/* Our path to `entry` of the shell's folder in /proc, such as "ns/net" or "root/dev/shm". */
struct mdx_phrase mdx_probe_shell_entry(const struct mdx_probe_shell *probe, const char *entry);

#endif
