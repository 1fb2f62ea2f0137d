/* A job in which some ranks misbehave: fault WHAT RANK...
 * The others fence, and print "RANK STATUS AGAIN: ERROR": the fence's status, and the next one's.
 */
#include "scenario.h"

#include <signal.h>
#include <unistd.h>

/* Returns whether the rank goes on to the fence. */
static bool misbehave(modex_t *job, const char *what)
{
    modex_cards_t *cards;
    if (strncmp(what, "inside-", strlen("inside-")) == 0) {
        OK(modex_fence_begin(job));
        usleep(100000);
        what += strlen("inside-");
    }
    if (strncmp(what, "exit", strlen("exit")) == 0)
        exit((int)number(what + strlen("exit")));
    if (strcmp(what, "kill") == 0)
        raise(SIGKILL);
    if (strcmp(what, "abort") == 0)
        modex_abort(job, 7, "no\033[31m fabric\n");
    if (strcmp(what, "abort256") == 0)
        modex_abort(job, 256, NULL);
    if (strcmp(what, "hang-up") == 0)
        execlp("sleep", "sleep", "100", (char *)NULL);
    if (strncmp(what, "sleep", strlen("sleep")) == 0)
        return usleep((useconds_t)number(what + strlen("sleep")) * 1000) == 0;
    int rank = modex_rank(job);
    bool finalizes = strcmp(what, "finalize") == 0;
    modex_status_t status = finalizes ? modex_finalize(job) : modex_allgather(job, "", 1, &cards);
    printf("%d %s %s: %s\n", rank, modex_status_name(status), modex_status_name(status),
           modex_error());
    CHECK(finalizes || modex_finalize(job) == status);
    return false;
}

/* Neither the fault nor the time-out may hit a rank that is still starting. */
static modex_t *join_with_all(void)
{
    modex_t *job;
    modex_options_t *options;
    const char *limit = getenv("MODEX_TIMEOUT");
    OK(modex_options_create(&options));
    OK(modex_options_set_timeout(options, 0));
    OK(modex_init_with(&job, options));
    modex_options_free(options);
    OK(modex_fence(job));
    OK(modex_set_timeout(job, limit ? strtod(limit, NULL) : 0));
    return job;
}

int main(int argc, char **argv)
{
    modex_t *job = join_with_all();
    int rank = modex_rank(job);
    bool guilty = false;
    for (int i = 2; i < argc; i++)
        guilty |= number(argv[i]) == rank;
    if (guilty && !misbehave(job, argv[1]))
        return EXIT_SUCCESS;
    if (!guilty && strstr(argv[1], "inside-"))
        usleep(rank == 0 ? 600000 : 0); /* so that the round is still open */
    modex_status_t status = modex_fence(job);
    modex_status_t again = modex_fence(job);
    printf("%d %s %s: %s\n", rank, modex_status_name(status), modex_status_name(again),
           modex_error());
    fflush(stdout);
    CHECK(modex_finalize(job) == again);
    return EXIT_SUCCESS;
}
