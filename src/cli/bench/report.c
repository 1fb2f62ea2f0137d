#include "cli/bench/report.h"

#include "cli/json.h"

#include <inttypes.h>

static double mib(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

static void print_cost(size_t card_size, const char *host, const struct mdx_host_cost *cost)
{
    printf("%10zu %5s %9.1f %11.1f %9.1f %9.1f %11" PRIu64 " %11" PRIu64 " %9.1f %12.1f\n",
           card_size, host, cost->init_ms, cost->exchange_ms, mib(cost->peak_bytes),
           mib(cost->table_bytes), cost->connections, cost->descriptors, mib(cost->bytes_sent),
           mib(cost->bytes_received));
}

static void print_costs(const struct mdx_bench_report *report)
{
    printf("\n%10s %5s %9s %11s %9s %9s %11s %11s %9s %12s\n", "bytes", "host", "init ms",
           "exchange ms", "peak MiB", "table MiB", "connections", "descriptors", "sent MiB",
           "received MiB");
    for (size_t i = 0; i < report->row_count; i++) {
        print_cost(report->rows[i].card_size, "root", &report->rows[i].root_cost);
        if (report->hosts > 1)
            print_cost(report->rows[i].card_size, "other", &report->rows[i].cost);
    }
}

void mdx_bench_print(const struct mdx_bench_report *report)
{
    bool simulated = !report->backend;
    printf("%s%d ranks on %d host%s", simulated ? "SIMULATION of one host of " : "", report->ranks,
           report->hosts, report->hosts == 1 ? "" : "s");
    if (simulated)
        printf(", init included; the launcher's own time is left out\n");
    else
        printf(" through %s; init took %.2f ms\n", report->backend, report->init_ms);
    printf("%10s %10s %10s %10s", "bytes", "median ms", "least ms", "most ms");
    if (simulated)
        printf(" %12s %7s %13s", "launcher ops", "get ns", "random get ns");
    for (size_t i = 0; i < report->row_count; i++) {
        const struct mdx_bench_row *row = &report->rows[i];
        printf("\n%10zu %10.3f %10.3f %10.3f", row->card_size, row->median_ms, row->least_ms,
               row->most_ms);
        if (simulated)
            printf(" %12" PRIu64 " %7.1f %13.1f", row->cost.operations, row->cost.get_ns,
                   row->cost.random_get_ns);
    }
    printf("\n");
    if (simulated)
        print_costs(report);
}

static void write_cost(struct mdx_json *json, const struct mdx_host_cost *cost)
{
    mdx_json_real(json, "init_ms", cost->init_ms);
    mdx_json_real(json, "exchange_ms", cost->exchange_ms);
    mdx_json_integer(json, "peak_bytes", (int64_t)cost->peak_bytes);
    mdx_json_integer(json, "table_bytes", (int64_t)cost->table_bytes);
    mdx_json_integer(json, "launcher_operations", (int64_t)cost->operations);
    mdx_json_integer(json, "connections", (int64_t)cost->connections);
    mdx_json_integer(json, "descriptors", (int64_t)cost->descriptors);
    mdx_json_integer(json, "bytes_sent", (int64_t)cost->bytes_sent);
    mdx_json_integer(json, "bytes_received", (int64_t)cost->bytes_received);
    mdx_json_real(json, "get_ns", cost->get_ns);
    mdx_json_real(json, "random_get_ns", cost->random_get_ns);
}

static void write_row(struct mdx_json *json, const struct mdx_bench_row *row, bool simulated)
{
    mdx_json_begin_object(json, NULL);
    mdx_json_integer(json, "card_bytes", (int64_t)row->card_size);
    mdx_json_real(json, "median_ms", row->median_ms);
    mdx_json_real(json, "least_ms", row->least_ms);
    mdx_json_real(json, "most_ms", row->most_ms);
    if (simulated) {
        write_cost(json, &row->cost);
        mdx_json_begin_object(json, "root");
        write_cost(json, &row->root_cost);
        mdx_json_end_object(json);
    }
    mdx_json_end_object(json);
}

void mdx_bench_print_json(const struct mdx_bench_report *report)
{
    struct mdx_json json = {.out = stdout};
    mdx_json_begin_object(&json, NULL);
    mdx_json_bool(&json, "simulation", !report->backend);
    mdx_json_text(&json, "backend", report->backend);
    mdx_json_text(&json, "transport", report->transport);
    mdx_json_integer(&json, "peers", report->peers);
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
