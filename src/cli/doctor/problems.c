#include "cli/doctor/problems.h"

#include <stdio.h>

/* NULL once the list is full. */
static struct mdx_problem *find_or_add(struct mdx_problems *problems, struct mdx_span what,
                                       struct mdx_span cure)
{
    for (size_t i = 0; i < problems->count; i++)
        if (mdx_is(what, problems->list[i].what))
            return &problems->list[i];
    if (problems->count == MDX_PROBLEMS_MAX) {
        problems->left_out++;
        return NULL;
    }
    struct mdx_problem *problem = &problems->list[problems->count++];
    snprintf(problem->what, sizeof problem->what, "%.*s", MDX_SPAN_ARGS(what));
    snprintf(problem->cure, sizeof problem->cure, "%.*s", MDX_SPAN_ARGS(cure));
    return problem;
}

void mdx_problem_add(struct mdx_problems *problems, const char *cure, const char *format, ...)
{
    char what[MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    find_or_add(problems, mdx_text(what), mdx_text(cure));
}

static void add_host(struct mdx_problem *problem, int host)
{
    const int *hosts = (const void *)problem->hosts.data;
    for (size_t i = problem->hosts.size / sizeof host; i-- > 0;)
        if (hosts[i] == host)
            return;
    mdx_write(&problem->hosts, mdx_span(&host, sizeof host));
}

static void take_card(struct mdx_problems *problems, modex_bytes_t card, int host)
{
    for (struct mdx_span rest = mdx_span(card.data, card.size); rest.size > 0;) {
        struct mdx_span what = mdx_read_token(&rest, '\0');
        struct mdx_problem *problem = find_or_add(problems, what, mdx_read_token(&rest, '\0'));
        if (problem)
            add_host(problem, host);
    }
}

modex_status_t mdx_problems_fold(struct mdx_problems *problems, modex_t *job)
{
    struct mdx_buffer mine = {0};
    modex_cards_t *cards = NULL;
    for (size_t i = 0; i < problems->count; i++) {
        mdx_write_string(&mine, mdx_text(problems->list[i].what));
        mdx_write_string(&mine, mdx_text(problems->list[i].cure));
    }
    modex_status_t status = mdx_buffer_status(&mine);
    if (status == MODEX_OK)
        status = modex_allgather(job, mine.data, mine.size, &cards);
    if (status == MODEX_OK)
        problems->count = 0;
    for (int rank = 0; status == MODEX_OK && modex_rank(job) == 0 && rank < modex_size(job); rank++)
        take_card(problems, modex_card(cards, rank), modex_host_of(job, rank));
    modex_cards_free(cards);
    mdx_buffer_free(&mine);
    return status;
}
