/* Which MPI a program would load here, found without running the program. */
#ifndef MDX_CLI_DOCTOR_LINKED_MPI_H
#define MDX_CLI_DOCTOR_LINKED_MPI_H

#include "base/attributes.h"

#include <limits.h>
#include <modex.h>

struct mdx_channeled_mpi {
    char program[PATH_MAX];
    const char *name;       /* NULL if there is no MPI */
    char library[PATH_MAX]; /* the file that holds it, which may be the program */
    bool speaks_pmi;        /* else PMIx */
    /* A PMIx launcher, as uplinks name it, under which it does the opposite of what that suggests.
     */
    const char *exception;
    bool links_modex;
    char missing[NAME_MAX + 1]; /* a library that the loader cannot find, or "" */
};

/* Looks `program` up as a shell would. */
MDX_MUST_USE modex_status_t mdx_find_linked_mpi(const char *program, struct mdx_channeled_mpi *mpi);

#endif
