/* Goes on without a rank that dies: modex run --survive -n 4 ./shrink */
#include <modex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 3 };

static void check(modex_t *job, modex_status_t status)
{
    if (status != MODEX_OK)
        modex_abort(job, EXIT_FAILURE, modex_error());
}

int main(void)
{
    modex_options_t *options;
    modex_t *job;
    check(NULL, modex_options_create(&options));
    check(NULL, modex_options_set_survive(options, true));
    check(NULL, modex_init_with(&job, options));
    modex_options_free(options);

    modex_t *team = job;
    for (int step = 0; step < STEPS;) {
        if (step == 1 && modex_rank(job) == 1)
            raise(SIGKILL);
        /* A round fails for all survivors or for none, so they stay in step. */
        modex_status_t status = modex_fence(team);
        if (status == MODEX_PEER_LOST) {
            modex_t *survivors;
            check(job, modex_shrink(team, &survivors));
            if (team != job)
                check(job, modex_finalize(team));
            team = survivors;
            continue;
        }
        check(job, status);
        if (modex_rank(team) == 0)
            printf("step %d: %d of %d ranks\n", step, modex_size(team), modex_size(job));
        step++;
    }

    if (team != job)
        check(job, modex_finalize(team));
    check(NULL, modex_finalize(job));
    return 0;
}
