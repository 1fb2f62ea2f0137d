/* The one value that a bootstrap carries: the job's identity, and where its root hub listens. */
#ifndef MDX_FORMAT_CONTACT_H
#define MDX_FORMAT_CONTACT_H

#include "base/buffer.h"
#include "base/identity.h"

enum { MDX_ENDPOINTS_MAX = 32 };

/* These are its bytes on the wire. */
struct mdx_endpoint {
    uint8_t address[16]; /* IPv6, or IPv4 mapped into it */
    uint8_t port[2];     /* big-endian, as in a socket address */
};

/* The ways to one hub. All zero is none. */
struct mdx_endpoints {
    struct mdx_host_name host;
    size_t count;
    size_t slower; /* the last ones, which are on slower networks than the first */
    struct mdx_endpoint list[MDX_ENDPOINTS_MAX];
};

struct mdx_contact {
    struct mdx_identity identity;
    int size;
    bool supervised;           /* rank 0 is under `modex exec` */
    bool survives;             /* losses */
    uint16_t master_port;      /* for --torch, on rank 0's host; 0 for none */
    struct mdx_endpoints root; /* none where the job is to use the launcher */
};

void mdx_endpoints_write(struct mdx_buffer *out, const struct mdx_endpoints *endpoints);
MDX_MUST_USE bool mdx_endpoints_read(struct mdx_span in, struct mdx_endpoints *endpoints);

void mdx_contact_write(struct mdx_buffer *out, const struct mdx_contact *contact);
MDX_MUST_USE modex_status_t mdx_contact_read(struct mdx_span in, struct mdx_contact *contact);

#endif
