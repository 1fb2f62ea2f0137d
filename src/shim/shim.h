/* What libpmi and libpmi2 share. Each has its own copy, and so its own handle and keys.
 * Functions that return int give a PMI-1 code; PMI-2 numbers its codes alike. */
#ifndef MDX_SHIM_SHIM_H
#define MDX_SHIM_SHIM_H

#include "format/pmi_kvs.h"

#include <modex/pmi.h>

struct mdx_shim {
    modex_t *job;   /* NULL outside init and finalize */
    unsigned users; /* two libraries of one program may each call init */
    struct mdx_kvs kvs;
    int index_code; /* of the last update of `kvs` */
};

extern struct mdx_shim mdx_shim;

int mdx_shim_open(void);
int mdx_shim_close(void);

/* A code cannot carry libmodex's explanation, so this prints it, unless the answer is a mere no. */
int mdx_shim_code(modex_status_t status);
/* Says that modex lacks `function`. */
void mdx_shim_refuse(const char *function);

/* These hand a result to the caller, after checking the state and the destination. */
int mdx_shim_give_number(int *out, int number);
int mdx_shim_give_text(char *out, int size, struct mdx_span text);
int mdx_shim_give_id(char *out, int size);

/* Writes PMI_process_mapping, as mdx_mapping_offer does. */
void mdx_shim_mapping(struct mdx_buffer *out);

int mdx_shim_publish(const char *service, const char *port);
int mdx_shim_lookup(const char *service, char *port, int size);
int mdx_shim_unpublish(const char *service);

#endif
