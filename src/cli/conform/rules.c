#include "cli/conform/rules.h"

#include "cli/conform/checks.h"
#include "cli/conform/judges.h"

enum {
    PMI1 = 1 << MDX_PROTOCOL_PMI1,
    PMI2 = 1 << MDX_PROTOCOL_PMI2,
    PMIX = 1 << MDX_PROTOCOL_PMIX,
    PMI = PMI1 | PMI2,
    ALL = PMI | PMIX,
};

const char *const mdx_protocol_names[MDX_PROTOCOLS] = {"pmi1", "pmi2", "pmix"};

const struct mdx_rule mdx_rules[] = {
    {"init", ALL, mdx_check_init, mdx_judge_init, "each process learns its rank and the size"},
    {"maxes", PMI1, mdx_check_maxes, mdx_judge_required, "the advertised limits are usable"},
    {"exchange", ALL, mdx_check_exchange, mdx_judge_required, "values arrive whole, and stay"},
    {"fence", ALL, mdx_check_fence, mdx_judge_required, "a fence waits for a late rank"},
    {"plain-fence", PMIX, mdx_check_plain_fence, mdx_judge_required,
     "so does one that collects no data"},
    {"missing-key", ALL, mdx_check_missing_key, mdx_judge_required, "a miss is answered as one"},
    {"duplicate-key", ALL, mdx_check_duplicate_key, mdx_judge_required, "the last put wins"},
    {"key-limit", ALL, mdx_check_key_lengths, mdx_judge_key_limit, "the longest legal key works"},
    {"key-overflow", PMI, mdx_check_key_lengths, mdx_judge_key_overflow,
     "a longer key is kept or refused"},
    {"value-limit", ALL, mdx_check_value_lengths, mdx_judge_value_limit,
     "the longest legal value works"},
    {"value-overflow", PMI, mdx_check_value_lengths, mdx_judge_value_overflow,
     "a longer value is kept or refused"},
    {"empty-value", ALL, mdx_check_empty_value, mdx_judge_required, "an empty value survives"},
    {"bytes", ALL, mdx_check_bytes, mdx_judge_required,
     "visible ASCII survives; on PMIx, any byte"},
    {"other-bytes", PMI, mdx_check_other_bytes, mdx_judge_recommended,
     "control characters and bytes past ASCII survive"},
    {"spaces", PMI, mdx_check_spaces, mdx_judge_recommended, "spaces in a value survive"},
    {"split-request", PMI, mdx_check_split_request, mdx_judge_required,
     "a request may come in two writes"},
    {"pipelining", PMI, mdx_check_pipelining, mdx_judge_recommended,
     "several requests may come in one write"},
    {"mapping", ALL, mdx_check_mapping, mdx_judge_required, "ranks are told who shares their host"},
    {"node-attributes", PMI2, mdx_check_node_attributes, mdx_judge_required,
     "each host has its own, and a get can wait"},
    {"finalize", ALL, mdx_check_finalize, mdx_judge_finalize, "a job that ends well succeeds"},
    {"abort", ALL, mdx_check_abort, mdx_judge_abort, "an abort ends the job with its code"},
};

const size_t mdx_rule_count = MDX_COUNT(mdx_rules);

const struct mdx_rule *mdx_rule_find(struct mdx_span name)
{
    for (size_t i = 0; i < mdx_rule_count; i++)
        if (mdx_is(name, mdx_rules[i].name))
            return &mdx_rules[i];
    return NULL;
}

bool mdx_protocol_find(struct mdx_span name, enum mdx_protocol *protocol)
{
    for (*protocol = 0; *protocol < MDX_PROTOCOLS; ++*protocol)
        if (mdx_is(name, mdx_protocol_names[*protocol]))
            return true;
    return false;
}
