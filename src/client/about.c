/* The library's words about itself. */
#include "base/error.h"

#define QUOTE(text) #text
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)
#define NAMED(status) [status] = #status

const char *modex_version(void)
{
    return DOTTED(MODEX_VERSION_MAJOR, MODEX_VERSION_MINOR, MODEX_VERSION_PATCH);
}

const char *modex_error(void)
{
    return mdx_error();
}

const char *modex_status_name(modex_status_t status)
{
    static const char *const names[] = {
        NAMED(MODEX_OK),          NAMED(MODEX_NOT_FOUND),
        NAMED(MODEX_NOT_HERE),    NAMED(MODEX_INVALID),
        NAMED(MODEX_BAD_STATE),   NAMED(MODEX_TOO_BIG),
        NAMED(MODEX_NO_MEMORY),   NAMED(MODEX_SYSTEM),
        NAMED(MODEX_NO_LAUNCHER), NAMED(MODEX_LAUNCHER_FAILED),
        NAMED(MODEX_CORRUPT),     NAMED(MODEX_TIMED_OUT),
        NAMED(MODEX_PEER_LOST),   NAMED(MODEX_MISMATCH),
        NAMED(MODEX_DENIED),      NAMED(MODEX_UNSUPPORTED),
        NAMED(MODEX_EXISTS),      NAMED(MODEX_INTERRUPTED),
    };
    return (unsigned)status < MDX_COUNT(names) ? names[status] : "an unknown status";
}
