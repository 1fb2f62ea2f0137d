/* A whole job in one process: real cores, links and transports, from the wire-up to the end, with
 * made-up ranks, TCP, launcher and clocks. Everything follows from the seed. */
#ifndef MDX_TESTS_SIMULATION_H
#define MDX_TESTS_SIMULATION_H

#include "core/core.h"
#include "format/table.h"
#include "overlay/overlay.h"

enum { HOSTS_MAX = 72, RANKS_MAX = 144, GROUPS_MAX = 4, STEPS_MAX = 12, OUTAGES_MAX = 8 };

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
    SURVIVORS_LINK_TIMEOUT_MS = 30000,
    END_OF_TIME_MS = 2 * STUCK_UNTIL_MS, /* a job that is still busy by then will never end */
    TIGHT_ROUND_MAX = 1 << 16,
};

/* ---- script.c: what the job is to do ---- */

/* The one thing that goes wrong, as the culprit comes to a round. The first four are survived. */
enum mishap {
    NO_MISHAP,
    NETWORK_IS_FLAKY, /* from the start, and hosts are minutes late */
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
    int hub_rank[HOSTS_MAX], parent[HOSTS_MAX]; /* the wire-up decides on the parents */
    int fan_out;
    size_t chunk_size;
    bool flat; /* every host is the root's child */
    bool has_launcher, through_launcher;
    enum { SETTING_FORBIDS, PORTS_ARE_REFUSED, PACKETS_ARE_DROPPED } obstacle; /* to links */
    enum mdx_supervision supervision;
    enum mdx_door door;
    struct mdx_settings settings;
    uint32_t round_timeout_ms; /* that the ranks ask for */
    int64_t latency, work;     /* the most, for a message and between two steps */
    int64_t least_latency;     /* comes on top of that */
    int group_count, step_count;
    struct group groups[GROUPS_MAX]; /* the first is the world */
    struct step steps[STEPS_MAX];
    enum mishap mishap;
    int culprit, fateful_step;
    bool late[RANKS_MAX];
    bool copes;             /* a rank that gets an error exits with 0 */
    bool kills_vacant_hubs; /* the launcher does, in a job that survives losses */
};

/* ---- The job as it runs ---- */

enum event_type {
    RANK_GOES_ON,
    RANK_EXITS,
    HUB_PROGRESSES,
    HUB_CLOSES,
    HUB_STARTS,
    RANK_REGISTERS,
    WIRE_UP_BARRIER_ENDS,
    OVERLAY_PROGRESSES,
    BYTES_ARRIVE,
    SOCKET_DRAINS,
    SOCKET_ENDS,
    STORM_BREAKS,
    BARRIER_ENDS,
    LAUNCHER_KILLS,
    BLOW_FALLS,
};

struct event {
    int64_t time;
    enum event_type type;
    int host;
    int subject; /* a rank */
    int detail;  /* a status as the shell gives it, or an errno */
    struct mdx_blob *bytes;
    struct mdx_socket *socket;
    uint64_t order;
    int64_t due; /* its time, before a stopped hub put it off */
};

struct rank {
    struct simulation *simulation;
    int number, next_step;
    int open[GROUPS_MAX]; /* the step that it waits in, or -1 */
    int asked_in;         /* the step of its last request */
    bool must_await;      /* it has published there */
    bool frozen;          /* it takes no more steps */
    bool exiting, told, exited;
    int64_t asleep_until;
    struct group team; /* of survivors; empty until it has shrunk the world */
    bool must_shrink;
};

struct host {
    struct simulation *simulation;
    int number;
    struct mdx_node_map node_map;
    struct mdx_core core;
    struct mdx_host_name name;
    struct mdx_settings settings;
    struct mdx_overlay *overlay;
    int64_t uptime; /* at the start */
    int drift;      /* of its clock, in 1024ths */
    int64_t progress_at, turn_at, stopped_until;
    int unregistered; /* ranks */
    bool listens, must_pass_barrier;
    bool is_closing, closed;  /* its last messages are on their way; its process has ended */
    struct mdx_fault error;   /* the first that its ranks got */
    int64_t failed_at;        /* when they got it, or were stopped */
    struct mdx_buffer bundle; /* in the launcher's barrier */
    bool awaits_barrier;
    int losses; /* that it has heard of */
};

