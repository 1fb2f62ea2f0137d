/* modex bench: times checked allgathers, under the launcher that starts it or in a simulation. */
#include "cli/commands.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "cli/bench/report.h"
#include "cli/usage.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { REPEATS_MAX = 10000, RANKS_MAX = 1 << 20, PER_HOST_MAX = 4096 };

static const char help[] =
    "usage: [LAUNCHER...] modex bench [OPTION...]\n"
    "\n"
    "Times an allgather under the launcher that starts it, and checks every byte.\n"
    "A time is that of the slowest rank.\n"
    "\n"
    "  --sizes LIST      card sizes in bytes, K or M (default: 0,233,1132,16K; in a\n"
    "                    simulation 233)\n"
    "  --repeats N       exchanges of each size (default: 5)\n"
    "  --incompressible  random cards, in place of ones that shrink like addresses\n"
    "  --simulate RANKS  with no launcher: run one real host of a made-up job of up\n"
    "                    to 1048576 ranks, init included, and then its root\n"
    "  --per-host N      the ranks on each host of that job (default: 128)\n"
    "  --peers N         there, fetch the cards of N ranks in place of the allgather\n"
    "  --json            print JSON\n"
    "  -h, --help        show this help\n";

struct bench {
    struct mdx_bench_report report;
    struct mdx_made_up_job made_up; /* no ranks unless it is a simulation */
    modex_t *job;
    bool json, help, speaks;
};

static modex_status_t parse_sizes(const char *list, struct mdx_bench_report *report)
{
    struct mdx_span rest = mdx_text(list);
    modex_status_t status = MODEX_OK;
    report->row_count = 0;
    do {
        struct mdx_phrase word = mdx_escape(mdx_read_token(&rest, ','));
        uint64_t size = 0;
        if (report->row_count == MDX_BENCH_SIZES_MAX)
            return mdx_fail(MODEX_INVALID, "--sizes takes at most %d", MDX_BENCH_SIZES_MAX);
        status = mdx_parse_bytes("--sizes", word.text, MODEX_CARD_MAX, &size);
        report->rows[report->row_count++].card_size = size;
    } while (status == MODEX_OK && rest.size > 0);
    return status;
}

static modex_status_t parse_option(int option, char **argv, struct bench *bench)
{
    switch (option) {
    case 's':
        return parse_sizes(optarg, &bench->report);
    case 'r':
        return mdx_parse_count("--repeats", optarg, REPEATS_MAX, &bench->report.repeats);
    case 'S':
        return mdx_parse_count("--simulate", optarg, RANKS_MAX, &bench->made_up.ranks);
    case 'p':
        return mdx_parse_count("--per-host", optarg, PER_HOST_MAX, &bench->made_up.per_host);
    case 'P':
        return mdx_parse_count("--peers", optarg, PER_HOST_MAX, &bench->made_up.peers);
    case 'i':
        bench->report.incompressible = true;
        return MODEX_OK;
    case 'j':
        bench->json = true;
        return MODEX_OK;
    case 'h':
        bench->help = true;
        return MODEX_OK;
    default:
        return mdx_bad_option(option, argv);
    }
}

static modex_status_t parse(int argc, char **argv, struct bench *bench)
{
    static const struct option known[] = {{"sizes", required_argument, NULL, 's'},
                                          {"repeats", required_argument, NULL, 'r'},
                                          {"simulate", required_argument, NULL, 'S'},
                                          {"per-host", required_argument, NULL, 'p'},
                                          {"incompressible", no_argument, NULL, 'i'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"peers", required_argument, NULL, 'P'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct mdx_made_up_job *made_up = &bench->made_up;
    modex_status_t status = MODEX_OK;
    for (int option;
         status == MODEX_OK && (option = getopt_long(argc, argv, "+:h", known, NULL)) != -1;)
        status = parse_option(option, argv, bench);
    if (status != MODEX_OK)
        return status;
    if (optind < argc)
        return mdx_fail(MODEX_INVALID, "\"%s\" is no option", argv[optind]);
    if ((made_up->per_host || made_up->peers) && !made_up->ranks)
        return mdx_fail(MODEX_INVALID, "--per-host and --peers belong to --simulate");
    made_up->per_host =
        (int)mdx_min((size_t)made_up->ranks, made_up->per_host ? (size_t)made_up->per_host : 128);
    if (bench->report.row_count == 0)
        return parse_sizes(made_up->ranks ? "233" : "0,233,1132,16K", &bench->report);
    return MODEX_OK;
}

static int compare_times(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static modex_status_t simulate(const struct mdx_made_up_job *job, double *ms,
                               struct mdx_bench_row *row)
{
    modex_status_t status = mdx_simulate(job, 0, &row->root_cost);
    row->cost = row->root_cost;
    if (status == MODEX_OK && mdx_made_up_hosts(job) > 1)
        status = mdx_simulate(job, 1, &row->cost);
    *ms = row->cost.init_ms + row->cost.exchange_ms;
    return status;
}

static modex_status_t measure(struct bench *bench, struct mdx_bench_row *row)
{
    static double times[REPEATS_MAX];
    size_t repeats = (size_t)bench->report.repeats;
    /* Only on our controlling terminal: a launcher may give us another, and copy it to a file. */
    bool progress = bench->speaks && tcgetpgrp(STDERR_FILENO) >= 0;
    modex_status_t status = MODEX_OK;
    bench->made_up.cards = (struct mdx_made_up){row->card_size, bench->report.incompressible};
    for (size_t i = 0; status == MODEX_OK && i < repeats; i++) {
        if (progress)
            fprintf(stderr, "\r%zu bytes: %zu of %zu", row->card_size, i + 1, repeats);
        status = bench->job ? mdx_time_exchange(bench->job, bench->made_up.cards, &times[i])
                            : simulate(&bench->made_up, &times[i], row);
    }
    if (progress)
        fputs("\r\033[K", stderr);
    qsort(times, repeats, sizeof *times, compare_times);
    row->least_ms = times[0];
    row->median_ms = (times[(repeats - 1) / 2] + times[repeats / 2]) / 2;
    row->most_ms = times[repeats - 1];
    return status;
}

static modex_status_t begin(struct bench *bench)
{
    struct mdx_bench_report *report = &bench->report;
    if (bench->made_up.ranks) {
        report->ranks = bench->made_up.ranks;
        report->peers = bench->made_up.peers;
        report->hosts = mdx_made_up_hosts(&bench->made_up);
        return MODEX_OK;
    }
    int64_t start = mdx_now_ns();
    modex_status_t status = modex_init(&bench->job);
    report->init_ms = (double)(mdx_now_ns() - start) / 1e6;
    report->backend = modex_backend(bench->job);
    report->transport = modex_transport(bench->job);
    report->ranks = modex_size(bench->job);
    report->hosts = modex_host_count(bench->job);
    bench->speaks = modex_rank(bench->job) <= 0;
    return status;
}

int mdx_bench_main(int argc, char **argv)
{
    struct bench bench = {.report.repeats = 5, .speaks = true};
    if (parse(argc, argv, &bench) != MODEX_OK)
        return mdx_usage_error(argv[0], mdx_error());
    if (bench.help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    modex_status_t status = begin(&bench);
    for (size_t i = 0; status == MODEX_OK && i < bench.report.row_count; i++)
        status = measure(&bench, &bench.report.rows[i]);
    if (status == MODEX_OK)
        status = modex_finalize(bench.job);
    if (status != MODEX_OK)
        mdx_say("%s", mdx_error());
    else if (bench.speaks)
        (bench.json ? mdx_bench_print_json : mdx_bench_print)(&bench.report);
    return status == MODEX_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
