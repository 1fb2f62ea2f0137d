#include "base/huge_page.h"

#include "base/descriptor.h"
#include "base/sealed.h"
#include "base/thread.h"

#include <sys/mman.h>

enum { ADVICE_COLLAPSE = 25 }; /* from Linux 6.1; it needs no setting of the system's */

/* The mapping is private, since a shared one that a fork has copied would forbid the seal. */
static void *make(void *argument)
{
    struct mdx_huge_page *page = argument;
    struct mdx_mapping mapping = {0};
    bool is_huge = mdx_sealed_create(&page->fd) == MODEX_OK &&
                   mdx_sealed_write(page->fd, MDX_HUGE_PAGE - 1, mdx_span("", 1)) == MODEX_OK &&
                   mdx_map_aligned(page->fd, MDX_HUGE_PAGE, &mapping) &&
                   madvise(mapping.address, mapping.size, ADVICE_COLLAPSE) == 0;
    mdx_unmap(&mapping);
    if (is_huge)
        page->is_ready = true;
    else
        mdx_close(&page->fd);
    return NULL;
}

void mdx_huge_page_order(struct mdx_huge_page *page)
{
    if (!page->is_ordered)
        page->is_ordered = mdx_thread_start(&page->thread, make, page) == MODEX_OK;
}

int mdx_huge_page_take(struct mdx_huge_page *page)
{
    return atomic_exchange(&page->is_ready, false) ? page->fd : -1;
}

void mdx_huge_page_free(struct mdx_huge_page *page)
{
    if (page->is_ordered)
        pthread_join(page->thread, NULL);
    int fd = mdx_huge_page_take(page);
    mdx_close(&fd);
}
