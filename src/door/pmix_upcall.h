/* What the PMIx helper's files share: the jobs that libpmix knows, and upcalls that wait for the
 * hub. Upcalls come on libpmix's thread, and the hub's answers on ours. */
#ifndef MDX_DOOR_PMIX_UPCALL_H
#define MDX_DOOR_PMIX_UPCALL_H

#include "client/channel.h"
#include "door/pmix_job.h"
#include "door/pmix_message.h"
#include "format/request.h"

#include <sys/queue.h>

struct mdx_upcall {
    /* `answer` is the value, or all hosts' bytes of a round; it may be taken. */
    void (*end)(const struct mdx_upcall *, pmix_status_t, struct mdx_buffer *answer);
    union {
        pmix_op_cbfunc_t done;
        pmix_modex_cbfunc_t fetched;
        pmix_info_cbfunc_t informed;
        pmix_spawn_cbfunc_t spawned;
        size_t index;
    };
    void *context;
    void *state;
    int publisher; /* of the name that a look-up has found */

    uint32_t ticket;
    LIST_ENTRY(mdx_upcall) link;
};

/* Upcalls carry no context of ours. */
extern struct mdx_pmix_helper {
    struct mdx_pmix_server server;
    struct mdx_layout layout; /* of the first job */
    struct mdx_pmix_host *hosts;
    struct mdx_channel channel;
    bool has_served_group; /* libpmix's thread alone uses it */
    pthread_mutex_t lock;  /* of the rest */
    LIST_HEAD(, mdx_pmix_job) jobs;
    LIST_HEAD(, mdx_upcall) upcalls;
    uint32_t tickets;
} mdx_helper;

pmix_status_t mdx_helper_tell(struct mdx_pmix_message message);
/* Sends the message with a ticket and `body`, which it frees. Unless it fails, the upcall ends
 * later. */
pmix_status_t mdx_helper_call(struct mdx_upcall upcall, struct mdx_pmix_message message,
                              struct mdx_buffer *body);
/* The same for a request. */
pmix_status_t mdx_helper_request(struct mdx_upcall upcall, struct mdx_request request);
/* An `end` for upcalls with `fetched`. */
void mdx_pmix_end_with_data(const struct mdx_upcall *upcall, pmix_status_t status,
                            struct mdx_buffer *data);
/* NULL if none has that ticket. The caller frees it. */
struct mdx_upcall *mdx_helper_take_upcall(uint32_t ticket);

/* Consecutive processes. */
struct mdx_run {
    uint32_t first, count;
};

/* The processes that a name stands for: none if it is unknown, and a job for the wildcard. */
struct mdx_run mdx_helper_find(const pmix_proc_t *name);
/* How many of the processes that a name stands for are on this host. */
int mdx_helper_count_local(const pmix_proc_t *name);
/* -1 unless the name is of one process. */
int mdx_helper_process(const pmix_proc_t *name);
/* Its rank is PMIX_RANK_UNDEF if the job is not known. Gives the first job's number for its host.
 */
int mdx_helper_name(int process, pmix_proc_t *name);

/* A string is written as its text, so that the other doors read it; any other value as libpmix
 * packs it, behind a mark. */
pmix_status_t mdx_pmix_write_value(struct mdx_buffer *out, pmix_value_t value);
pmix_status_t mdx_pmix_read_value(struct mdx_span in, pmix_value_t *value);

/* Each of these sets its upcalls. */
void mdx_pmix_serve_rounds(struct mdx_pmix_upcalls *upcalls);
void mdx_pmix_serve_names(pmix_server_module_t *upcalls);
void mdx_pmix_serve_queries(pmix_server_module_t *upcalls);
void mdx_pmix_serve_spawn(pmix_server_module_t *upcalls);
void mdx_pmix_serve_events(pmix_server_module_t *upcalls);

/* Passes another host's MDX_PMIX_EVENT to our clients. */
void mdx_pmix_take_event(const struct mdx_request *request);

/* The upcall of direct modex. */
pmix_status_t mdx_pmix_direct_modex(const pmix_proc_t *owner, const pmix_info_t settings[],
                                    size_t count, pmix_modex_cbfunc_t fetched, void *context);
/* Takes another host's MDX_PMIX_DATA, or its MDX_REQUEST_CANCEL. */
void mdx_pmix_serve_data(uint32_t ticket, const struct mdx_request *request);
/* Answers those whose key has come. Returns the ms until the next call is due, or 0 for never. */
uint32_t mdx_pmix_look_for_awaited_keys(void);

#endif
