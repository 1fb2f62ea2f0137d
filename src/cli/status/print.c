#include "cli/status/print.h"

#include "base/text.h"
#include "format/frame.h"
#include "format/message.h"
#include "format/tag.h"

/* A batch log must stay readable, so the text sums up what is past these. */
enum { ROWS_MAX = 256, HOSTS_NAMED = 8 };

static const char *const activities[] = {[MDX_NOT_CONNECTED] = "not connected",
                                         [MDX_IS_JOINING] = "joining",
                                         [MDX_IS_CONNECTED] = "connected",
                                         [MDX_IS_WAITING] = "waiting",
                                         [MDX_HAS_FINALIZED] = "finalized",
                                         [MDX_HAS_HUNG_UP] = "hung up",
                                         [MDX_HAS_ENDED] = "ended",
                                         [MDX_HAS_EXITED] = "exited",
                                         [MDX_WAS_KILLED] = "killed",
                                         [MDX_ACTIVITY_UNKNOWN] = "unknown"};
static const char *const stages[] = {
    [MDX_HOST_JOINING] = "joining", [MDX_HOST_SERVING] = "running", [MDX_HOST_FAILED] = "failed"};
static const char *const kinds[] = {
    [MDX_FENCE] = "fence",         [MDX_ALLGATHER] = "allgather", [MDX_BROADCAST] = "broadcast",
    [MDX_ALLTOALL] = "all-to-all", [MDX_FINALIZE] = "finalize",   [MDX_SHRINK] = "shrink"};
static const char *const doors[MDX_DOOR_COUNT] = {
    [MDX_DOOR_NATIVE] = "libmodex", [MDX_DOOR_PMI] = "PMI", [MDX_DOOR_PMIX] = "PMIx"};
static const char *const link_kinds[] = {
    [MDX_TO_PARENT] = "parent", [MDX_TO_CHILD] = "child", [MDX_DIRECT_LINK] = "direct"};
static const char *const link_states[] = {[MDX_LINK_UP] = "up",
                                          [MDX_LINK_SILENT] = "silent",
                                          [MDX_LINK_LEFT] = "left",
                                          [MDX_LINK_DEAD] = "dead"};
static const char *const transports[] = {
    NULL, [MDX_NO_TRANSPORT] = "none", [MDX_LINKS] = "tcp", [MDX_THROUGH_LAUNCHER] = "launcher"};

static bool has_reported(const struct mdx_snapshot *snapshot, int host)
{
    return host < snapshot->host_count && snapshot->hosts[host].bytes.size > 0;
}

/* A rank of a silent host may well be in the round. */
static bool is_absent(const struct mdx_snapshot *snapshot, const struct mdx_seen_round *round,
                      size_t index, bool known)
{
    return round->presence[index] == MDX_MISSING && !snapshot->is_lost[index] &&
           has_reported(snapshot, snapshot->ranks[index].host) == known;
}

static size_t count_members(const struct mdx_snapshot *snapshot, const struct mdx_seen_round *round)
{
    size_t count = 0;
    for (size_t i = 0; i < snapshot->rank_count; i++)
        count += round->presence[i] != MDX_NO_MEMBER;
    return count;
}

/* ---- Text ---- */

