/* Other libraries of this process that may talk to the launcher too. */
#ifndef MDX_LAUNCHER_LOADED_MPI_H
#define MDX_LAUNCHER_LOADED_MPI_H

#include <stdbool.h>

enum mdx_mpi_family {
    MDX_NO_MPI,
    MDX_MPICH_FAMILY, /* MPICH, MVAPICH, Intel MPI: they speak on PMI_FD */
    MDX_OPEN_MPI_4,
    MDX_OPEN_MPI_5,
};

struct mdx_mpi {
    enum mdx_mpi_family family;
    bool initialized, finalized;
};

struct mdx_mpi mdx_find_mpi(void);
/* Whether a libpmi2 has opened the connection already. */
bool mdx_libpmi2_is_initialized(void);
/* Whether some other library may want the launcher's connection, now or later. In doubt it may. */
bool mdx_launcher_may_be_shared(void);

#define MDX_MPI_ORDER_CURE                                                  \
    "call MPI_Init before modex_init, give modex the MPI's allgather with " \
    "modex_options_set_allgather, or start the program with \"modex exec\""

#endif
