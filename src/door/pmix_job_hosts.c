#include "door/pmix_job_hosts.h"

#include "base/dict.h"

#include <stdio.h>
#include <stdlib.h>

/* libpmix tells hosts apart by name alone, up to the first dot. Containers of one machine share its
 * name, and are hosts of their own to us. */
struct mdx_pmix_host *mdx_pmix_name_hosts(const struct mdx_layout *layout)
{
    struct mdx_dict taken = {0};
    struct mdx_pmix_host *hosts = calloc((size_t)layout->host_count, sizeof *hosts);
    for (int i = 0; hosts && i < layout->host_count; i++) {
        const char *name = mdx_layout_host_name(layout, i);
        bool is_address = name[strspn(name, "0123456789.")] == '\0'; /* which it leaves whole */
        struct mdx_entry entry = {.key = mdx_span(name, strcspn(name, is_address ? "" : "."))};
        if (entry.key.size == 0 || mdx_dict_find(&taken, entry.key) || strpbrk(name, ",;[] "))
            snprintf(hosts[i].name, sizeof hosts[i].name, "modex-host-%d", i);
        else
            snprintf(hosts[i].name, sizeof hosts[i].name, "%s", name);
        if (mdx_dict_set(&taken, entry) != MODEX_OK) {
            free(hosts);
            hosts = NULL;
        }
    }
    mdx_dict_clear(&taken);
    return hosts;
}
