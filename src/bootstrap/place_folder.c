/* Meeting in a folder that the hosts share. Rank 0 rewrites one file at every beat, and a reader
 * takes only what it has seen change: a crash may have left an old file, and a network file system
 * may show one that is gone. No clocks are compared and no locks are taken. */
#include "bootstrap/meeting.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "bootstrap/pace.h"
#include "bootstrap/remover.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char prefix[] = ".modex-contact-";
enum { OPEN_FLAGS = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK };
/* A file that has not changed for this long has lost its rank 0. If that was only suspended, it
 * makes the file again. */
enum { DEAD_AFTER_MS = 8 * MDX_BEAT_MAX_MS, SWEEP_AFTER_SECONDS = 10 };
enum { OBJECTION_MS = 2 * MDX_BEAT_MAX_MS + 100 };

struct path {
    char text[PATH_MAX + sizeof prefix + 17];
};

struct posted {
    struct mdx_buffer written, seen;
    struct mdx_remover remover;
};

static struct path path_of(const struct mdx_meeting *meeting)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s%016" PRIx64, meeting->address, prefix,
             meeting->job);
    return path;
}

/* With a secret the file needs no protection, which some file systems cannot give. */
static modex_status_t check_private(const struct mdx_meeting *meeting, int fd)
{
    struct stat about;
    if (fstat(fd, &about) != 0)
        return mdx_fail_system("examine the contact info");
    if (S_ISREG(about.st_mode) &&
        (meeting->has_secret || (about.st_uid == geteuid() && !(about.st_mode & 077))))
        return MODEX_OK;
    return mdx_fail(MODEX_DENIED,
                    "the contact info is not a private file of this user; set MODEX_RENDEZVOUS to "
                    "another folder, or set MODEX_SECRET");
}

/* NFS remembers that a name was absent, for up to a minute, unless its folder is opened anew. It
 * checks a file's cached bytes only when that is opened, too. */
