/* Lines on standard error: one write each, "modex: " in front, control characters escaped. */
#ifndef MDX_BASE_LOG_H
#define MDX_BASE_LOG_H

#include "base/attributes.h"

MDX_PRINTF(1, 2) void mdx_say(const char *format, ...);
/* Only if MODEX_LOG is set, and not to 0. */
MDX_PRINTF(1, 2) void mdx_trace(const char *format, ...);

#endif
