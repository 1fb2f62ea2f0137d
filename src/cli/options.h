/* Options as the mpiexecs have them, which getopt cannot read: one dash or two, with up to two
 * values, and neither bundling nor abbreviations, by which -hosts would be -h, and -d --doors. */
#ifndef MDX_CLI_OPTIONS_H
#define MDX_CLI_OPTIONS_H

#include "base/span.h"

#include <modex.h>
#include <string.h>

enum mdx_option_values {
    MDX_NO_VALUE,
    MDX_ONE_VALUE,  /* the next word, or what follows '=' */
    MDX_ASSIGNMENT, /* NAME VALUE, or NAME=VALUE */
};

/* An option as it was given. */
struct mdx_given {
    const struct mdx_option *option;
    const char *flag; /* the word, for messages */
    const char *name; /* of an assignment, up to its end or '=' */
    const char *value;
};

struct mdx_option {
    const char *names; /* without dashes, and with spaces between; NULL ends a table */
    enum mdx_option_values values;
    /* NULL for an option that asks for what we do anyway. */
    modex_status_t (*take)(void *target, const struct mdx_given *given);
};

/* Whether the word is an option, and neither "--" nor a program. */
static inline bool mdx_is_option(const char *word)
{
    return word && word[0] == '-' && word[1] && strcmp(word, "--") != 0;
}

/* Whether it is one of `words`, which have spaces between. */
bool mdx_has_word(const char *words, struct mdx_span wanted);
/* The same in either case. */
bool mdx_is_among(const char *words, const char *word);

/* Reads the option at `**words`, and moves past it. MODEX_NOT_FOUND if it is not in the table. */
MDX_MUST_USE modex_status_t mdx_option_read(const struct mdx_option *table, char ***words,
                                            struct mdx_given *given);

#endif
