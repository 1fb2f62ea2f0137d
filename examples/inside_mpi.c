/* A library inside an MPI program: modex exchanges through MPI_Allgatherv, over any communicator,
 * and leaves the launcher to MPI.
 *
 *   mpiexec -n 4 ./inside_mpi
 */
#include <limits.h>
#include <modex.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* MPI counts in ints. Every rank has the same sizes, so all refuse together. */
static bool to_counts(const size_t *sizes, int ranks, int *counts, int *offsets)
{
    int total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        if (sizes[rank] > (size_t)(INT_MAX - total))
            return false;
        offsets[rank] = total;
        counts[rank] = (int)sizes[rank];
        total += counts[rank];
    }
    return true;
}

static int allgather(void *context, const void *mine, void *all, const size_t *sizes)
{
    MPI_Comm group = *(MPI_Comm *)context;
    int rank;
    int ranks;
    MPI_Comm_rank(group, &rank);
    MPI_Comm_size(group, &ranks);
    int *counts = calloc(2 * (size_t)ranks, sizeof *counts);
    if (!counts)
        return 1;
    int *offsets = counts + ranks;
    bool sent = to_counts(sizes, ranks, counts, offsets) &&
                MPI_Allgatherv(mine, counts[rank], MPI_BYTE, all, counts, offsets, MPI_BYTE,
                               group) == MPI_SUCCESS;
    free(counts);
    return sent ? 0 : 1;
}

static void check(modex_status_t status)
{
    if (status == MODEX_OK)
        return;
    fprintf(stderr, "modex: %s\n", modex_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(EXIT_FAILURE); /* MPICH may return from it */
}

/* `*group` must outlive the handle. */
static modex_t *join(MPI_Comm *group)
{
    int rank;
    int ranks;
    MPI_Comm_rank(*group, &rank);
    MPI_Comm_size(*group, &ranks);
    modex_options_t *options = NULL;
    modex_t *job = NULL;
    check(modex_options_create(&options));
    check(modex_options_set_allgather(options, rank, ranks, allgather, group));
    check(modex_init_with(&job, options));
    modex_options_free(options);
    return job;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm group = MPI_COMM_WORLD;
    modex_t *job = join(&group);

    int rank = modex_rank(job);
    check(modex_put(job, "number", &rank, sizeof rank));
    check(modex_fence(job));
    int sum = 0;
    for (int peer = 0; peer < modex_size(job); peer++) {
        modex_bytes_t card;
        check(modex_get(job, peer, "number", &card));
        sum += *(const int *)card.data;
    }
    printf("rank %d: sum %d, hosts %d, backend %s\n", rank, sum, modex_host_count(job),
           modex_backend(job));

    check(modex_finalize(job));
    return MPI_Finalize();
}
