#include "base/clock.h"
#include "runtime/lines.h"
#include "unit.h"

#include <stdio.h>

enum { WRITERS = 3 };

static struct mdx_lines lines;
static struct mdx_writer writers[WRITERS];
static int64_t now;

static void begin(bool labelled)
{
    mdx_buffer_free(&lines.out);
    mdx_lines_init(&lines);
    now = 1;
    for (int i = 0; i < WRITERS; i++) {
        mdx_buffer_free(&writers[i].kept);
        writers[i] = (struct mdx_writer){.prompts = i == 0};
        if (labelled)
            snprintf(writers[i].label, sizeof writers[i].label, "[%d] ", i);
    }
}

static void pass_time(int64_t ms)
{
    int64_t end = now + ms;
    for (int64_t due; (due = mdx_lines_progress(&lines, now)) <= end;)
        now = due;
    now = end;
}

static void say(int writer, const char *text)
{
    mdx_lines_add(&lines, &writers[writer], mdx_text(text), now);
    pass_time(0);
}

static void end(void)
{
    for (int i = 0; i < WRITERS; i++)
        say(i, "");
    mdx_lines_finish(&lines);
}

static void expect(const char *text)
{
    assert_span_is(mdx_buffer_span(&lines.out), text);
    lines.out.size = 0;
}

TEST(a_prompt_shows_and_the_others_wait_for_its_end)
{
    begin(false);
    say(0, "name? ");
    say(2, "open");
    pass_time(MDX_PROMPT_MS);
    expect("name? ");
    pass_time(100 * (int64_t)MDX_LINE_WAIT_MS);
    say(1, "line\n");
    pass_time(MDX_LINE_WAIT_MS - 1);
    expect("");
    say(0, "good\n");
    expect("good\nline\n");
}

TEST(a_line_that_never_ends_holds_the_others_up_once)
{
    begin(true);
    say(0, ".");
    pass_time(MDX_PROMPT_MS);
    say(1, "a\n");
    pass_time(MDX_LINE_WAIT_MS);
    expect("[0] .\n[1] a\n");
    say(0, ".");
    pass_time(MDX_PROMPT_MS);
    say(1, "b\n");
    expect("[1] b\n");
    end();
    expect("[0] .\n");
}

TEST(a_bar_moves_and_holds_nobody_up)
{
    begin(false);
    say(1, "1%\r");
    expect("1%\r");
    say(2, "line\n");
    say(1, "2%\r");
    expect("2%\rline\n");
    say(1, "\r3%");
    say(1, "\r4%");
    expect("\r3%\r");
}

TEST(both_bytes_of_a_dos_line_end_stay_together)
{
    begin(true);
    say(1, "a\r");
    say(2, "b\n");
    say(1, "\n");
    expect("[1] a\r\n[2] b\n");
}

TEST(a_last_open_line_comes_after_the_whole_ones)
{
    begin(false);
    say(1, "open");
    say(1, "");
    say(2, "line\n");
    end();
    expect("line\nopen");
}

/* Each writer has a letter of its own, and ends each line in time. */
TEST(lines_stay_whole_however_they_are_cut)
{
    static char piece[MDX_LINE_KEPT_MAX / 2];
    begin(false);
    size_t written = 0;
    for (int step = 0; step < 3000; step++) {
        size_t writer = random_below(WRITERS);
        size_t size = 1 + random_below(random_below(30) ? 5 : sizeof piece);
        memset(piece, 'a' + (int)writer, size);
        if (random_below(4) == 0 || step >= 2900)
            piece[size - 1] = '\n';
        mdx_lines_add(&lines, &writers[writer], mdx_span(piece, size), now);
        written += size;
        pass_time(random_below(50) ? 0 : 2 * MDX_PROMPT_MS);
    }
    end();
    assert_int_equal(lines.out.size, written);
    size_t mixed = 0;
    for (const uint8_t *at = lines.out.data + 1; at < lines.out.data + written; at++)
        mixed += at[0] != at[-1] && at[0] != '\n' && at[-1] != '\n';
    assert_int_equal(mixed, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prompt_shows_and_the_others_wait_for_its_end),
        cmocka_unit_test(a_line_that_never_ends_holds_the_others_up_once),
        cmocka_unit_test(a_bar_moves_and_holds_nobody_up),
        cmocka_unit_test(both_bytes_of_a_dos_line_end_stay_together),
        cmocka_unit_test(a_last_open_line_comes_after_the_whole_ones),
        cmocka_unit_test(lines_stay_whole_however_they_are_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
