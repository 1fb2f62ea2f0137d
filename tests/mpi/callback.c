/* The scenarios of api.c, through MPI's allgather. After CALLS_LEFT calls, if set, that fails. */
#include <modex.h>
#include <mpi.h>
#include <stdlib.h>

static modex_status_t init_through_mpi(modex_t **job);
#define modex_init init_through_mpi
#include "../programs/api.c" // NOLINT(bugprone-suspicious-include)

enum { RANKS_MAX = 8 };
static int world_rank, world_size;
static long calls_left = -1;
static _Thread_local bool is_caller;

static int allgather(void *context, const void *mine, void *all, const size_t *lengths)
{
    (void)context;
    CHECK(is_caller);
    int counts[RANKS_MAX] = {0};
    int offsets[RANKS_MAX + 1] = {0};
    for (int rank = 0; rank < world_size; rank++) {
        counts[rank] = (int)lengths[rank];
        offsets[rank + 1] = offsets[rank] + counts[rank];
    }
    if (calls_left-- == 0)
        return 17;
    return MPI_Allgatherv(mine, counts[world_rank], MPI_BYTE, all, counts, offsets, MPI_BYTE,
                          MPI_COMM_WORLD);
}

static void finalize_mpi(void)
{
    MPI_Finalize();
}

static modex_status_t init_through_mpi(modex_t **job)
{
    modex_options_t *options;
    const char *limit = getenv("CALLS_LEFT");
    calls_left = limit ? number(limit) : -1;
    is_caller = true;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    CHECK(world_size <= RANKS_MAX && atexit(finalize_mpi) == 0);
    OK(modex_options_create(&options));
    OK(modex_options_set_allgather(options, world_rank, world_size, allgather, NULL));
    OK(modex_init_with(job, options));
    modex_options_free(options);
    CHECK(strcmp(modex_backend(*job), "callback") == 0);
    return MODEX_OK;
}
