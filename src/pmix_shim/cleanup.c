/* Each file to be removed has a symbolic link in the folder, so that any process can finish the
 * work of a rank that was killed. A live job's folder is locked. */
#include "pmix_shim/cleanup.h"

#include "base/descriptor.h"
#include "base/settings.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum { UNLOCKED_AT_MOST_S = 10, WALK_DEPTH = 16 };
#define LINK_PREFIX "modex-remove."

static struct {
    char path[PATH_MAX];
    int lock;
    struct mdx_buffer files; /* this rank's, each ended by NUL */
} folder = {.lock = -1};

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)path, (void)file, (void)type, (void)walk;
    remove(path);
    return 0;
}

static int remove_with_target(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    char target[PATH_MAX] = "";
    struct mdx_span name = mdx_text(path + walk->base);
    if (mdx_skip(&name, LINK_PREFIX) && readlink(path, target, sizeof target - 1) > 0)
        unlink(target);
    return remove_entry(path, file, type, walk);
}

static void remove_tree(const char *path, bool with_targets)
{
    nftw(path, with_targets ? remove_with_target : remove_entry, WALK_DEPTH,
         FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static int lock(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0)
        mdx_close(&fd);
    return fd;
}

static void remove_if_stale(const char *path)
{
    struct stat file;
    if (lstat(path, &file) != 0 || file.st_uid != geteuid() ||
        file.st_mtime >= time(NULL) - UNLOCKED_AT_MOST_S)
        return;
    int fd = lock(path);
    if (fd >= 0)
        remove_tree(path, true);
    mdx_close(&fd);
}

/* Only there, since TMPDIR may be shared with hosts whose locks we cannot see. */
static void remove_stale_folders(void)
{
    glob_t found;
    if (glob("/dev/shm/modex-pmix.??????", GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        remove_if_stale(found.gl_pathv[i]);
    globfree(&found);
}

void mdx_pmix_make_folder(void)
{
    const char *parents[] = {"/dev/shm", mdx_variable("TMPDIR"), "/tmp"};
    remove_stale_folders();
    for (size_t i = 0; i < MDX_COUNT(parents); i++)
        if (parents[i] &&
            snprintf(folder.path, PATH_MAX, "%s/modex-pmix.XXXXXX", parents[i]) < PATH_MAX &&
            mkdtemp(folder.path)) {
            folder.lock = lock(folder.path);
            return;
        }
    *folder.path = '\0';
}

void mdx_pmix_adopt_folder(struct mdx_span path)
{
    snprintf(folder.path, sizeof folder.path, "%.*s", MDX_SPAN_ARGS(path));
}

const char *mdx_pmix_folder(void)
{
    return *folder.path ? folder.path : NULL;
}

/* Open MPI has yet to remove its shared memory, and would complain if that were gone. */
void mdx_pmix_remove_folder(void)
{
    if (folder.lock >= 0)
        remove_tree(folder.path, false);
    mdx_close(&folder.lock);
    *folder.path = '\0';
}

void mdx_pmix_clean_up_rank(void)
{
    struct mdx_span rest = mdx_buffer_span(&folder.files);
    for (struct mdx_span file; mdx_read_until(&rest, '\0', &file);)
        unlink((const char *)file.data);
}

void mdx_pmix_clean_up_host(void)
{
    if (*folder.path)
        remove_tree(folder.path, true);
}

static pmix_status_t register_file(struct mdx_span path)
{
    char link[PATH_MAX];
    if (path.size == 0 || path.data[0] != '/')
        return PMIX_ERR_BAD_PARAM;
    pthread_mutex_lock(&mdx_pmix.lock);
    size_t at = folder.files.size;
    mdx_write_string(&folder.files, path);
    pmix_status_t status = folder.files.failed ? PMIX_ERR_NOMEM : PMIX_SUCCESS;
    if (status == PMIX_SUCCESS && *folder.path &&
        (snprintf(link, sizeof link, "%s/" LINK_PREFIX "%u.%zu", folder.path, mdx_pmix.me.rank,
                  at) >= PATH_MAX ||
         symlink((const char *)folder.files.data + at, link) != 0))
        status = PMIX_ERROR;
    pthread_mutex_unlock(&mdx_pmix.lock);
    return status;
}

/* Nothing is removed unless it is named, so there is nothing to do for a file that is to stay. */
static pmix_status_t obey(const pmix_info_t *order)
{
    if (strcmp(order->key, PMIX_CLEANUP_IGNORE) == 0)
        return PMIX_SUCCESS;
    if (strcmp(order->key, PMIX_REGISTER_CLEANUP) != 0)
        return mdx_pmix_refuse("job control other than the removal of files");
    if (order->value.type != PMIX_STRING || !order->value.data.string)
        return PMIX_ERR_BAD_PARAM;
    pmix_status_t status = PMIX_SUCCESS;
    for (struct mdx_span list = mdx_text(order->value.data.string);
         status == PMIX_SUCCESS && list.size > 0;)
        status = register_file(mdx_read_token(&list, ','));
    return status;
}

pmix_status_t mdx_serve_Job_control_nb(MDX_MEMBERS, MDX_SETTINGS, pmix_info_cbfunc_t informed,
                                       void *context)
{
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (mdx_pmix.has_server)
        return mdx_pmix.lib.Job_control_nb(members, count, settings, setting_count, informed,
                                           context);
    pmix_status_t status = PMIX_SUCCESS;
    for (size_t i = 0; status == PMIX_SUCCESS && i < setting_count; i++)
        status = obey(&settings[i]);
    if (status == PMIX_SUCCESS && informed)
        informed(PMIX_SUCCESS, NULL, 0, context, NULL, NULL);
    return status;
}
