/* Spawning, which libmodex has no call for: the shims ask the hub on a connection of their own.
 * Functions that return int give a PMI-1 code. */
#ifndef MDX_SHIM_SPAWN_H
#define MDX_SHIM_SPAWN_H

#include "base/identity.h"
#include "format/spawn.h"

/* The arguments of either version's call. Its keys and values are read through `pair`: the info of
 * a program, or with -1 the keys for the new job. */
struct mdx_shim_spawn {
    int count;
    const char **commands;
    const char ***arguments;
    const int *argument_counts; /* NULL if each list ends in NULL */
    const int *sizes, *info_counts;
    int key_count;
    bool (*pair)(const void *source, int program, int index, const char **key, const char **value);
    const void *source;
    int *errors;  /* one for each process; may be NULL */
    char *job_id; /* may be NULL */
    int job_id_size;
};

int mdx_shim_spawn(const struct mdx_shim_spawn *call);
/* Sends a request of format/spawn.h to the hub of "modex run" or "modex exec". */
MDX_MUST_USE modex_status_t mdx_shim_request_spawn(const modex_t *job, struct mdx_span body,
                                                   char id[MDX_JOB_ID_LENGTH + 1]);
bool mdx_shim_is_spawned(void);
/* What the parent has put under that key, or NULL. */
const char *mdx_shim_parents_value(const char *key);
/* At least the job's size. */
int mdx_shim_universe(void);

#endif
