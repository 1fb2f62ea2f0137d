#include "format/status.h"

#include "base/settings.h"
#include "format/frame.h"
#include "format/message.h"
#include "format/tag.h"

void mdx_host_report_write(struct mdx_buffer *out, const struct mdx_host_report *report)
{
    mdx_write32(out, report->host);
    mdx_write32(out, report->stage);
    mdx_write32(out, report->transport);
    mdx_write32(out, report->job_size);
    mdx_write32(out, report->hub_pid);
    mdx_write_sized(out, report->name);
    mdx_write_sized(out, report->note);
    mdx_write(out, report->facts);
}

void mdx_fact_write(struct mdx_buffer *out, const struct mdx_fact *fact)
{
    mdx_write32(out, fact->type);
    for (size_t i = 0; i < MDX_FACT_WORDS; i++)
        mdx_write32(out, fact->words[i]);
}

bool mdx_fact_read(struct mdx_span *facts, struct mdx_fact *fact)
{
    struct mdx_span bytes;
    if (!mdx_read_span(facts, (1 + MDX_FACT_WORDS) * sizeof(uint32_t), &bytes))
        return false;
    fact->type = mdx_load32(bytes.data);
    for (size_t i = 0; i < MDX_FACT_WORDS; i++)
        fact->words[i] = mdx_load32(bytes.data + (1 + i) * sizeof(uint32_t));
    return true;
}

static bool is_valid(const struct mdx_fact *fact, bool follows_round)
{
    switch (fact->type) {
    case MDX_FACT_RANK:
        return fact->rank.rank < MDX_RANKS_MAX && fact->rank.activity < MDX_ACTIVITIES;
    case MDX_FACT_ROUND:
        return mdx_kind_is_ranks((enum mdx_kind)fact->round.kind) &&
               fact->round.door < MDX_DOOR_COUNT;
    case MDX_FACT_MEMBERS:
    case MDX_FACT_ARRIVED:
    case MDX_FACT_LOST:
        return (follows_round || fact->type == MDX_FACT_LOST) && fact->ranks.count > 0 &&
               fact->ranks.step > 0 &&
               fact->ranks.first + (uint64_t)(fact->ranks.count - 1) * fact->ranks.step <
                   MDX_RANKS_MAX;
    case MDX_FACT_LINK:
        return fact->link.host < MDX_RANKS_MAX && fact->link.kind < MDX_LINK_KINDS &&
               fact->link.state <= MDX_LINK_DEAD;
    default:
        return false;
    }
}

bool mdx_host_report_read(struct mdx_span in, struct mdx_host_report *report)
{
    bool valid = mdx_read32(&in, &report->host) && mdx_read32(&in, &report->stage) &&
                 mdx_read32(&in, &report->transport) && mdx_read32(&in, &report->job_size) &&
                 mdx_read32(&in, &report->hub_pid) && mdx_read_sized(&in, &report->name) &&
                 mdx_read_sized(&in, &report->note) && report->stage < MDX_HOST_STAGES &&
                 report->transport <= MDX_THROUGH_LAUNCHER && report->job_size <= MDX_RANKS_MAX &&
                 report->host < report->job_size;
    bool follows_round = false;
    report->facts = in;
    for (struct mdx_fact fact; valid && mdx_fact_read(&in, &fact);) {
        valid = is_valid(&fact, follows_round);
        follows_round = fact.type >= MDX_FACT_ROUND && fact.type <= MDX_FACT_ARRIVED;
    }
    return valid && in.size == 0;
}
