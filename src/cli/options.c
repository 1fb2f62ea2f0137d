#include "cli/options.h"

#include "base/error.h"
#include "base/text.h"

#include <strings.h>

bool mdx_is_among(const char *words, const char *word)
{
    for (struct mdx_span rest = mdx_text(words); rest.size > 0;) {
        struct mdx_span next = mdx_read_token(&rest, ' ');
        if (next.size == strlen(word) && strncasecmp((const char *)next.data, word, next.size) == 0)
            return true;
    }
    return false;
}

bool mdx_has_word(const char *words, struct mdx_span wanted)
{
    for (struct mdx_span names = mdx_text(words); names.size > 0;)
        if (mdx_equal(mdx_read_token(&names, ' '), wanted))
            return true;
    return false;
}

static modex_status_t read_values(char ***words, struct mdx_given *given)
{
    if (given->option->values == MDX_NO_VALUE)
        return given->value ? mdx_fail(MODEX_INVALID, "%s takes no value", given->flag) : MODEX_OK;
    if (!given->value && **words)
        given->value = *(*words)++;
    if (given->value && given->option->values == MDX_ASSIGNMENT) {
        const char *equals = strchr(given->value, '=');
        given->name = given->value;
        given->value = equals ? equals + 1 : **words ? *(*words)++ : NULL;
    }
    return given->value ? MODEX_OK : mdx_fail(MODEX_INVALID, "%s needs a value", given->flag);
}

modex_status_t mdx_option_read(const struct mdx_option *table, char ***words,
                               struct mdx_given *given)
{
    const char *flag = **words;
    const char *name = flag + (flag[1] == '-' ? 2 : 1);
    size_t length = strcspn(name, "=");
    for (const struct mdx_option *option = table; option->names; option++)
        if (mdx_has_word(option->names, mdx_span(name, length))) {
            *given =
                (struct mdx_given){option, flag, .value = name[length] ? name + length + 1 : NULL};
            ++*words;
            return read_values(words, given);
        }
    return mdx_fail(MODEX_NOT_FOUND, "there is no option \"%s\"", flag);
}
