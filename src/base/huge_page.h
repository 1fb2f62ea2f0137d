/* A sealable file of one huge page, made in advance. Ranks map a table in it with one fault.
 * Finding such a page may take the kernel long, so a thread asks for it, and nobody waits. */
#ifndef MDX_BASE_HUGE_PAGE_H
#define MDX_BASE_HUGE_PAGE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* All zero is one that has not been ordered. */
struct mdx_huge_page {
    bool is_ordered;
    pthread_t thread;
    atomic_bool is_ready;
    int fd;
};

/* Only the first call does anything. */
void mdx_huge_page_order(struct mdx_huge_page *page);
/* Its descriptor, once; -1 while there is none. */
int mdx_huge_page_take(struct mdx_huge_page *page);
void mdx_huge_page_free(struct mdx_huge_page *page);

#endif
