#include "base/descriptor.h"

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A bitmap needs no lock, which a fork handler could not take safely. Higher descriptors go
 * unmarked; only pages with a mark take memory. */
enum { MARKED_MAX = 1 << 17, WORD_BITS = 64 };
static _Atomic uint64_t marked[MARKED_MAX / WORD_BITS];

size_t mdx_count_descriptors(void)
{
    size_t count = 0;
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return errno == EMFILE ? (size_t)getdtablesize() : 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

/* Processes that differ by a few open files should name one figure. */
enum { FIGURE_STEP = 32 };
static atomic_size_t expected;

void mdx_expect_descriptors(size_t extra)
{
    expected = mdx_count_descriptors() + extra;
}

modex_status_t mdx_reserve_descriptors(size_t extra)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return mdx_fail_system("read the descriptor limit");
    size_t needed = mdx_count_descriptors() + extra;
    if (needed <= limit.rlim_cur)
        return MODEX_OK;
    if (needed > limit.rlim_max)
        return mdx_fail(MODEX_SYSTEM,
                        "this needs %zu open files, but the hard limit is %ju; raise it "
                        "(ulimit -Hn) or start fewer ranks on each host",
                        (mdx_max(needed, expected) / FIGURE_STEP + 1) * FIGURE_STEP,
                        (uintmax_t)limit.rlim_max);
    /* What the program had free before stays free. */
    rlim_t generous = limit.rlim_cur + needed;
    limit.rlim_cur = generous < limit.rlim_max ? generous : limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? MODEX_OK
                                                 : mdx_fail_system("raise the descriptor limit");
}

void mdx_keep_room_beside(int newest)
{
    if (newest >= getdtablesize() - MDX_SPARE_DESCRIPTORS &&
        mdx_reserve_descriptors(MDX_SPARE_DESCRIPTORS) != MODEX_OK)
        mdx_trace("%s", mdx_error());
}

/* Not opendir, which allocates; and not a loop up to the limit, which may be a billion. */
void mdx_each_descriptor(int first, void (*visit)(int fd))
{
    _Alignas(struct dirent64) char entries[4096];
    int listing = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (long size; (size = syscall(SYS_getdents64, listing, entries, sizeof entries)) > 0;)
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            int fd;
            if (mdx_parse_int(mdx_text(entry->d_name), first, INT_MAX, &fd) && fd != listing)
                visit(fd);
            at += entry->d_reclen;
        }
    close(listing);
}

static void close_descriptor(int fd)
{
    close(fd);
}

void mdx_close_from(int first)
{
    mdx_each_descriptor(first, close_descriptor);
}

int mdx_mark_private(int fd)
{
    if (fd >= 0 && fd < MARKED_MAX)
        marked[fd / WORD_BITS] |= (uint64_t)1 << fd % WORD_BITS;
    return fd;
}

void mdx_close(int *fd)
{
    if (*fd < 0)
        return;
    if (*fd < MARKED_MAX)
        marked[*fd / WORD_BITS] &= ~((uint64_t)1 << *fd % WORD_BITS);
    close(*fd);
    *fd = -1;
}

void mdx_close_marked(void)
{
    for (int word = 0; word < MARKED_MAX / WORD_BITS; word++)
        while (marked[word]) {
            int fd = word * WORD_BITS + __builtin_ctzll(marked[word]);
            mdx_close(&fd);
        }
}
