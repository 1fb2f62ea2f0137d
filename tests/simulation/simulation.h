/* A whole job in one process: real cores and transports, with made-up ranks, links, launcher and
 * time. Everything follows from the seed. */
#ifndef MDX_TESTS_SIMULATION_H
#define MDX_TESTS_SIMULATION_H

#include "core/core.h"
#include "format/table.h"
#include "overlay/tree.h"

enum { HOSTS_MAX = 72, RANKS_MAX = 144, GROUPS_MAX = 4, STEPS_MAX = 12 };

/* Times are in microseconds. */
#define MS INT64_C(1000)
#define SECOND (1000 * MS)

enum {
    STALL_NOTICE_MS = 20000,
    LATE_UNTIL_MS = 55000,
    STUCK_UNTIL_MS = 500000,
    PATIENT_MS = 100000, /* for an answer that must come, */
    IMPATIENT_MS = 2000, /* and for one that may not */
    LINK_TIMEOUT_MS = 3000,
    TIGHT_ROUND_MAX = 1 << 16,
};

/* ---- script.c: what the job is to do ---- */

/* The one thing that goes wrong, as the culprit comes to a round. The first three are survived. */
enum mishap {
    NO_MISHAP,
    RANKS_ARE_LATE,
    HUB_PAUSES,
    RANKS_ARE_STUCK,
    RANK_IS_KILLED,
    RANK_EXITS_EARLY,
    RANK_ABORTS,
    RANK_ABANDONS,
    RANK_DISAGREES,
    ROUND_IS_TOO_BIG,
    HUB_DIES,
    HUB_STOPS,
    HOST_IS_CUT_OFF,
    LINK_BREAKS, /* between the culprit's host and its parent */
    MISHAP_COUNT,
};

struct group {
    int size;
    int members[RANKS_MAX];
    int member_of[RANKS_MAX]; /* by rank; -1 for the others */
    uint64_t id;
};

enum activity { ROUND, CARDS_ON_DEMAND, NAMES };

struct step {
    enum activity activity;
    int group;
    struct mdx_tag tag;
    int key;       /* of cards on demand; a finalize frees it for another card */
    size_t size;   /* the least of a card */
    bool overlaps; /* begins while the rank's rounds in other groups are open */
};

struct script {
    int size, host_count;
    int host_of[RANKS_MAX];
    int hub_rank[HOSTS_MAX], parent[HOSTS_MAX];
    bool flat; /* every host is the root's child */
    bool through_launcher;
    enum mdx_supervision supervision;
    enum mdx_door door;
    struct mdx_settings settings;
    uint32_t round_timeout_ms; /* that the ranks ask for */
    int64_t latency, work;     /* the most, for a message and between two steps */
    int group_count, step_count;
    struct group groups[GROUPS_MAX]; /* the first is the world */
    struct step steps[STEPS_MAX];
    enum mishap mishap;
    int culprit, fateful_step;
    bool late[RANKS_MAX];
    bool copes; /* a rank that gets an error exits with 0 */
};

/* ---- The job as it runs ---- */

enum event_type {
    RANK_GOES_ON,
    RANK_EXITS,
    HUB_PROGRESSES,
    HUB_CLOSES,
    MESSAGE_ARRIVES,
    LINK_ENDS,
    BARRIER_ENDS,
    LAUNCHER_KILLS,
};

struct event {
    int64_t time;
    enum event_type type;
    int host;
    int subject; /* a rank, or the host at the link's other end */
    int detail;  /* a status as the shell gives it, or how a link was lost */
    struct mdx_blob *bytes;
    uint64_t order;
};

struct rank {
    struct simulation *simulation;
    int number, next_step;
    int open[GROUPS_MAX]; /* the step that it waits in, or -1 */
    int asked_in;         /* the step of its last request */
    bool must_await;      /* it has published there */
    bool frozen;          /* it takes no more steps */
    bool parting, told, exited;
    int64_t asleep_until;
};

