/* A rank whose children call modex_init, forked and started anew, before and after its own init. */
#include "scenario.h"

#include <sys/wait.h>
#include <unistd.h>

static int be_refused(void)
{
    modex_t *job;
    modex_status_t status = modex_init(&job);
    CHECK(status == MODEX_BAD_STATE && strstr(modex_error(), "child"));
    return EXIT_SUCCESS;
}

static void try_children(const char *program)
{
    for (int way = 0; way < 3; way++) {
        int status;
        pid_t child = fork();
        if (child == 0 && way == 1)
            execl(program, program, "child", (char *)NULL);
        if (child == 0 && way == 2)
            execlp("sh", "sh", "-c", "\"$0\" child || exit 1", program, (char *)NULL);
        if (child == 0)
            _exit(way == 0 ? be_refused() : EXIT_FAILURE);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}

int main(int argc, char **argv)
{
    modex_t *job;
    if (argc > 1)
        return be_refused();
    try_children(argv[0]);
    OK(modex_init(&job));
    try_children(argv[0]);
    OK(modex_fence(job));
    if (modex_rank(job) == 0)
        printf("ok %d\n", modex_size(job));
    OK(modex_finalize(job));
    try_children(argv[0]);
    return EXIT_SUCCESS;
}
