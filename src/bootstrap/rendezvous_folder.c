/* A rendezvous in a folder that the hosts share. Rank 0 writes one file and renames it into place,
 * over any that an earlier attempt has left. The file's first line is a random tag, by which its
 * writer knows it. No clocks are compared and no locks are taken. */
#include "bootstrap/rendezvous.h"

#include "base/descriptor.h"
#include "base/identity.h"
#include "bootstrap/cleanup.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LITTER_SECONDS = 7 * 24 * 3600 };
enum { TAG_LENGTH = 16, OPEN_FLAGS = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK };
static const char prefix[] = ".modex-contact-";

struct path {
    char text[PATH_MAX + NAME_MAX];
};

struct published {
    char tag[TAG_LENGTH + 1];
    struct mdx_cleanup cleanup;
};

/* With a tag, the path under which the file is written. */
static struct path path_of(const struct mdx_rendezvous *rendezvous, const char *tag)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s%016" PRIx64 "%s%.16s", rendezvous->address, prefix,
             rendezvous->name, *tag ? "." : "", tag);
    return path;
}

/* With a secret the file needs no protection, which some file systems cannot give. */
static modex_status_t check_private(const struct mdx_rendezvous *rendezvous, int fd)
{
    struct stat about;
    if (fstat(fd, &about) != 0)
        return mdx_fail_system("examine the contact info");
    if (S_ISREG(about.st_mode) &&
        (rendezvous->has_secret || (about.st_uid == geteuid() && !(about.st_mode & 077))))
        return MODEX_OK;
    return mdx_fail(MODEX_DENIED,
                    "the contact info is not a private file of this user; set MODEX_RENDEZVOUS to "
                    "another folder, or set MODEX_SECRET");
}

/* A file server that is overloaded or restarting gives these, on a soft mount or with Lustre. */
static bool is_passing(int code)
{
    return code == ESTALE || code == EIO || code == ETIMEDOUT || code == EAGAIN || code == EINTR ||
           code == ESHUTDOWN || code == ENOTCONN;
}

static modex_status_t fail_to(const char *what)
{
    bool may_pass = is_passing(errno);
    modex_status_t status = mdx_fail_system(what);
    return may_pass ? MODEX_NOT_FOUND : status;
}

static modex_status_t is_absent(const struct mdx_rendezvous *rendezvous)
{
    return mdx_fail(MODEX_NOT_FOUND,
                    "if the hosts %s, set MODEX_RENDEZVOUS to a folder that they share%s%s",
                    rendezvous->is_home ? "share no home" : "do not share that folder",
                    rendezvous->is_home ? ", or MODEX_BACKEND=none for independent tasks" : "",
                    rendezvous->has_secret ? "; all need the same MODEX_SECRET" : "");
}

/* Leaves `tag` empty unless it succeeds. */
static modex_status_t read_file(struct mdx_rendezvous *rendezvous, char tag[TAG_LENGTH + 1])
{
    struct iovec parts[] = {{tag, TAG_LENGTH + 1},
                            {mdx_buffer_reserve(&rendezvous->value, MDX_ENCRYPTED_CONTACT_MAX),
                             MDX_ENCRYPTED_CONTACT_MAX}};
    memset(tag, 0, TAG_LENGTH + 1);
    if (!parts[1].iov_base)
        return mdx_no_memory();
    int fd = open(path_of(rendezvous, "").text, O_RDONLY | OPEN_FLAGS);
    if (fd < 0)
        return errno == ENOENT ? is_absent(rendezvous) : fail_to("open the contact info");
    modex_status_t status = check_private(rendezvous, fd);
    ssize_t got = status == MODEX_OK ? readv(fd, parts, MDX_COUNT(parts)) : 0;
    if (got < 0)
        status = fail_to("read the contact info");
    rendezvous->value.size += got > TAG_LENGTH ? (size_t)got - TAG_LENGTH - 1 : 0;
    tag[TAG_LENGTH] = '\0';
    close(fd);
    return status;
}

/* NFS remembers that a name was absent, for up to a minute, unless its folder is opened anew. */
static modex_status_t fetch(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    (void)wait;
    char tag[TAG_LENGTH + 1];
    int folder = open(rendezvous->address, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 && errno != EACCES) /* a drop box cannot be listed */
        return fail_to("use that folder");
    mdx_close(&folder);
    return read_file(rendezvous, tag);
}

/* Closing is what sends the bytes to an NFS server. */
static modex_status_t write_file(const struct mdx_rendezvous *rendezvous, const char *tag)
{
    struct path draft = path_of(rendezvous, tag);
    char line[TAG_LENGTH + 1];
    memcpy(line, tag, TAG_LENGTH);
    line[TAG_LENGTH] = '\n';
    struct iovec parts[] = {{line, sizeof line}, {rendezvous->value.data, rendezvous->value.size}};
    int fd = open(draft.text, O_WRONLY | O_CREAT | O_EXCL | OPEN_FLAGS, 0600);
    if (fd < 0)
        return fail_to("write a file");
    modex_status_t status = check_private(rendezvous, fd);
    errno = ENOSPC; /* what a short write means */
    if (status == MODEX_OK &&
        writev(fd, parts, MDX_COUNT(parts)) != (ssize_t)(sizeof line + rendezvous->value.size))
        status = fail_to("write a file");
    if (close(fd) != 0 && status == MODEX_OK)
        status = fail_to("write a file");
    if (status == MODEX_OK && rename(draft.text, path_of(rendezvous, "").text) != 0)
        status = fail_to("rename a file");
    if (status != MODEX_OK)
        unlink(draft.text);
    return status;
}

/* Jobs whose whole cgroup is killed leave their files. Our own file tells the server's time. */
static void remove_litter(const struct mdx_rendezvous *rendezvous)
{
    struct stat ours;
    struct stat theirs;
    DIR *folder =
        stat(path_of(rendezvous, "").text, &ours) == 0 ? opendir(rendezvous->address) : NULL;
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strncmp(entry->d_name, prefix, strlen(prefix)) == 0 &&
            fstatat(dirfd(folder), entry->d_name, &theirs, AT_SYMLINK_NOFOLLOW) == 0 &&
            theirs.st_uid == ours.st_uid && theirs.st_mtime + LITTER_SECONDS < ours.st_mtime)
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

/* A later attempt may have replaced our file with its own. */
static void release(struct mdx_rendezvous *rendezvous)
{
    struct published *published = rendezvous->state;
    char tag[TAG_LENGTH + 1];
    if (read_file(rendezvous, tag) == MODEX_OK && strcmp(tag, published->tag) == 0)
        unlink(path_of(rendezvous, "").text);
    mdx_cleanup_cancel(&published->cleanup);
    free(published);
}

static modex_status_t publish(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    (void)wait;
    struct published *published = calloc(1, sizeof *published);
    modex_status_t status =
        published ? mdx_random_hex(published->tag, TAG_LENGTH) : mdx_no_memory();
    if (status == MODEX_OK)
        status = write_file(rendezvous, published->tag);
    if (status == MODEX_SYSTEM)
        mdx_error_append("; set MODEX_RENDEZVOUS to a folder that the hosts share");
    if (status != MODEX_OK) {
        free(published);
        return status;
    }
    published->cleanup = mdx_cleanup_start(path_of(rendezvous, "").text, published->tag);
    rendezvous->state = published;
    remove_litter(rendezvous);
    return MODEX_OK;
}

const struct mdx_rendezvous_ops mdx_rendezvous_folder = {"in the folder ", true, publish, fetch,
                                                         release};
