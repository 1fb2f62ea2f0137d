#include "cli/doctor/findings.h"

#include "base/buffer.h"
#include "base/identity.h"
#include "base/site_defaults.h"
#include "base/text.h"
#include "cli/json.h"

#include <inttypes.h>

enum { HOSTS_SHOWN = 16 };

/* Paths, host names and variables are other people's text. */
MDX_PRINTF(2, 3) static void print_line(const char *label, const char *format, ...)
{
    struct mdx_buffer line = {0};
    char shown[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    mdx_vprintf(&line, format, arguments);
    va_end(arguments);
    mdx_escape_into(shown, sizeof shown, mdx_buffer_span(&line));
    printf("%-10s%s\n", label, shown);
    mdx_buffer_free(&line);
}

static struct mdx_phrase name_ranks_of(const modex_t *job, int host)
{
    struct mdx_buffer ranks = {0};
    for (int rank = 0; rank < modex_size(job); rank++)
        if (modex_host_of(job, rank) == host)
            mdx_write(&ranks, mdx_span(&rank, sizeof rank));
    struct mdx_phrase phrase = mdx_name_ranks((const void *)ranks.data, ranks.size / sizeof(int));
    mdx_buffer_free(&ranks);
    return phrase;
}

static const char *standing(const struct mdx_findings *findings, size_t backend)
{
    const char *chosen = modex_backend(findings->job);
    if (chosen && strcmp(chosen, findings->backends[backend].name) == 0)
        return "chosen";
    return *findings->backends[backend].refusal ? "rejected" : "available";
}

static void print_limits(const struct mdx_findings *findings)
{
    const struct mdx_uplink *uplink = findings->uplink;
    const struct mdx_settings *settings = &findings->settings;
    print_line("limits", "a round holds %" PRIu64 " bytes (MODEX_ROUND_MAX)", settings->round_max);
    if (settings->timeout_ms)
        print_line("", "a round may wait %g s (MODEX_TIMEOUT)", settings->timeout_ms / 1e3);
    if (uplink && uplink->barrier_limit_ms)
        print_line("", "Slurm gives a fence up after %g s (SLURM_PMIX_TIMEOUT)",
                   uplink->barrier_limit_ms / 1e3);
    if (uplink && uplink->value_max)
        print_line("", "the launcher takes values of %zu bytes%s; modex cuts cards to fit",
                   uplink->value_max, uplink->text_only ? " of text" : "");
    print_line("", "%" PRIu64 " open files (ulimit -Hn); modex run needs 4 for each rank",
               findings->descriptor_limit);
}

static void print_site_defaults(void)
{
    if (mdx_site_defaults_file())
        print_line("defaults", "from %s", mdx_site_defaults_file());
    for (const char *const *name = mdx_setting_names; *name; name++)
        if (mdx_setting_line(*name) && mdx_setting(*name))
            print_line("", "%s=%s", *name, mdx_setting(*name));
    if (mdx_site_defaults_ignored())
        print_line("", "ignored, as no setting of that file: %s", mdx_site_defaults_ignored());
}

static void print_job(const struct mdx_findings *findings)
{
    const modex_t *job = findings->job;
    int hosts = modex_host_count(job);
    print_line("job", "%d rank%s on %d host%s, joined in %.1f ms", modex_size(job),
               modex_size(job) == 1 ? "" : "s", hosts, hosts == 1 ? "" : "s", findings->init_ms);
    for (int host = 0; host < hosts && host < HOSTS_SHOWN; host++)
        print_line("", "%s: %s", modex_host_name(job, host), name_ranks_of(job, host).text);
    if (hosts > HOSTS_SHOWN)
        print_line("", "and %d more hosts, which --json lists", hosts - HOSTS_SHOWN);
    if (hosts > 1)
        print_line("transport", "%s%s%s", modex_transport(job),
                   *findings->transport_reason ? ": " : "", findings->transport_reason);
    if (findings->exchanged)
        print_line("exchange", "%d bytes from each rank arrived exact in %.1f ms", MDX_DOCTOR_CARD,
                   findings->exchange_ms);
}

static const char *protocol_of(const struct mdx_linked_program *linkage)
{
    return !linkage->mpi ? NULL : linkage->speaks_pmi ? "PMI" : "PMIx";
}

/* NULL after the last. */
static const char *next_variable(struct mdx_span *variables)
{
    struct mdx_span variable;
    mdx_skip(variables, "?");
    return mdx_read_until(variables, '\0', &variable) ? (const char *)variable.data : NULL;
}

static void print_program(const struct mdx_findings *findings)
{
    const struct mdx_linked_program *linkage = &findings->program;
    print_line("program", "%s", linkage->program);
    if (linkage->mpi)
        print_line("", "links %s (%s), which speaks %s", linkage->mpi, linkage->library,
                   protocol_of(linkage));
    print_line("", "%s", findings->verdict);
    struct mdx_span variables = mdx_buffer_span(&findings->fabric);
    if (variables.size > 0)
        print_line("sets", "for a job on this host alone, which has no fabric to probe for:");
    for (const char *variable; (variable = next_variable(&variables));)
        print_line("", "%s", variable);
}

static void print_hosts(const modex_t *job, const struct mdx_problem *problem)
{
    const int *hosts = (const void *)problem->hosts.data;
    size_t count = problem->hosts.size / sizeof *hosts;
    struct mdx_buffer names = {0};
    for (size_t i = 0; i < count && i < HOSTS_SHOWN; i++)
        mdx_printf(&names, "%s%s", i ? ", " : "", modex_host_name(job, hosts[i]));
    if (count > HOSTS_SHOWN)
        mdx_printf(&names, " and %zu more, which --json lists", count - HOSTS_SHOWN);
    if (count == (size_t)modex_host_count(job))
        print_line("  on", "all %zu hosts", count);
    else if (count > 0)
        print_line("  on", "%.*s", MDX_SPAN_ARGS(mdx_buffer_span(&names)));
    mdx_buffer_free(&names);
}

static void print_problems(const struct mdx_findings *findings)
{
    const struct mdx_problems *problems = &findings->problems;
    for (size_t i = 0; i < problems->count; i++) {
        print_line(problems->list[i].is_warning ? "WARNING" : "PROBLEM", "%s",
                   problems->list[i].what);
        if (modex_host_count(findings->job) > 1)
            print_hosts(findings->job, &problems->list[i]);
        print_line("  cure", "%s", problems->list[i].cure);
    }
    if (problems->left_out > 0)
        print_line("", "and %zu more reports from ranks", problems->left_out);
    if (!mdx_first_problem(problems))
        print_line("problems", "none");
}

void mdx_findings_print(const struct mdx_findings *findings)
{
    print_line("modex", "%s on %s", modex_version(), mdx_this_host().text);
    print_line("launcher", "%s", findings->job ? findings->launcher : "not reached");
    for (size_t i = 0; i < findings->backend_count; i++) {
        bool rejected = strcmp(standing(findings, i), "rejected") == 0;
        print_line(i ? "" : "backends", "%-11s%s%s%s", findings->backends[i].name,
                   standing(findings, i), rejected ? ": " : "",
                   rejected ? findings->backends[i].refusal : "");
    }
    if (findings->libpmix_path)
        print_line("libpmix", "%s: %s", findings->libpmix_path, findings->libpmix_version);
    else
        print_line("libpmix", "%s", findings->libpmix_error);
    print_site_defaults();
    print_limits(findings);
    if (findings->job)
        print_job(findings);
    for (size_t door = 0; findings->tried_doors && door < MDX_TRIED_COUNT; door++)
        print_line(door ? "" : "doors", "%-11s%s%s", mdx_door_names[door],
                   *findings->door_errors[door] ? "closed: " : "opens",
                   findings->door_errors[door]);
    if (findings->verdict)
        print_program(findings);
    print_problems(findings);
}

static const char *or_null(const char *text)
{
    return *text ? text : NULL;
}

static void write_setting(struct mdx_json *json, const struct mdx_findings *findings)
{
    const struct mdx_uplink *uplink = findings->job ? findings->uplink : &(struct mdx_uplink){0};
    mdx_json_begin_array(json, "backends");
    for (size_t i = 0; i < findings->backend_count; i++) {
        mdx_json_begin_object(json, NULL);
        mdx_json_text(json, "name", findings->backends[i].name);
        mdx_json_text(json, "standing", standing(findings, i));
        mdx_json_text(json, "reason", or_null(findings->backends[i].refusal));
        mdx_json_end_object(json);
    }
    mdx_json_end_array(json);
    mdx_json_begin_object(json, "libpmix");
    mdx_json_text(json, "path", findings->libpmix_path);
    mdx_json_text(json, "version", findings->libpmix_version);
    mdx_json_text(json, "error", or_null(findings->libpmix_error));
    mdx_json_end_object(json);
    mdx_json_begin_object(json, "defaults");
    mdx_json_text(json, "file", mdx_site_defaults_file());
    mdx_json_text(json, "ignored", mdx_site_defaults_ignored());
    for (const char *const *name = mdx_setting_names; *name; name++)
        if (mdx_setting_line(*name))
            mdx_json_text(json, *name, mdx_setting(*name));
    mdx_json_end_object(json);
    mdx_json_begin_object(json, "limits");
    mdx_json_integer(json, "round_bytes", (int64_t)findings->settings.round_max);
    mdx_json_real(json, "timeout_seconds", findings->settings.timeout_ms / 1e3);
    mdx_json_real(json, "launcher_fence_seconds", uplink->barrier_limit_ms / 1e3);
    mdx_json_integer(json, "launcher_value_bytes", (int64_t)uplink->value_max);
    mdx_json_integer(json, "open_files", (int64_t)findings->descriptor_limit);
    mdx_json_end_object(json);
}

static void write_job(struct mdx_json *json, const struct mdx_findings *findings)
{
    const modex_t *job = findings->job;
    mdx_json_begin_object(json, "job");
    mdx_json_text(json, "launcher", findings->launcher);
    mdx_json_text(json, "backend", modex_backend(job));
    mdx_json_text(json, "transport", modex_transport(job));
    mdx_json_text(json, "transport_reason", or_null(findings->transport_reason));
    mdx_json_integer(json, "ranks", modex_size(job));
    mdx_json_real(json, "init_ms", findings->init_ms);
    if (findings->exchanged)
        mdx_json_real(json, "exchange_ms", findings->exchange_ms);
    else
        mdx_json_null(json, "exchange_ms");
    mdx_json_begin_array(json, "hosts");
    for (int host = 0; host < modex_host_count(job); host++)
        mdx_json_text(json, NULL, modex_host_name(job, host));
    mdx_json_end_array(json);
    mdx_json_begin_array(json, "host_of_rank");
    for (int rank = 0; rank < modex_size(job); rank++)
        mdx_json_integer(json, NULL, modex_host_of(job, rank));
    mdx_json_end_array(json);
    mdx_json_end_object(json);
}

static void write_program(struct mdx_json *json, const struct mdx_findings *findings)
{
    const struct mdx_linked_program *linkage = &findings->program;
    mdx_json_begin_object(json, "program");
    mdx_json_text(json, "path", linkage->program);
    mdx_json_text(json, "mpi", linkage->mpi);
    mdx_json_text(json, "library", or_null(linkage->library));
    mdx_json_text(json, "protocol", protocol_of(linkage));
    mdx_json_bool(json, "needs_exec", findings->needs_exec);
    mdx_json_text(json, "verdict", findings->verdict);
    mdx_json_begin_array(json, "sets");
    struct mdx_span variables = mdx_buffer_span(&findings->fabric);
    for (const char *variable; (variable = next_variable(&variables));)
        mdx_json_text(json, NULL, variable);
    mdx_json_end_array(json);
    mdx_json_end_object(json);
}

static void write_doors(struct mdx_json *json, const struct mdx_findings *findings)
{
    mdx_json_begin_array(json, "doors");
    for (size_t door = 0; findings->tried_doors && door < MDX_TRIED_COUNT; door++) {
        mdx_json_begin_object(json, NULL);
        mdx_json_text(json, "name", mdx_door_names[door]);
        mdx_json_text(json, "error", or_null(findings->door_errors[door]));
        mdx_json_end_object(json);
    }
    mdx_json_end_array(json);
}

static void write_problems(struct mdx_json *json, const struct mdx_findings *findings,
                           bool warnings)
{
    mdx_json_begin_array(json, warnings ? "warnings" : "problems");
    for (size_t i = 0; i < findings->problems.count; i++) {
        const struct mdx_problem *problem = &findings->problems.list[i];
        const int *hosts = (const void *)problem->hosts.data;
        if (problem->is_warning != warnings)
            continue;
        mdx_json_begin_object(json, NULL);
        mdx_json_text(json, "problem", problem->what);
        mdx_json_text(json, "cure", problem->cure);
        mdx_json_begin_array(json, "hosts");
        for (size_t at = 0; at < problem->hosts.size / sizeof *hosts; at++)
            mdx_json_text(json, NULL, modex_host_name(findings->job, hosts[at]));
        mdx_json_end_array(json);
        mdx_json_end_object(json);
    }
    mdx_json_end_array(json);
}

void mdx_findings_print_json(const struct mdx_findings *findings)
{
    struct mdx_json json = {.out = stdout};
    mdx_json_begin_object(&json, NULL);
    mdx_json_text(&json, "version", modex_version());
    mdx_json_text(&json, "host", mdx_this_host().text);
    write_setting(&json, findings);
    if (findings->job)
        write_job(&json, findings);
    else
        mdx_json_null(&json, "job");
    if (findings->verdict)
        write_program(&json, findings);
    else
        mdx_json_null(&json, "program");
    write_doors(&json, findings);
    write_problems(&json, findings, false);
    write_problems(&json, findings, true);
    mdx_json_integer(&json, "problems_left_out", (int64_t)findings->problems.left_out);
    mdx_json_end_object(&json);
}
