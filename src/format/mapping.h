/* PMI_process_mapping: the host of each rank, as text. */
#ifndef MDX_FORMAT_MAPPING_H
#define MDX_FORMAT_MAPPING_H

#include "base/buffer.h"

/* A longer one crashes MPICH 4, which runs well with none. */
enum { MDX_MAPPING_MAX = 672 };

/* Fills host_of[0..size). Reads triples, and Hydra 5's bare hosts and [...]xN groups. A short
 * list repeats and a long one is cut, as Hydra 4 means them. */
MDX_MUST_USE bool mdx_mapping_read(struct mdx_span text, int *host_of, size_t size);

/* Plain triples that cover every rank: Intel MPI and MPICH 4 read nothing else. */
void mdx_mapping_write(struct mdx_buffer *out, const int *host_of, size_t size);
/* What a rank is given: fills the empty `out`, unless that would pass MDX_MAPPING_MAX. */
void mdx_mapping_offer(struct mdx_buffer *out, int size, int (*host_of)(const void *job, int rank),
                       const void *job);

#endif
