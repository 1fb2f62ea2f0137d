#include "cli/usage.h"

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"

#include <getopt.h>

modex_status_t mdx_bad_option(int option, char *const *argv)
{
    if (option == ':')
        return mdx_fail(MODEX_INVALID, "%s needs a value", argv[optind - 1]);
    return mdx_fail(MODEX_INVALID, "there is no option \"%s\"", argv[optind - 1]);
}

modex_status_t mdx_parse_count(const char *flag, const char *text, int most, int *count)
{
    if (mdx_parse_int(mdx_text(text), 1, most, count))
        return MODEX_OK;
    return mdx_fail(MODEX_INVALID, "%s must be 1 to %d, not \"%s\"", flag, most,
                    mdx_escape(mdx_text(text)).text);
}

int mdx_usage_error(const char *command, const char *mistake)
{
    mdx_say("%s; see \"modex %s --help\"", mistake, command);
    return MDX_EXIT_USAGE;
}
