/* All doors of a host together, and the variables by which a rank finds them. */
#ifndef MDX_DOOR_DOORS_H
#define MDX_DOOR_DOORS_H

#include "door/description.h"
#include "door/linkage.h"
#include "door/pmi.h"
#include "door/pmix.h"

struct mdx_door_choice {
    bool native, pmi1, pmi2, pmix;
    bool demanded;                /* by the user, so a door that cannot open is an error */
    int pmi_value_max;            /* the user's, or 0 */
    uint16_t master_port;         /* not 0 with --torch: a port that this process keeps free */
    int universe;                 /* the user's, or 0 */
    struct mdx_span memory_kinds; /* as in pmi.h */
    bool no_spawn;
    bool secret_is_public;             /* so a peer on a link may be a stranger */
    bool is_launcher;                  /* `modex run`, with no other launcher to set things */
    const struct mdx_linkage *linkage; /* of the host's one program, if that is known already */
    /* Under Slurm's plug-in: */
    const char *pmix_secret; /* in place of the identity's; a task may need it before joining */
    bool ranks_have_started; /* without our variables, so only the real servers can serve them */
};

/* Whoever starts a job's ranks. Each is given as its process. */
struct mdx_starter {
    void (*start)(void *context, int process, struct mdx_span variables);
    struct mdx_span (*proc_info)(void *context, int process);
    void *context;
};

struct mdx_doors {
    struct mdx_door_choice choice;
    /* `variables` are in the form of variables.h. */
    void (*start)(void *context, int rank, struct mdx_span variables);
    void *context;
    /* What mdx_proc_info_write made of a local rank. NULL if nothing is known. */
    struct mdx_span (*proc_info)(void *context, int rank);
    int universe;                  /* as in description.h */
    bool ranks_have_own_variables; /* so they may find other libraries than we do */
    struct mdx_span own_variables; /* those, each with its NUL, if all ranks have the same */

    struct mdx_hub *hub;
    const char *folder;
    char *const *environment;
    struct mdx_linkage_search *search; /* while the programs are examined */
    struct mdx_pmi_door pmi;
    struct mdx_pmix_door pmix;
    TAILQ_HEAD(, mdx_door_job) jobs;
    struct mdx_buffer mca_params; /* Open MPI's, as the user and the site have set them */
    struct mdx_buffer fabric;     /* the variables of fabric.h, for the first job */
    bool spares_pmix;             /* no rank of this host can use it */
};

/* Calls `start` for each rank of the host, now or from the hub's loop. A failure is the job's.
 * `folder` is NULL where none could be made. It and `environment`, which ranks inherit, must stay
 * until the doors close. */
void mdx_doors_open(struct mdx_doors *doors, struct mdx_hub *hub, const char *folder,
                    char *const *environment);
/* Whether this host may start its ranks of a spawned job. */
MDX_MUST_USE modex_status_t mdx_doors_permit_spawn(const struct mdx_doors *doors,
                                                   const struct mdx_job *job);
/* As mdx_doors_open, for a spawned job, which need have no rank here. */
void mdx_doors_add(struct mdx_doors *doors, const struct mdx_job *job, struct mdx_starter starter);
/* Where its ranks keep their files. False if nowhere. */
bool mdx_doors_folder_of(const struct mdx_doors *doors, const struct mdx_job *job,
                         char folder[PATH_MAX]);
void mdx_doors_remove(struct mdx_doors *doors, const struct mdx_job *job);
void mdx_doors_close(struct mdx_doors *doors);
/* A variable that only this hub's ranks get, although other hosts of the job may share the machine.
 */
struct mdx_phrase mdx_host_mark(const struct mdx_hub *hub);

#endif