static modex_status_t read_file(const struct mdx_meeting *meeting, struct mdx_buffer *content)
{
    content->size = 0;
    uint8_t *room = mdx_buffer_reserve(content, MDX_POSTING_MAX);
    if (!room)
        return mdx_no_memory();
    int fd = open(meeting->address, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    mdx_close(&fd);
    fd = open(path_of(meeting).text, O_RDONLY | OPEN_FLAGS);
    if (fd < 0)
        return errno == ENOENT || errno == ESTALE ? MODEX_NOT_FOUND
                                                  : mdx_fail_system("open the contact info");
    modex_status_t status = check_private(meeting, fd);
    ssize_t got = status == MODEX_OK ? read(fd, room, MDX_POSTING_MAX) : 0;
    if (got < 0)
        status = errno == ESTALE ? MODEX_NOT_FOUND : mdx_fail_system("read the contact info");
    content->size = got > 0 ? (size_t)got : 0;
    close(fd);
    return status;
}

/* Waits for a whole posting other than `old`. */
static modex_status_t await_change(const struct mdx_meeting *meeting, struct mdx_span old,
                                   int64_t until, struct mdx_buffer *content, struct mdx_wait *wait)
{
    while (mdx_wait_now(wait) < until) {
        mdx_set_error("if it has, the hosts do not share that folder; MODEX_RENDEZVOUS names "
                      "another");
        modex_status_t status = mdx_await_beat(meeting->since, wait);
        if (status == MODEX_OK)
            status = read_file(meeting, content);
        if (status != MODEX_OK && status != MODEX_NOT_FOUND)
            return status;
        if (mdx_posting_is_whole(mdx_buffer_span(content)) &&
            !mdx_equal(mdx_buffer_span(content), old))
            return MODEX_OK;
    }
    return MODEX_NOT_FOUND;
}

/* Gives MODEX_NOT_FOUND if no rank 0 has shown itself by `until`. */
static modex_status_t await_live_posting(const struct mdx_meeting *meeting, int64_t until,
                                         struct mdx_buffer *content, struct mdx_wait *wait)
{
    struct mdx_buffer old = {0};
    modex_status_t status = read_file(meeting, &old);
    if (status == MODEX_OK || status == MODEX_NOT_FOUND)
        status = await_change(meeting, mdx_buffer_span(&old), until, content, wait);
    mdx_buffer_free(&old);
    return status;
}

static modex_status_t is_taken(void)
{
    return mdx_fail(MODEX_EXISTS, "another job's rank 0 is there too; give each job a folder of "
                                  "its own in MODEX_RENDEZVOUS, or its own MODEX_SECRET");
}

/* A task of an anonymous job cannot know whose rank 0 it sees, so it gives a second one time to
 * object, by a posting with no contact info. */
static modex_status_t await_objection(const struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    struct mdx_buffer seen = {0};
    struct mdx_span first = mdx_buffer_span(&meeting->posting);
    int64_t until = mdx_wait_now(wait) + OBJECTION_MS;
    modex_status_t status = first.size == MDX_POSTING_OVERHEAD ? is_taken() : MODEX_OK;
    while (status == MODEX_OK) {
        status = await_change(meeting, first, until, &seen, wait);
        if (status == MODEX_OK && seen.size == MDX_POSTING_OVERHEAD)
            status = is_taken();
    }
    mdx_buffer_free(&seen);
    if (status == MODEX_TIMED_OUT) /* the root can name whoever is really missing */
        return MODEX_OK;
    return status == MODEX_NOT_FOUND ? MODEX_OK : status;
}

static modex_status_t fetch(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    if (access(meeting->address, X_OK) != 0)
        return mdx_fail_system("use that folder");
    modex_status_t status = await_live_posting(meeting, MDX_NEVER, &meeting->posting, wait);
    return status == MODEX_OK && meeting->anonymous ? await_objection(meeting, wait) : status;
}

/* Closing is what sends the bytes to an NFS server. */
static modex_status_t write_file(struct mdx_meeting *meeting, int flags)
{
    struct posted *posted = meeting->state;
    const struct mdx_buffer *posting = &meeting->posting;
    int fd = open(path_of(meeting).text, O_WRONLY | OPEN_FLAGS | flags, 0600);
    if (fd < 0)
        return errno == EEXIST ? is_taken() : mdx_fail_system("write a file");
    modex_status_t status = check_private(meeting, fd);
    errno = ENOSPC;
    if (status == MODEX_OK && write(fd, posting->data, posting->size) != (ssize_t)posting->size)
        status = mdx_fail_system("write a file");
    if (close(fd) != 0 && status == MODEX_OK)
        status = mdx_fail_system("write a file");
    if (status != MODEX_OK)
        unlink(path_of(meeting).text);
    posted->written.size = 0;
    mdx_write(&posted->written, mdx_buffer_span(posting));
    return status == MODEX_OK ? mdx_buffer_status(&posted->written) : status;
}

/* Removes what jobs left that died together with their removers. Our own file tells the server's
 * time. */
static void sweep(const struct mdx_meeting *meeting)
{
    struct stat ours;
    struct stat theirs;
    DIR *folder = stat(path_of(meeting).text, &ours) == 0 ? opendir(meeting->address) : NULL;
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strncmp(entry->d_name, prefix, strlen(prefix)) == 0 &&
            fstatat(dirfd(folder), entry->d_name, &theirs, AT_SYMLINK_NOFOLLOW) == 0 &&
            theirs.st_uid == ours.st_uid && theirs.st_mtime + SWEEP_AFTER_SECONDS < ours.st_mtime)
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

/* The other job's tasks could be taken for ours, and ours for theirs, so both jobs must fail. */
static modex_status_t object(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    struct posted *posted = meeting->state;
    int64_t until = mdx_wait_now(wait) + OBJECTION_MS;
    modex_status_t status = MODEX_OK;
    posted->remover = mdx_remover_start(path_of(meeting).text);
    meeting->contact.size = 0;
    while (status == MODEX_OK && mdx_wait_now(wait) < until) {
        status = mdx_meeting_renew(meeting);
        if (status == MODEX_OK)
            status = write_file(meeting, O_CREAT | O_TRUNC);
        if (status == MODEX_OK)
            status = mdx_await_beat(meeting->since, wait);
    }
    return status == MODEX_INTERRUPTED ? status : is_taken();
}

static modex_status_t take_over(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    struct posted *posted = meeting->state;
    modex_status_t status =
        await_live_posting(meeting, mdx_wait_now(wait) + DEAD_AFTER_MS, &posted->seen, wait);
    if (status == MODEX_TIMED_OUT)
        mdx_set_error("timed out while checking that the contact info there is an old one");
    if (status == MODEX_OK)
        return meeting->anonymous ? object(meeting, wait) : is_taken();
    if (status != MODEX_NOT_FOUND)
        return status;
    unlink(path_of(meeting).text);
    return write_file(meeting, O_CREAT | O_EXCL);
}

static modex_status_t post(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    struct posted *posted = meeting->state = calloc(1, sizeof *posted);
    modex_status_t status = posted ? write_file(meeting, O_CREAT | O_EXCL) : mdx_no_memory();
    if (status == MODEX_EXISTS)
        status = take_over(meeting, wait);
    else if (status == MODEX_SYSTEM)
        mdx_error_append("; set MODEX_RENDEZVOUS to a folder that the hosts share");
    if (status != MODEX_OK)
        return status;
    posted->remover = mdx_remover_start(path_of(meeting).text);
    sweep(meeting);
    return MODEX_OK;
}

static modex_status_t check_ours(struct mdx_meeting *meeting)
{
    struct posted *posted = meeting->state;
    modex_status_t status = read_file(meeting, &posted->seen);
    bool ours = posted->written.size > 0 &&
                mdx_equal(mdx_buffer_span(&posted->seen), mdx_buffer_span(&posted->written));
    return status == MODEX_OK && !ours ? is_taken() : status;
}

static modex_status_t beat(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    (void)wait;
    modex_status_t status = check_ours(meeting);
    if (status == MODEX_NOT_FOUND)
        return write_file(meeting, O_CREAT | O_EXCL);
    return status == MODEX_OK ? write_file(meeting, O_CREAT) : status;
}

static void remove_file(struct mdx_meeting *meeting)
{
    struct posted *posted = meeting->state;
    if (!posted)
        return;
    if (check_ours(meeting) == MODEX_OK)
        unlink(path_of(meeting).text);
    mdx_remover_dismiss(&posted->remover);
    mdx_buffer_free(&posted->written);
    mdx_buffer_free(&posted->seen);
    free(posted);
    meeting->state = NULL;
}

const struct mdx_place mdx_place_folder = {"in the folder ", post, beat, remove_file, fetch};