struct outage {
    int host, other; /* -1 for every other */
    int64_t from, until;
    bool refuses; /* a firewall answers with resets; otherwise packets are lost */
};

struct simulation {
    uint64_t seed, random;
    bool traces;
    struct script script;
    int64_t now, begun_at, mishap_at; /* the second is when the ranks went to work */
    struct mdx_buffer events;         /* a heap */
    uint64_t events_made;
    struct rank ranks[RANKS_MAX];
    struct host *hosts;
    struct mdx_endpoints root;
    int in_barrier, fallen_back, opened; /* hosts */
    bool has_reason;                     /* for the fallback */
    struct mdx_socket *sockets;
    struct outage outages[OUTAGES_MAX];
    int outage_count, damage_left;
    bool killed; /* by the launcher */

    bool arrived[STEPS_MAX][RANKS_MAX];
    bool noticed[STEPS_MAX];
    bool may_be_lost[RANKS_MAX];
    int losses[RANKS_MAX], loss_count;
    struct mdx_dict outcomes;          /* of the survivors' rounds */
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

void write_script(struct simulation *simulation, bool survives);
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

void start_rank(struct simulation *simulation, int number, int64_t delay);
/* It has been through its last round. */
bool has_finished(const struct rank *rank);
void rank_goes_on(struct rank *rank);
void rank_gets_result(struct rank *rank, int step);
void rank_gets_answer(struct rank *rank, int step, const struct mdx_request *request,
                      modex_status_t status, struct mdx_span value);
void make_rank_exit(struct rank *rank, int status, int64_t delay);
void rank_exits(struct rank *rank, int status);

/* ---- hosts.c ---- */

void make_hosts(struct simulation *simulation);
modex_status_t open_host(struct host *host, struct mdx_span node_map);
/* The host's own, in microseconds. */
int64_t clock_of(const struct host *host);
/* When its clock shows that many ms, or now if it has. */
int64_t time_when(const struct host *host, int64_t ms);
/* Sets its clock, and has it make progress soon. */
struct mdx_core *core_of(struct host *host);
void hub_progresses(struct host *host);
/* In order; and at once. */
void hub_closes(struct host *host);
void hub_dies(struct host *host);
void free_hosts(struct simulation *simulation);

/* ---- joining.c ---- */

void begin_joining(struct simulation *simulation);
void joining_event(struct host *host, const struct event *event);

/* ---- network.c ---- */

struct mdx_network network_of(struct host *host);
void overlay_progresses(struct host *host);
void socket_event(const struct event *event);
void close_sockets(struct host *host);
void begin_outage(struct simulation *simulation, struct outage outage);
void reset_connections(struct simulation *simulation, int host);
void free_sockets(struct simulation *simulation);

/* ---- weather.c ---- */

void begin_bad_start(struct simulation *simulation);
void brew_storms(struct simulation *simulation);
void storm_breaks(struct simulation *simulation, bool only_resets);

/* ---- launcher.c ---- */

modex_status_t use_launcher(struct host *host);
void barrier_ends(struct host *host, struct mdx_blob *bundles);
void have_launcher_kill(struct simulation *simulation, int64_t delay);

/* ---- judge.c ---- */

void judge_line(struct host *host, const char *line);
/* Late ranks are about to come. */
void judge_notices(struct simulation *simulation);
void judge_end(struct simulation *simulation);

/* ---- survivors.c: in place of ranks.c and judge.c, for a job that survives losses ---- */

void survivor_goes_on(struct rank *rank);
void serve_survivors(struct mdx_actions *actions);
/* The tree stands. */
void plan_blows(struct simulation *simulation);
void blow_falls(struct simulation *simulation);
void kill_hub_of_vacant_host(struct host *host);
void judge_survivors(struct simulation *simulation);

/* ---- run.c ---- */

/* Leaves the outcome in `complaint`. */
void simulate(struct simulation *simulation, uint64_t seed, bool survives, bool traces);

#endif
