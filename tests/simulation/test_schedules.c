/* Runs simulated jobs. SCHEDULES sets how many; SCHEDULE_SEED replays one, with a trace. An
 * argument, such as "survivors*", chooses among the tests. */
#include "simulation.h"
#include "unit.h"

#include <inttypes.h>

enum { FAILURES_SHOWN = 20, SANITIZED_SCHEDULES = 2000, SURVIVORS_SHARE = 4 };

static struct simulation simulation;

/* Also after a crash, which cmocka catches. */
static int name_last_seed(__attribute__((unused)) void **state)
{
    print_message("the last schedule was SCHEDULE_SEED=%" PRIu64 "\n", simulation.seed);
    return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizers call it */
void __sanitizer_report_error_summary(const char *summary);
void __sanitizer_report_error_summary(const char *summary)
{
    print_error("%s\n", summary);
    name_last_seed(NULL);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void run_schedules(bool survives)
{
    int only = mdx_variable_number("SCHEDULE_SEED");
    int count = only >= 0 ? 1 : mdx_variable_number("SCHEDULES");
    int failures = 0;
    if (count < 0)
        count = mdx_variable("MODEX_SANITIZED") ? SANITIZED_SCHEDULES : SCHEDULES;
    if (survives && only < 0)
        count = (count + SURVIVORS_SHARE - 1) / SURVIVORS_SHARE;
    for (int i = 0; i < count; i++) {
        simulate(&simulation, (uint64_t)(only >= 0 ? only : i), survives, only >= 0);
        if (*simulation.complaint && failures++ < FAILURES_SHOWN)
            print_error("SCHEDULE_SEED=%" PRIu64 " (%s, %s): %s\n", simulation.seed,
                        name_mishap(simulation.script.mishap),
                        simulation.script.through_launcher ? "launcher" : "links",
                        simulation.complaint);
    }
    if (failures > 0)
        fail_msg("%d of %d schedules failed", failures, count);
}

TEST(every_schedule_ends_as_it_must)
{
    run_schedules(false);
}

TEST(survivors_agree_and_finish)
{
    run_schedules(true);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(every_schedule_ends_as_it_must, name_last_seed),
        cmocka_unit_test_teardown(survivors_agree_and_finish, name_last_seed),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
