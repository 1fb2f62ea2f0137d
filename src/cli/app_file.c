#include "cli/app_file.h"

#include "base/error.h"
#include "cli/run_options.h"
#include "cli/text_file.h"

#include <ctype.h>

/* Empty at the end of the line, and at a comment. Neither launcher knows quotes. */
static struct mdx_span read_argument(struct mdx_span *line)
{
    while (line->size > 0 && isspace(*line->data))
        mdx_advance(line, 1);
    struct mdx_span word = mdx_span(line->data, 0);
    while (word.size < line->size && !isspace(word.data[word.size]))
        word.size++;
    mdx_advance(line, word.size);
    return (word.size > 0 && *word.data == '#') || mdx_is(word, "//") ? mdx_text("") : word;
}

static modex_status_t read_file(const char *path, struct mdx_buffer *words)
{
    struct mdx_buffer text = {0};
    modex_status_t status = mdx_text_file_load(path, &text);
    for (struct mdx_span rest = mdx_buffer_span(&text); status == MODEX_OK && rest.size > 0;) {
        struct mdx_span line = mdx_read_text_line(&rest);
        struct mdx_span word = read_argument(&line);
        if (word.size > 0 && words->size > 0)
            mdx_write_string(words, mdx_text(":"));
        for (; word.size > 0; word = read_argument(&line))
            mdx_write_string(words, word);
    }
    mdx_buffer_free(&text);
    if (status == MODEX_OK)
        status = words->size > 0 || words->failed ? mdx_buffer_status(words)
                                                  : mdx_fail(MODEX_INVALID, "it names no program");
    return status;
}

static void add_word(struct mdx_command_line *line, const void *word)
{
    mdx_write(&line->words, mdx_span((const void *)&word, sizeof word));
}

modex_status_t mdx_app_file_expand(char **argv, struct mdx_command_line *line)
{
    bool has_program = false;
    const char *path = mdx_run_options_app_file(argv, &has_program);
    modex_status_t status = !path ? MODEX_OK
                            : has_program
                                ? mdx_fail(MODEX_INVALID, "the command line names a program too")
                                : read_file(path, &line->text);
    if (status != MODEX_OK) {
        mdx_error_prepend("the file of programs \"%s\": ", mdx_escape(mdx_text(path)).text);
        return status;
    }
    for (; *argv; argv++)
        add_word(line, *argv);
    for (struct mdx_span word, rest = mdx_buffer_span(&line->text);
         mdx_read_until(&rest, '\0', &word);)
        add_word(line, word.data);
    add_word(line, NULL);
    return mdx_buffer_status(&line->words);
}

void mdx_command_line_free(struct mdx_command_line *line)
{
    mdx_buffer_free(&line->words);
    mdx_buffer_free(&line->text);
}
