#include "cli/bench/report.h"

#include "cli/json.h"

#include <inttypes.h>

static double mib(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

void mdx_bench_print(const struct mdx_bench_report *report)
{
    bool simulated = !report->backend;
    printf("%s%d ranks on %d host%s", simulated ? "SIMULATION of one host of " : "", report->ranks,
           report->hosts, report->hosts == 1 ? "" : "s");
    if (simulated)
        printf("; the launcher's own time is left out\n");
    else
        printf(" through %s; init took %.2f ms\n", report->backend, report->init_ms);
    printf("%10s %10s %10s %10s", "bytes", "median ms", "least ms", "most ms");
    if (simulated)
        printf(" %9s %9s %12s %7s %13s", "peak MiB", "table MiB", "launcher ops", "get ns",
               "random get ns");
    for (size_t i = 0; i < report->row_count; i++) {
        const struct mdx_bench_row *row = &report->rows[i];
        printf("\n%10zu %10.3f %10.3f %10.3f", row->card_size, row->median_ms, row->least_ms,
               row->most_ms);
        if (simulated)
            printf(" %9.1f %9.1f %12" PRIu64 " %7.1f %13.1f", mib(row->cost.peak_bytes),
                   mib(row->cost.table_bytes), row->cost.operations, row->cost.get_ns,
                   row->cost.random_get_ns);
    }
    printf("\n");
}

static void write_row(struct mdx_json *json, const struct mdx_bench_row *row, bool simulated)
{
    mdx_json_begin_object(json, NULL);
    mdx_json_integer(json, "card_bytes", (int64_t)row->card_size);
    mdx_json_real(json, "median_ms", row->median_ms);
    mdx_json_real(json, "least_ms", row->least_ms);
    mdx_json_real(json, "most_ms", row->most_ms);
    if (simulated) {
        mdx_json_integer(json, "peak_bytes", (int64_t)row->cost.peak_bytes);
        mdx_json_integer(json, "table_bytes", (int64_t)row->cost.table_bytes);
        mdx_json_integer(json, "launcher_operations", (int64_t)row->cost.operations);
        mdx_json_real(json, "get_ns", row->cost.get_ns);
        mdx_json_real(json, "random_get_ns", row->cost.random_get_ns);
    }
    mdx_json_end_object(json);
}

void mdx_bench_print_json(const struct mdx_bench_report *report)
{
    struct mdx_json json = {.out = stdout};
    mdx_json_begin_object(&json, NULL);
    mdx_json_bool(&json, "simulation", !report->backend);
    mdx_json_text(&json, "backend", report->backend);
    mdx_json_integer(&json, "ranks", report->ranks);
    mdx_json_integer(&json, "hosts", report->hosts);
    mdx_json_integer(&json, "repeats", report->repeats);
    mdx_json_bool(&json, "incompressible", report->incompressible);
    if (report->backend)
        mdx_json_real(&json, "init_ms", report->init_ms);
    mdx_json_begin_array(&json, "results");
    for (size_t i = 0; i < report->row_count; i++)
        write_row(&json, &report->rows[i], !report->backend);
    mdx_json_end_array(&json);
    mdx_json_end_object(&json);
}
