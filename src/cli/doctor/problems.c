#include "cli/doctor/problems.h"

#include <stdio.h>

/* NULL once the list is full. */
static struct mdx_problem *find_or_add(struct mdx_problems *problems, struct mdx_span what,
                                       struct mdx_span cure, bool is_warning)
{
    for (size_t i = 0; i < problems->count; i++)
        if (mdx_is(what, problems->list[i].what))
            return &problems->list[i];
    /* A firewall gives a warning for every host, and those must leave room for problems. */
    if (problems->count >= (is_warning ? MDX_PROBLEMS_MAX / 2 : MDX_PROBLEMS_MAX)) {
        problems->left_out++;
        return NULL;
    }
    struct mdx_problem *problem = &problems->list[problems->count++];
    snprintf(problem->what, sizeof problem->what, "%.*s", MDX_SPAN_ARGS(what));
    snprintf(problem->cure, sizeof problem->cure, "%.*s", MDX_SPAN_ARGS(cure));
    problem->is_warning = is_warning;
    return problem;
}

MDX_PRINTF(4, 0)
static void add(struct mdx_problems *problems, bool is_warning, const char *cure,
                const char *format, va_list arguments)
{
    char what[MDX_ERROR_MAX];
    vsnprintf(what, sizeof what, format, arguments);
    find_or_add(problems, mdx_text(what), mdx_text(cure), is_warning);
}

void mdx_problem_add(struct mdx_problems *problems, const char *cure, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(problems, false, cure, format, arguments);
    va_end(arguments);
}

void mdx_warning_add(struct mdx_problems *problems, const char *cure, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(problems, true, cure, format, arguments);
    va_end(arguments);
}

const struct mdx_problem *mdx_first_problem(const struct mdx_problems *problems)
{
    for (size_t i = 0; i < problems->count; i++)
        if (!problems->list[i].is_warning)
            return &problems->list[i];
    return NULL;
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
        bool is_warning = mdx_is(mdx_read_token(&rest, '\0'), "warning");
        struct mdx_span what = mdx_read_token(&rest, '\0');
        struct mdx_problem *problem =
            find_or_add(problems, what, mdx_read_token(&rest, '\0'), is_warning);
        if (problem)
            add_host(problem, host);
    }
}

modex_status_t mdx_problems_fold(struct mdx_problems *problems, modex_t *job)
{
    struct mdx_buffer mine = {0};
    modex_cards_t *cards = NULL;
    for (size_t i = problems->folded; i < problems->count; i++) {
        mdx_write_string(&mine, mdx_text(problems->list[i].is_warning ? "warning" : "problem"));
        mdx_write_string(&mine, mdx_text(problems->list[i].what));
        mdx_write_string(&mine, mdx_text(problems->list[i].cure));
    }
    modex_status_t status = mdx_buffer_status(&mine);
    if (status == MODEX_OK)
        status = modex_allgather(job, mine.data, mine.size, &cards);
    if (status == MODEX_OK)
        problems->count = problems->folded;
    for (int rank = 0; status == MODEX_OK && modex_rank(job) == 0 && rank < modex_size(job); rank++)
        take_card(problems, modex_card(cards, rank), modex_host_of(job, rank));
    if (status == MODEX_OK)
        problems->folded = problems->count;
    modex_cards_free(cards);
    mdx_buffer_free(&mine);
    return status;
}
