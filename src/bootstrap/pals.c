/* Cray PALS, whose own PMI only Cray's library speaks. No variable need give the size; the file
 * that PALS_APINFO names does. */
#include "bootstrap/rendezvous.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"
#include "format/apinfo.h"
#include "launcher/detection.h"
#include "launcher/nesting.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static modex_status_t read_apinfo(const char *path, struct mdx_apinfo *info)
{
    uint8_t front[MDX_APINFO_FRONT];
    struct stat about;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t got = fd >= 0 && fstat(fd, &about) == 0 ? read(fd, front, sizeof front) : -1;
    modex_status_t status =
        got < 0 ? mdx_fail_system("read it")
                : mdx_apinfo_read(mdx_span(front, (size_t)got), (uint64_t)about.st_size, info);
    mdx_close(&fd);
    if (status != MODEX_OK)
        mdx_error_prepend("PALS_APINFO does not give the job's size: ");
    return status;
}

/* A container may not see the file. */
static modex_status_t describe(struct mdx_apinfo *info)
{
    const char *path = mdx_variable("PALS_APINFO");
    *info = (struct mdx_apinfo){.ranks = mdx_variable_number("PMI_SIZE")};
    modex_status_t status =
        path ? read_apinfo(path, info)
             : mdx_fail(MODEX_NO_LAUNCHER, "neither PALS_APINFO nor PMI_SIZE gives the job's size");
    return info->ranks > 0 ? MODEX_OK : status;
}

static bool detect(bool demanded)
{
    struct mdx_apinfo info;
    struct mdx_task task = mdx_find_task();
    int rank = mdx_variable_number("PALS_RANKID");
    if (rank < 0 || !mdx_variable("PALS_APID")) {
        mdx_set_error("PALS_RANKID or PALS_APID is not set");
        return false;
    }
    if (mdx_slurm_step_is_inherited()) {
        mdx_set_error("this is a batch script, and the variables are those of its submitter");
        return false;
    }
    if (describe(&info) != MODEX_OK)
        return false;
    bool inner =
        mdx_variable("PMI_FD") || mdx_variable("PMI_PORT") ||
        (task.size > 1 && (task.size != info.ranks || (task.rank >= 0 && task.rank != rank)));
    if (inner && !demanded)
        mdx_set_error("another launcher runs inside PALS");
    return !inner || demanded;
}

static modex_status_t open_application(struct mdx_bootstrap *bootstrap,
                                       const struct mdx_uplink_request *request,
                                       struct mdx_wait *wait)
{
    static const char *const application[] = {"PALS_APID", NULL};
    (void)request, (void)wait;
    struct mdx_apinfo info;
    modex_status_t status = describe(&info);
    if (status != MODEX_OK)
        return status;
    return mdx_rendezvous_open(
        bootstrap, &(struct mdx_rendezvous_spec){
                       .launcher = "Cray PALS",
                       .rank_variable = "PALS_RANKID",
                       .rank = mdx_variable_number("PALS_RANKID"),
                       .size = info.ranks,
                       .several_hosts = info.hosts > 1,
                       .job_variables = application,
                       .name_is_unique = true,
                       .ops = info.hosts == 1 ? &mdx_rendezvous_host : &mdx_rendezvous_folder,
                   });
}

const struct mdx_bootstrap_ops mdx_bootstrap_pals = {"pals", detect, open_application,
                                                     MDX_RENDEZVOUS_OPS};
