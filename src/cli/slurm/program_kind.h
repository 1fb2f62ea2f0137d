/* What a step's command line tells of its need for PMI or PMIx. Every step of a site passes here,
 * so this reads a few hundred bytes of one file, and runs nothing. */
#ifndef MDX_CLI_SLURM_PROGRAM_KIND_H
#define MDX_CLI_SLURM_PROGRAM_KIND_H

enum mdx_program_kind {
    MDX_SERVES_ITSELF, /* a launcher, its daemon, or a program that links libmodex and no MPI */
    MDX_LINKS_MPI,
    MDX_MAY_START_MPI, /* a script, an interpreter, or any other program */
};

enum mdx_program_kind mdx_program_kind(char *const *words);

#endif
