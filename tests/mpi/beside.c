/* MPI and libmodex in one process: beside ORDER. In ORDER, M and m are MPI_Init and MPI_Finalize,
 * and X and x are modex's. Each library is used right after its init and before its finalize.
 * B begins a fence, with the last rank late, and b waits for it.
 * Rank 0 prints "ok SIZE"; a refusal by modex_init gives status 3. */
#include "../programs/scenario.h"

#include <mpi.h>
#include <unistd.h>

static int rank = -1, size = -1;

static void agree(int their_rank, int their_size)
{
    CHECK(rank < 0 || (rank == their_rank && size == their_size));
    rank = their_rank;
    size = their_size;
}

static void use_mpi(void)
{
    int mine[2];
    int sum;
    MPI_Comm_rank(MPI_COMM_WORLD, &mine[0]);
    MPI_Comm_size(MPI_COMM_WORLD, &mine[1]);
    agree(mine[0], mine[1]);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size * (size - 1) / 2);
    usleep(100000); /* see "MPICH 4.0" in docs/mpi.md */
}

static void use_modex(modex_t *job, long seed)
{
    agree(modex_rank(job), modex_size(job));
    OK(put_card(job, "addr", seed + rank, 1500));
    OK(modex_fence(job));
    for (int other = 0; other < size; other++)
        CHECK(has_card(job, other, "addr", seed + other, 1500));
}

static void begin_fence(modex_t *job)
{
    usleep(rank == size - 1 ? 500000 : 0);
    OK(put_card(job, "begun", rank, 3000));
    OK(modex_fence_begin(job));
}

static void end_fence(modex_t *job)
{
    OK(modex_wait(job, NULL));
    CHECK(has_card(job, size - 1, "begun", size - 1, 3000));
}

int main(int argc, char **argv)
{
    modex_t *job = NULL;
    CHECK(argc == 2);
    for (const char *step = argv[1]; *step; step++) {
        if (*step == 'X' && modex_init(&job) != MODEX_OK) {
            fprintf(stderr, "refused: %s\n", modex_error());
            return 3;
        }
        if (*step == 'B')
            begin_fence(job);
        if (*step == 'b')
            end_fence(job);
        if (*step == 'M')
            MPI_Init(NULL, NULL);
        if (*step == 'M' || *step == 'm')
            use_mpi();
        /* MPI_Finalize may have closed the launcher's connection, leaving only our finalize. */
        if (*step == 'X' || (*step == 'x' && (step[-1] != 'm' || getenv("MODEX_HUB"))))
            use_modex(job, *step);
        if (*step == 'm')
            MPI_Finalize();
        if (*step == 'x')
            OK(modex_finalize(job));
    }
    if (rank == 0)
        printf("ok %d\n", size);
    return EXIT_SUCCESS;
}
