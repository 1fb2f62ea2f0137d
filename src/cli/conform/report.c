#include "cli/conform/report.h"

static const char *const verdict_names[] = {
    [MDX_PASS] = "pass", [MDX_SKIP] = "skip", [MDX_WARN] = "warn", [MDX_FAIL] = "fail"};

struct mdx_report mdx_report_begin(bool is_json, char *const *launcher)
{
    struct mdx_report report = {.is_json = is_json, .json.out = stdout};
    if (!is_json) {
        puts("TAP version 13");
        fflush(stdout);
        return report;
    }
    mdx_json_begin_object(&report.json, NULL);
    mdx_json_begin_array(&report.json, "launcher");
    for (; *launcher; launcher++)
        mdx_json_text(&report.json, NULL, *launcher);
    mdx_json_end_array(&report.json);
    mdx_json_begin_array(&report.json, "results");
    return report;
}

/* A launcher's words must not turn into a directive such as "# SKIP". */
static void print_tap_line(const char *text)
{
    for (; *text; text++) {
        if (*text == '#' || *text == '\\')
            putchar('\\');
        putchar(*text);
    }
    putchar('\n');
}

static void add_tap(int number, const char *protocol, const char *rule,
                    const struct mdx_result *result)
{
    static const char *const joints[] = {
        [MDX_PASS] = ": ", [MDX_SKIP] = " # SKIP ", [MDX_WARN] = ": warning: ", [MDX_FAIL] = ": "};
    printf("%s %d - %s/%s%s", result->verdict == MDX_FAIL ? "not ok" : "ok", number, protocol, rule,
           joints[result->verdict]);
    print_tap_line(result->finding.text);
}

static void add_json(struct mdx_json *json, const char *protocol, const char *rule,
                     const struct mdx_result *result)
{
    mdx_json_begin_object(json, NULL);
    mdx_json_text(json, "protocol", protocol);
    mdx_json_text(json, "rule", rule);
    mdx_json_text(json, "verdict", verdict_names[result->verdict]);
    mdx_json_text(json, "finding", result->finding.text);
    if (result->limit.promised > 0) {
        mdx_json_integer(json, "promised", result->limit.promised);
        mdx_json_integer(json, "longest", result->limit.longest);
        mdx_json_bool(json, "exact", result->limit.is_exact);
    }
    if (result->limit.line > 0)
        mdx_json_integer(json, "line", result->limit.line);
    mdx_json_end_object(json);
}

void mdx_report_add(struct mdx_report *report, enum mdx_protocol protocol,
                    const struct mdx_rule *rule, const struct mdx_result *result)
{
    report->total++;
    report->counts[result->verdict]++;
    if (report->is_json)
        add_json(&report->json, mdx_protocol_names[protocol], rule->name, result);
    else
        add_tap(report->total, mdx_protocol_names[protocol], rule->name, result);
    fflush(stdout);
}

void mdx_report_end(struct mdx_report *report, const char *error)
{
    const int *counts = report->counts;
    if (report->is_json) {
        mdx_json_end_array(&report->json);
        for (size_t verdict = 0; verdict < MDX_COUNT(verdict_names); verdict++)
            mdx_json_integer(&report->json, verdict_names[verdict], counts[verdict]);
        mdx_json_text(&report->json, "error", error);
        mdx_json_end_object(&report->json);
    } else if (error) {
        fputs("Bail out! ", stdout);
        print_tap_line(error);
    } else {
        printf("1..%d\n# pass %d, warn %d, fail %d, skip %d\n", report->total, counts[MDX_PASS],
               counts[MDX_WARN], counts[MDX_FAIL], counts[MDX_SKIP]);
    }
}
