/* What a hub prints for clients that would not. */
#include "hub/refusal.h"
#include "unit.h"

#include <stdio.h>
#include <unistd.h>

TEST(each_distinct_refusal_is_printed_once)
{
    enum { DISTINCT = 200 };
    struct mdx_hub *hub;
    FILE *said = tmpfile();
    int saved = dup(STDERR_FILENO);
    assert_ok(mdx_hub_create_alone(&(struct mdx_settings){0}, NULL, 1, NULL, &hub));
    dup2(fileno(said), STDERR_FILENO);
    for (int i = 0; i < 2 * DISTINCT; i++) {
        char why[32];
        snprintf(why, sizeof why, "refusal %d", i % DISTINCT);
        mdx_hub_say_once(hub, mdx_text(why));
    }
    mdx_hub_free(hub);
    dup2(saved, STDERR_FILENO);
    close(saved);
    int lines = 0;
    assert_int_equal(fseek(said, 0, SEEK_SET), 0);
    for (int byte; (byte = fgetc(said)) != EOF;)
        lines += byte == '\n';
    assert_int_equal(fclose(said), 0);
    assert_int_equal(lines, DISTINCT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_distinct_refusal_is_printed_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
