/* The hosts that `modex run` may use: those of the batch job around it, or else this one. */
#ifndef MDX_CLI_ALLOCATION_H
#define MDX_CLI_ALLOCATION_H

#include "base/buffer.h"
#include "base/dict.h"
#include "base/identity.h"

struct mdx_host {
    struct mdx_host_name name;
    int slots; /* 0 where nothing is allocated, as on a login host */
};

struct mdx_allocation {
    const char *system;      /* such as "PBS"; NULL outside an allocation */
    bool is_slurm;           /* the one system through which we start ranks */
    struct mdx_buffer hosts; /* of struct mdx_host, in the system's order */
    struct mdx_dict numbers; /* by name */
    int count;
    int here; /* this host is always among them */
};

/* Free it after a failure too. */
MDX_MUST_USE modex_status_t mdx_allocation_read(struct mdx_allocation *allocation);
/* The number of the host with that name or address, or -1. */
int mdx_allocation_find(const struct mdx_allocation *allocation, struct mdx_span name);
/* For a host that is not found, or that only another system than Slurm could reach. */
modex_status_t mdx_allocation_refuse(const struct mdx_allocation *allocation, struct mdx_span name);
void mdx_allocation_free(struct mdx_allocation *allocation);

static inline struct mdx_host *mdx_allocation_host(const struct mdx_allocation *allocation,
                                                   int number)
{
    return (struct mdx_host *)(void *)allocation->hosts.data + number;
}

#endif
