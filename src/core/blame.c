#include "core/blame.h"

#include "core/group.h"

#include <stdio.h>

void mdx_fault_set_process(const struct mdx_core *core, struct mdx_fault *fault, int process)
{
    const struct mdx_job *job = mdx_job_of(core, process);
    fault->job = job && job->spawned ? job->spawned->number : 0;
    fault->rank = process - (job ? job->first : 0);
    fault->host = mdx_host_of_process(core, process);
}

static struct mdx_phrase name_ranks_of(const struct mdx_layout *layout, int host)
{
    struct mdx_buffer ranks = {0};
    for (int rank = 0; rank < layout->size; rank++)
        if (mdx_layout_host_of(layout, rank) == host)
            mdx_write(&ranks, mdx_span(&rank, sizeof rank));
    struct mdx_phrase phrase = mdx_name_ranks((const void *)ranks.data, ranks.size / sizeof(int));
    mdx_buffer_free(&ranks);
    return phrase;
}

static struct mdx_phrase name_ending(const struct mdx_fault *fault)
{
    struct mdx_phrase phrase = {"ended"};
    if (fault->kind == MDX_FAULT_RANK_HUNG_UP)
        snprintf(phrase.text, sizeof phrase.text, "closed its connection");
    else if (fault->ending.signal)
        snprintf(phrase.text, sizeof phrase.text, "was killed by %.40s",
                 mdx_name_signal(fault->ending.signal).text);
    else if (fault->ending.known)
        snprintf(phrase.text, sizeof phrase.text, "exited with status %d", fault->ending.code);
    return phrase;
}

MDX_PRINTF(2, 3) static void prepend(struct mdx_fault *fault, const char *format, ...)
{
    char words[2 * MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, MDX_ERROR_MAX, format, arguments);
    va_end(arguments);
    size_t length = strlen(words);
    snprintf(words + length, MDX_ERROR_MAX, "%s", fault->text + fault->detail_at);
    mdx_escape_into(fault->text, sizeof fault->text, mdx_text(words));
    fault->detail_at = mdx_min(length, strlen(fault->text));
}

static const char *colon(const struct mdx_fault *fault)
{
    return fault->text[fault->detail_at] ? ": " : "";
}

struct mdx_fault mdx_word_abort(const char *who, struct mdx_fault abort)
{
    prepend(&abort, "%s aborted the job with status %d%s", who, abort.ending.code, colon(&abort));
    return abort;
}

static void word_host(struct mdx_fault *fault, const struct mdx_core *core, const char *host)
{
    struct mdx_phrase ranks = name_ranks_of(&core->layout, fault->host);
    if (fault->kind == MDX_FAULT_HOST_SILENT)
        prepend(fault,
                "host %s (%s) is down or cut off: it did not answer%s for %g s "
                "(MODEX_LINK_TIMEOUT)",
                host, ranks.text, core->settings.survive ? "" : " while it was needed",
                core->settings.link_timeout_ms / 1e3);
    else if (fault->kind == MDX_FAULT_HOST_LEFT)
        prepend(fault, "%s on %s ended, and that host's hub too, which other ranks still need",
                ranks.text, host);
    else if (mdx_is_supervised(core) || core->settings.survive)
        prepend(fault, "the hub of host %s (%s) has died", host, ranks.text);
    else
        prepend(fault, "rank %d on %s ended, and its host's hub with it", fault->rank, host);
}

void mdx_fault_word(struct mdx_fault *fault, const struct mdx_core *core)
{
    static const char *const circumstances[MDX_CIRCUMSTANCES] = {"",
                                                                 " before joining the exchange",
                                                                 " in ",
                                                                 " without finalizing",
                                                                 " while other ranks wait for it",
                                                                 " after an error: "};
    const char *host = mdx_core_host_name(core, fault->host);
    struct mdx_phrase who = mdx_name_rank(fault->job, fault->rank, host);
    switch (fault->kind) {
    case MDX_FAULT_ERROR:
        break;
    case MDX_FAULT_RANK_ENDED:
    case MDX_FAULT_RANK_HUNG_UP:
        prepend(fault, "%s %s%s%s", who.text, name_ending(fault).text,
                circumstances[fault->circumstance],
                fault->circumstance == MDX_IN_ROUND ? mdx_tag_name(fault->round).text : "");
        break;
    case MDX_FAULT_RANK_SIGNALLED:
        prepend(fault, "a signal from outside has ended %s", who.text);
        break;
    case MDX_FAULT_RANK_LEFT:
        prepend(fault, "%s left the job%s", who.text, colon(fault));
        break;
    case MDX_FAULT_RANK_ABORTED:
        *fault = mdx_word_abort(who.text, *fault);
        break;
    case MDX_FAULT_RANK_FINALIZING:
        prepend(fault, "%s is in its last modex_finalize, while a subset waits for it in %s",
                who.text, mdx_tag_name(fault->round).text);
        break;
    default:
        word_host(fault, core, host ? host : "?");
    }
}
