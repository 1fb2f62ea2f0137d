#include "base/sealed.h"

#include "base/descriptor.h"
#include "base/error.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SEALS = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE };

/* A process has 65,530 mappings, and most are its own to use. */
enum { MAPPINGS_SHARE = 4096, COPY_MAX = 1 << 20, SMALL_MAX = 8192 };
static atomic_int mappings;

modex_status_t mdx_sealed_create(int *fd)
{
    *fd = memfd_create("modex", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return *fd < 0 ? mdx_fail_system("create this host's table") : MODEX_OK;
}

modex_status_t mdx_sealed_write(int fd, uint64_t offset, struct mdx_span bytes)
{
    struct rlimit limit; /* writing past it would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size > limit.rlim_cur)
        return mdx_fail(MODEX_SYSTEM,
                        "this host's table is larger than the file size limit of %ju bytes; "
                        "raise it with ulimit -f",
                        (uintmax_t)limit.rlim_cur);
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = TEMP_FAILURE_RETRY(
            pwrite(fd, bytes.data + done, bytes.size - done, (off_t)(offset + done)));
        if (written < 0)
            return mdx_fail_system("fill this host's table");
        done += (size_t)written;
    }
    return MODEX_OK;
}

modex_status_t mdx_seal(int fd)
{
    return fcntl(fd, F_ADD_SEALS, SEALS) == 0 ? MODEX_OK
                                              : mdx_fail_system("seal this host's table");
}

modex_status_t mdx_seal_copy(struct mdx_span bytes, int *fd)
{
    modex_status_t status = mdx_sealed_create(fd);
    if (status == MODEX_OK)
        status = mdx_sealed_write(*fd, 0, bytes);
    if (status == MODEX_OK)
        status = mdx_seal(*fd);
    if (status != MODEX_OK)
        mdx_close(fd);
    return status;
}

/* Older kernels refuse MAP_SHARED on a sealed file. Pages never written are shared anyway. */
static bool map_at(void *place, int fd, size_t size, struct mdx_mapping *mapping)
{
    void *address = mmap(place, size, PROT_READ, MAP_PRIVATE | (place ? MAP_FIXED : 0), fd, 0);
    if (address == MAP_FAILED)
        return false;
    *mapping = (struct mdx_mapping){address, size, .origin = MDX_MAPPED};
    mappings++;
    return true;
}

bool mdx_map_aligned(int fd, size_t size, struct mdx_mapping *mapping)
{
    uint8_t *room = mmap(NULL, size + MDX_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return false;
    bool is_mapped = map_at(room + -(uintptr_t)room % MDX_HUGE_PAGE, fd, size, mapping);
    if (is_mapped)
        mapping->reservation = room;
    else
        munmap(room, size + MDX_HUGE_PAGE);
    return is_mapped;
}

static modex_status_t map_or_copy(int fd, size_t copy_max, struct mdx_mapping *mapping)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &file) != 0)
        return mdx_fail(MODEX_CORRUPT, "the hub sent no sealed table");
    size_t size = (size_t)file.st_size;
    void *copy =
        size > 0 && size <= (mappings < MAPPINGS_SHARE ? copy_max : COPY_MAX) ? malloc(size) : NULL;
    if (copy && pread(fd, copy, size, 0) == file.st_size) {
        *mapping = (struct mdx_mapping){copy, size, .origin = MDX_COPIED};
        return MODEX_OK;
    }
    free(copy);
    return (size < MDX_HUGE_PAGE ? map_at(NULL, fd, size, mapping)
                                 : mdx_map_aligned(fd, size, mapping))
               ? MODEX_OK
               : mdx_fail_system("map this host's table (see ulimit -v and vm.max_map_count)");
}

modex_status_t mdx_map(int fd, struct mdx_mapping *mapping)
{
    return map_or_copy(fd, 0, mapping);
}

modex_status_t mdx_map_unless_small(int fd, struct mdx_mapping *mapping)
{
    return map_or_copy(fd, SMALL_MAX, mapping);
}

void mdx_unmap(struct mdx_mapping *mapping)
{
    mappings -= mapping->origin == MDX_MAPPED;
    if (mapping->origin == MDX_COPIED)
        free(mapping->address);
    else if (mapping->reservation)
        munmap(mapping->reservation, mapping->size + MDX_HUGE_PAGE);
    else if (mapping->address)
        munmap(mapping->address, mapping->size);
    *mapping = (struct mdx_mapping){0};
}
