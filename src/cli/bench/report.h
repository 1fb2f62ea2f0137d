/* The results of modex bench, as a table or as JSON. */
#ifndef MDX_CLI_BENCH_REPORT_H
#define MDX_CLI_BENCH_REPORT_H

#include "cli/bench/simulation.h"

enum { MDX_BENCH_SIZES_MAX = 32 };

struct mdx_bench_row {
    size_t card_size;
    double median_ms, least_ms, most_ms;
    struct mdx_host_cost cost, root_cost; /* of a simulation's last repeat */
};

struct mdx_bench_report {
    const char *backend; /* NULL for a simulation */
    const char *transport;
    int ranks, hosts, repeats, peers;
    bool incompressible;
    double init_ms;
    size_t row_count;
    struct mdx_bench_row rows[MDX_BENCH_SIZES_MAX];
};

void mdx_bench_print(const struct mdx_bench_report *report);
void mdx_bench_print_json(const struct mdx_bench_report *report);

#endif
