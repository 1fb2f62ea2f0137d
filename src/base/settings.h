/* What users and launchers set in the environment, and the stated limits. */
#ifndef MDX_BASE_SETTINGS_H
#define MDX_BASE_SETTINGS_H

#include "base/attributes.h"

#include <modex.h>
#include <stdint.h>

enum { MDX_RANKS_MAX = 1 << 24 };
/* A table addresses its records by 32-bit counts of 8-byte words. */
#define MDX_ROUND_CEILING ((uint64_t)31 << 30)

enum mdx_transport_choice { MDX_ANY_TRANSPORT, MDX_LINKS_ONLY, MDX_LAUNCHER_ONLY };

struct mdx_settings {
    uint32_t timeout_ms;                 /* MODEX_TIMEOUT; 0 for none */
    uint32_t stall_ms;                   /* MODEX_STALL_NOTICE; 0 for never */
    uint64_t round_max;                  /* MODEX_ROUND_MAX, in bytes */
    enum mdx_transport_choice transport; /* MODEX_TRANSPORT */
    uint32_t link_timeout_ms;            /* MODEX_LINK_TIMEOUT; 0 for none */
    uint16_t first_port, last_port;      /* MODEX_PORTS; 0 for any */
    uint32_t grace_ms;                   /* of a supervisor: from SIGTERM to SIGKILL */
    bool has_grace;                      /* the user has asked for that */
    char interfaces[256];                /* MODEX_INTERFACE; empty for all */
    bool survive;                        /* MODEX_SURVIVE: a lost rank does not end the job */
};

MDX_MUST_USE modex_status_t mdx_settings_read(struct mdx_settings *settings);

/* NULL if unset or empty. */
const char *mdx_variable(const char *name);
/* A number of at least 0, or -1 if the variable holds none. */
int mdx_variable_number(const char *name);

/* `source` names the flag or variable in the error. */
MDX_MUST_USE modex_status_t mdx_parse_seconds(const char *source, const char *text, uint32_t *ms);
MDX_MUST_USE modex_status_t mdx_seconds_to_ms(double seconds, uint32_t *ms);
/* Bytes, with an optional K, M or G (powers of 1024). */
MDX_MUST_USE modex_status_t mdx_parse_bytes(const char *source, const char *text, uint64_t most,
                                            uint64_t *bytes);

#endif