static struct mdx_phrase name_of(const struct mdx_snapshot *snapshot, int host)
{
    return mdx_escape(mdx_snapshot_host_name(snapshot, host));
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* Some ranks of a snapshot, added in its order. */
struct selection {
    struct mdx_buffer words;
    struct mdx_buffer ranks; /* ints, of the last job */
    uint32_t job;
    int hosts[HOSTS_NAMED];
    size_t host_count;
    bool has_more_hosts;
};

static void word_last_job(struct selection *some)
{
    if (some->ranks.size == 0)
        return;
    mdx_printf(&some->words, "%s%s", some->words.size ? " and " : "",
               mdx_name_ranks((const void *)some->ranks.data, some->ranks.size / sizeof(int)).text);
    if (some->job)
        mdx_printf(&some->words, " of spawned job %u", some->job);
    some->ranks.size = 0;
}

static void select_rank(struct selection *some, const struct mdx_seen_rank *rank)
{
    if (rank->fact.rank.job != some->job)
        word_last_job(some);
    some->job = rank->fact.rank.job;
    mdx_write32(&some->ranks, rank->fact.rank.rank);
    for (size_t i = 0; i < some->host_count; i++)
        if (some->hosts[i] == rank->host)
            return;
    if (some->host_count < HOSTS_NAMED)
        some->hosts[some->host_count++] = rank->host;
    else
        some->has_more_hosts = true;
}

/* Prints nothing for an empty one, and frees it. */
static void print_selection(const struct mdx_snapshot *snapshot, const char *label,
                            struct selection *some, FILE *out)
{
    word_last_job(some);
    if (some->host_count > 0)
        fprintf(out, "    %s: %.*s on ", label, MDX_SPAN_ARGS(mdx_buffer_span(&some->words)));
    for (size_t i = 0; i < some->host_count; i++)
        fprintf(out, "%s%s", name_of(snapshot, some->hosts[i]).text,
                i + 1 < some->host_count ? ", "
                : some->has_more_hosts   ? " and more\n"
                                         : "\n");
    mdx_buffer_free(&some->words);
    mdx_buffer_free(&some->ranks);
}

static void print_heading(const struct mdx_snapshot *snapshot, FILE *out)
{
    const struct mdx_host_report *own = snapshot->own;
    if (snapshot->layout.size)
        fprintf(out, "job %s: %u rank%s on %d host%s, %s\n",
                mdx_escape(mdx_text(snapshot->layout.job_id)).text, own->job_size,
                plural(own->job_size), snapshot->host_count, plural((size_t)snapshot->host_count),
                stages[own->stage]);
    else
        fprintf(out, "job of %u rank%s, %s; its hub here is process %u\n", own->job_size,
                plural(own->job_size), stages[own->stage], own->hub_pid);
    if (own->note.size > 0)
        fprintf(out, "  %s\n", mdx_escape(own->note).text);
    if (own->transport == MDX_THROUGH_LAUNCHER)
        fputs("  the job goes through its launcher, so only this host can be asked\n", out);
    for (int host = 0, named = 0; own->transport == MDX_LINKS && host < snapshot->host_count;
         host++)
        if (!has_reported(snapshot, host) && named++ < HOSTS_NAMED)
            fprintf(out, "  the hub on %s does not answer\n", name_of(snapshot, host).text);
    int unnamed = snapshot->host_count - snapshot->reported - HOSTS_NAMED;
    if (own->transport == MDX_LINKS && unnamed > 0)
        fprintf(out, "  nor do those on %d more\n", unnamed);
}

static void print_row(const struct mdx_snapshot *snapshot, const struct mdx_seen_rank *seen,
                      int width, FILE *out)
{
    const struct mdx_fact *fact = &seen->fact;
    char rank[sizeof "4294967295.4294967295"];
    char pid[sizeof "4294967295"] = "-";
    if (fact->rank.job)
        snprintf(rank, sizeof rank, "%u.%u", fact->rank.job, fact->rank.rank);
    else
        snprintf(rank, sizeof rank, "%u", fact->rank.rank);
    if (fact->rank.pid)
        snprintf(pid, sizeof pid, "%u", fact->rank.pid);
    fprintf(out, "  %-7s %-*s  %-8s %s", rank, width, name_of(snapshot, seen->host).text, pid,
            activities[fact->rank.activity]);
    if (fact->rank.activity == MDX_HAS_EXITED)
        fprintf(out, " with status %u", fact->rank.code);
    if (fact->rank.activity == MDX_WAS_KILLED)
        fprintf(out, " by %s", mdx_name_signal((uint8_t)fact->rank.code).text);
    fputs(snapshot->is_lost[seen - snapshot->ranks] ? ", lost" : "", out);
    fputs(fact->rank.is_stopped ? ", stopped\n" : "\n", out);
}

static void print_summary(const struct mdx_snapshot *snapshot, FILE *out)
{
    fputs("  all hosts, in short (\"modex status --json\" has every rank):\n", out);
    for (uint32_t activity = 0; activity <= MDX_COUNT(activities); activity++) {
        bool lists_stopped = activity == MDX_COUNT(activities);
        struct selection some = {0};
        for (const struct mdx_seen_rank *rank = snapshot->ranks;
             rank < snapshot->ranks + snapshot->rank_count; rank++)
            if (lists_stopped ? rank->fact.rank.is_stopped : rank->fact.rank.activity == activity)
                select_rank(&some, rank);
        print_selection(snapshot, lists_stopped ? "stopped" : activities[activity], &some, out);
    }
}

static void print_ranks(const struct mdx_snapshot *snapshot, FILE *out)
{
    bool is_large = snapshot->rank_count > ROWS_MAX && snapshot->host_count > 1;
    size_t width = strlen("HOST");
    for (int host = 0; host < snapshot->host_count; host++)
        width = mdx_max(width, strlen(name_of(snapshot, host).text));
    fprintf(out, "  %-7s %-*s  %-8s %s\n", "RANK", (int)width, "HOST", "PID", "STATE");
    for (size_t i = 0; i < snapshot->rank_count; i++)
        if (!is_large || snapshot->ranks[i].host == (int)snapshot->own->host)
            print_row(snapshot, &snapshot->ranks[i], (int)width, out);
    if (is_large)
        print_summary(snapshot, out);
}

/* libpmix shows a fence only once all of a host's members are in it. */
static void print_round(const struct mdx_snapshot *snapshot, const struct mdx_seen_round *round,
                        FILE *out)
{
    const struct mdx_fact *fact = &round->fact;
    size_t members = count_members(snapshot, round);
    fprintf(out, "  open round: %s %s of %zu rank%s, for %.1f s\n", doors[fact->round.door],
            kinds[fact->round.kind], members, plural(members), fact->round.waited_ms / 1e3);
    for (int known = 1; known >= 0; known--) {
        struct selection some = {0};
        for (size_t i = 0; i < snapshot->rank_count; i++)
            if (is_absent(snapshot, round, i, known))
                select_rank(&some, &snapshot->ranks[i]);
        print_selection(snapshot,
                        !known                              ? "unknown"
                        : fact->round.door == MDX_DOOR_PMIX ? "missing, one or more of"
                                                            : "missing",
                        &some, out);
    }
}

/* Both ends report a link. One that is up is shown once, and in a large job only for this host. */
static void print_links(const struct mdx_snapshot *snapshot, int host, FILE *out)
{
    int own = (int)snapshot->own->host;
    struct mdx_fact fact;
    for (struct mdx_span facts = snapshot->hosts[host].report.facts;
         mdx_fact_read(&facts, &fact);) {
        if (fact.type != MDX_FACT_LINK)
            continue;
        int other = (int)fact.link.host;
        bool is_first_end = snapshot->rank_count > ROWS_MAX
                                ? host == own
                                : host < other || !has_reported(snapshot, other);
        if (fact.link.state == MDX_LINK_UP && !is_first_end)
            continue;
        fprintf(out, "  link from %s to %s (%s): %s", name_of(snapshot, host).text,
                name_of(snapshot, other).text, link_kinds[fact.link.kind],
                link_states[fact.link.state]);
        if (fact.link.state == MDX_LINK_SILENT)
            fprintf(out, " for %.1f s", fact.link.silent_ms / 1e3);
        fputc('\n', out);
    }
}

void mdx_snapshot_print(const struct mdx_snapshot *snapshot, FILE *out)
{
    print_heading(snapshot, out);
    print_ranks(snapshot, out);
    for (size_t i = 0; i < snapshot->round_count; i++)
        print_round(snapshot, &snapshot->rounds[i], out);
    if (snapshot->round_count == 0 && snapshot->layout.size)
        fputs("  no open round\n", out);
    for (int host = 0; host < snapshot->host_count; host++)
        print_links(snapshot, host, out);
}

/* ---- JSON ---- */

static void integer_if(struct mdx_json *json, const char *name, bool known, uint32_t value)
{
    if (known)
        mdx_json_integer(json, name, value);
    else
        mdx_json_null(json, name);
}

static void begin_rank(const struct mdx_snapshot *snapshot, const struct mdx_seen_rank *seen,
                       struct mdx_json *json)
{
    mdx_json_begin_object(json, NULL);
    mdx_json_integer(json, "rank", seen->fact.rank.rank);
    integer_if(json, "spawned_job", seen->fact.rank.job, seen->fact.rank.job);
    mdx_json_string(json, "host", mdx_snapshot_host_name(snapshot, seen->host));
}

static void write_rank(const struct mdx_snapshot *snapshot, const struct mdx_seen_rank *seen,
                       struct mdx_json *json)
{
    const struct mdx_fact *fact = &seen->fact;
    begin_rank(snapshot, seen, json);
    integer_if(json, "pid", fact->rank.pid, fact->rank.pid);
    mdx_json_text(json, "state", activities[fact->rank.activity]);
    mdx_json_bool(json, "stopped", fact->rank.is_stopped);
    mdx_json_bool(json, "lost", snapshot->is_lost[seen - snapshot->ranks]);
    integer_if(json, "status", fact->rank.activity == MDX_HAS_EXITED, fact->rank.code);
    integer_if(json, "signal", fact->rank.activity == MDX_WAS_KILLED, fact->rank.code);
    mdx_json_end_object(json);
}

static void write_round(const struct mdx_snapshot *snapshot, const struct mdx_seen_round *round,
                        struct mdx_json *json)
{
    mdx_json_begin_object(json, NULL);
    mdx_json_text(json, "kind", kinds[round->fact.round.kind]);
    mdx_json_text(json, "door", doors[round->fact.round.door]);
    mdx_json_integer(json, "size", (int64_t)count_members(snapshot, round));
    mdx_json_real(json, "seconds", round->fact.round.waited_ms / 1e3);
    for (int known = 1; known >= 0; known--) {
        mdx_json_begin_array(json, known ? "missing" : "unknown");
        for (size_t i = 0; i < snapshot->rank_count; i++)
            if (is_absent(snapshot, round, i, known)) {
                begin_rank(snapshot, &snapshot->ranks[i], json);
                mdx_json_end_object(json);
            }
        mdx_json_end_array(json);
    }
    mdx_json_end_object(json);
}

static void write_host(const struct mdx_snapshot *snapshot, int host, struct mdx_json *json)
{
    const struct mdx_host_report *report = &snapshot->hosts[host].report;
    struct mdx_fact fact;
    mdx_json_begin_object(json, NULL);
    mdx_json_string(json, "name", mdx_snapshot_host_name(snapshot, host));
    mdx_json_bool(json, "answered", has_reported(snapshot, host));
    integer_if(json, "hub_pid", has_reported(snapshot, host), report->hub_pid);
    mdx_json_begin_array(json, "links");
    for (struct mdx_span facts = report->facts; mdx_fact_read(&facts, &fact);) {
        if (fact.type != MDX_FACT_LINK)
            continue;
        mdx_json_begin_object(json, NULL);
        mdx_json_string(json, "to", mdx_snapshot_host_name(snapshot, (int)fact.link.host));
        mdx_json_text(json, "kind", link_kinds[fact.link.kind]);
        mdx_json_text(json, "state", link_states[fact.link.state]);
        mdx_json_real(json, "silent_seconds", fact.link.silent_ms / 1e3);
        mdx_json_end_object(json);
    }
    mdx_json_end_array(json);
    mdx_json_end_object(json);
}

void mdx_snapshot_print_json(const struct mdx_snapshot *snapshot, struct mdx_json *json)
{
    const struct mdx_host_report *own = snapshot->own;
    mdx_json_begin_object(json, NULL);
    mdx_json_text(json, "id", snapshot->layout.job_id);
    mdx_json_text(json, "state", stages[own->stage]);
    mdx_json_string(json, "note", own->note);
    mdx_json_integer(json, "size", own->job_size);
    mdx_json_text(json, "transport", transports[own->transport]);
    mdx_json_begin_array(json, "hosts");
    for (int host = 0; host < snapshot->host_count; host++)
        write_host(snapshot, host, json);
    mdx_json_end_array(json);
    mdx_json_begin_array(json, "ranks");
    for (size_t i = 0; i < snapshot->rank_count; i++)
        write_rank(snapshot, &snapshot->ranks[i], json);
    mdx_json_end_array(json);
    mdx_json_begin_array(json, "rounds");
    for (size_t i = 0; i < snapshot->round_count; i++)
        write_round(snapshot, &snapshot->rounds[i], json);
    mdx_json_end_array(json);
    mdx_json_end_object(json);
}
