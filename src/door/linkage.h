/* What a program's libraries tell of the doors that it can use. Nothing of it is run. */
#ifndef MDX_DOOR_LINKAGE_H
#define MDX_DOOR_LINKAGE_H

#include "base/text.h"

#include <limits.h>
#include <modex.h>

/* The file that execvp would run. */
MDX_MUST_USE modex_status_t mdx_program_locate(const char *program, char path[PATH_MAX]);

/* What follows "#!"; empty if the file is no script. */
struct mdx_phrase mdx_script_interpreter(int fd);
/* That, or an ELF program's loader. */
struct mdx_phrase mdx_program_interpreter(const char *path);

/* Whether it might act differently if its output were a terminal, itself or through a program that
 * it starts. An MPI program does not count, since Open MPI's launchers give it one too. */
bool mdx_program_minds_terminals(const char *program);

/* Whether the loaded part of an ELF file holds this text. */
bool mdx_library_has_string(const char *path, const char *text);

struct mdx_linkage {
    bool only_pmi;          /* it links MPICH or an offspring that speaks PMI, and no libpmix */
    char libpmix[PATH_MAX]; /* the one that it is likely to load; empty if none is known */
    bool is_open_mpi, is_intel_mpi;
    bool is_mpich_5;        /* or later */
    bool has_psm3_over_tcp; /* its libfabric has that provider, which needs no fabric */
    char libmpi[PATH_MAX];  /* empty if it links no MPI */
    bool is_direct;         /* every rank's program links that itself, with no wrapper in front */
};

struct event_base;
struct mdx_linkage_search;

/* Examines a host's programs together, on a thread, since their libraries may lie on a slow file
 * system. `proc_infos` has one for each rank, behind its size as mdx_write_sized has it; they are
 * copied. `found` is called from the loop, and the search is then gone. */
MDX_MUST_USE modex_status_t mdx_linkage_search(struct event_base *loop, struct mdx_span proc_infos,
                                               void (*found)(void *context,
                                                             const struct mdx_linkage *),
                                               void *context, struct mdx_linkage_search **search);
/* In place of the call of `found`. Does not wait. Takes NULL. */
void mdx_linkage_abandon(struct mdx_linkage_search *search);

/* `folder` is the one in which it starts. `arguments` have spaces between them. */
void mdx_linkage_find(struct mdx_linkage *linkage, struct mdx_span program, const char *arguments,
                      const char *folder);

#endif