struct host {
    struct simulation *simulation;
    int number;
    struct mdx_node_map node_map;
    struct mdx_core core;
    int64_t progress_at, stopped_until;
    bool closed;
    struct mdx_fault error;   /* the first that its ranks got */
    int64_t failed_at;        /* when they got it, or were stopped */
    struct mdx_buffer bundle; /* in the launcher's barrier */
    bool awaits_barrier;
};

enum link_state { UNTRIED, UP, IMPOSSIBLE, FAILS_LATER };

struct link {
    enum link_state state;
    bool is_cut;
    int64_t busy_until;
};

struct simulation {
    uint64_t seed, random;
    bool traces;
    struct script script;
    int64_t now, mishap_at;
    struct mdx_buffer events; /* a heap */
    uint64_t events_made;
    struct rank ranks[RANKS_MAX];
    struct host *hosts;
    struct link *links; /* by sender, then receiver */
    bool killed;        /* by the launcher */

    bool arrived[STEPS_MAX][RANKS_MAX];
    bool noticed[STEPS_MAX];
    int reports;                       /* lines about a failure */
    char complaint[2 * MDX_ERROR_MAX]; /* the first; empty while all is well */
};

/* ---- events.c ---- */

uint64_t mix(uint64_t number);
int draw(struct simulation *simulation, int64_t below);
bool one_in(struct simulation *simulation, int count);
void schedule(struct simulation *simulation, struct event event);
bool next_event(struct simulation *simulation, struct event *event);
MDX_PRINTF(2, 3) void trace(const struct simulation *simulation, const char *format, ...);
/* Without `holds`, the schedule has failed. Returns `holds`. */
MDX_PRINTF(3, 4) bool expect(struct simulation *simulation, bool holds, const char *format, ...);

/* ---- script.c ---- */

void write_script(struct simulation *simulation);
const char *name_mishap(enum mishap mishap);

static inline bool is_survived(enum mishap mishap)
{
    return mishap < RANKS_ARE_STUCK;
}

/* ---- cards.c: every card follows from the seed, the step and its owner ---- */

/* Valid until the next call. */
struct mdx_span card_bytes(const struct simulation *simulation, int step, int member, int topic);
void give_cards(const struct simulation *simulation, int step, int member,
                struct mdx_records *records);
void check_table(struct host *host, int step, const struct mdx_table *table);

/* ---- ranks.c ---- */

void start_rank(struct simulation *simulation, int number);
/* It has been through its last round. */
bool has_finished(const struct rank *rank);
void rank_goes_on(struct rank *rank);
void rank_gets_result(struct rank *rank, int step);
void rank_gets_answer(struct rank *rank, int step, const struct mdx_request *request,
                      modex_status_t status, struct mdx_span value);
void make_rank_exit(struct rank *rank, int status, int64_t delay);
void rank_exits(struct rank *rank, int status);

/* ---- hosts.c ---- */

void open_hosts(struct simulation *simulation);
/* Sets its clock, and has it make progress soon. */
struct mdx_core *core_of(struct host *host);
void hub_progresses(struct host *host);
void hub_closes(struct host *host);
void free_hosts(struct simulation *simulation);

/* ---- network.c ---- */

struct mdx_wire wire_of(struct host *host);
void message_arrives(struct host *host, int sender, struct mdx_blob *bytes);
/* Each is noticed at its other end. */
void close_links(struct host *host);
/* It carries nothing more, and both ends notice that after MODEX_LINK_TIMEOUT. */
void cut_link(struct simulation *simulation, int a, int b);

/* ---- launcher.c ---- */

modex_status_t use_launcher(struct host *host);
void barrier_ends(struct host *host, struct mdx_blob *bundles);
void have_launcher_kill(struct simulation *simulation, int64_t delay);

/* ---- judge.c ---- */

void judge_line(struct host *host, const char *line);
/* Late ranks are about to come. */
void judge_notices(struct simulation *simulation);
void judge_end(struct simulation *simulation);

/* ---- run.c ---- */

/* Leaves the outcome in `complaint`. */
void simulate(struct simulation *simulation, uint64_t seed, bool traces);

#endif
