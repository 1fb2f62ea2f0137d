#include "launcher/pmi_channel.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/inet.h"
#include "base/settings.h"
#include "base/socket.h"
#include "base/text.h"
#include "launcher/loaded_mpi.h"

#include <stdio.h>
#include <sys/stat.h>

enum { READ_SIZE = 64 * 1024, REPLY_MAX = 32 << 20 };
static const char whom[] = "the launcher";

static bool is_socket(int fd, ino_t *inode)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISSOCK(file.st_mode))
        return false;
    *inode = file.st_ino;
    return true;
}

bool mdx_pmi_detect(void)
{
    const char *number = mdx_variable("PMI_FD");
    ino_t inode;
    if (!number && !mdx_variable("PMI_PORT"))
        mdx_set_error("neither PMI_FD nor PMI_PORT is set");
    else if (number && !is_socket(mdx_variable_number("PMI_FD"), &inode))
        mdx_set_error("PMI_FD=%.20s is not an open socket: %s", mdx_escape(mdx_text(number)).text,
                      mdx_find_mpi().finalized
                          ? "MPI_Finalize closed it; exchange before that, or use \"modex exec\""
                          : "a wrapper or container between the launcher and this program dropped "
                            "it; let it pass, or put \"modex exec\" in front of the wrapper");
    else
        return true;
    return false;
}

static modex_status_t connect_to_port(struct mdx_wait *wait, int *fd)
{
    const char *setting = mdx_variable("PMI_PORT");
    modex_status_t status = mdx_inet_dial(setting, false, wait, fd);
    if (status != MODEX_OK)
        mdx_error_prepend("cannot reach the launcher at PMI_PORT=%s: ",
                          mdx_escape(mdx_text(setting)).text);
    return status == MODEX_NOT_FOUND || status == MODEX_INVALID ? MODEX_NO_LAUNCHER : status;
}

modex_status_t mdx_pmi_connect(struct mdx_pmi_channel *channel, struct mdx_wait *wait)
{
    *channel = (struct mdx_pmi_channel){.fd = mdx_variable_number("PMI_FD")};
    channel->inherited = channel->fd >= 0;
    modex_status_t status = channel->inherited ? MODEX_OK : connect_to_port(wait, &channel->fd);
    if (status == MODEX_OK && !is_socket(channel->fd, &channel->inode))
        return mdx_fail(MODEX_NO_LAUNCHER, "PMI_FD is not an open socket");
    return status;
}

bool mdx_pmi_is_open(const struct mdx_pmi_channel *channel)
{
    ino_t inode;
    return is_socket(channel->fd, &inode) && inode == channel->inode;
}

void mdx_pmi_disconnect(struct mdx_pmi_channel *channel)
{
    if (!channel->inherited)
        mdx_close(&channel->fd);
    mdx_buffer_free(&channel->in);
    mdx_buffer_free(&channel->out);
}

struct mdx_pmi_writer mdx_pmi_request(struct mdx_pmi_channel *channel, const char *command)
{
    return mdx_pmi_begin(&channel->out, channel->pmi2 ? MDX_PMI2 : MDX_PMI1_REQUEST, command);
}

static modex_status_t check_open(const struct mdx_pmi_channel *channel)
{
    if (mdx_pmi_is_open(channel))
        return MODEX_OK;
    return mdx_fail(MODEX_LAUNCHER_FAILED,
                    "another library of this process has closed the launcher's connection, as "
                    "MPI_Finalize does; exchange before that, or use \"modex exec\"");
}

/* The socket layer cannot tell a launcher that has gone from an interruption. */
static modex_status_t launcher_status(modex_status_t status, const struct mdx_wait *wait)
{
    bool gone = status == MODEX_PEER_LOST && !mdx_is_readable(wait->interrupter);
    return gone ? MODEX_LAUNCHER_FAILED : status;
}

modex_status_t mdx_pmi_send(struct mdx_pmi_channel *channel, struct mdx_pmi_writer *request,
                            struct mdx_wait *wait)
{
    modex_status_t status = mdx_pmi_end(request);
    if (status == MODEX_OK)
        status = check_open(channel);
    if (status == MODEX_OK)
        status =
            mdx_send(channel->fd, mdx_buffer_span(&channel->out), mdx_span(NULL, 0), wait, whom);
    mdx_buffer_clear(&channel->out);
    return launcher_status(status, wait);
}

static modex_status_t next_reply(struct mdx_pmi_channel *channel, struct mdx_pmi_message *reply,
                                 struct mdx_wait *wait)
{
    for (;;) {
        struct mdx_span rest = mdx_buffer_span(&channel->in);
        struct mdx_span old;
        enum mdx_step step = MDX_MALFORMED;
        if (mdx_read_span(&rest, channel->parsed, &old))
            step = mdx_pmi_step(&rest, channel->pmi2 ? MDX_PMI2 : MDX_PMI1_REPLY, REPLY_MAX, reply);
        channel->parsed = channel->in.size - rest.size;
        if (step == MDX_MESSAGE)
            return MODEX_OK;
        if (step != MDX_NEED_MORE)
            return mdx_fail(MODEX_LAUNCHER_FAILED, "the launcher's reply is not PMI: \"%.100s\"",
                            mdx_escape(rest).text);
        mdx_buffer_consume(&channel->in, channel->parsed);
        channel->parsed = 0;
        modex_status_t status = check_open(channel);
        if (status == MODEX_OK)
            status = mdx_receive(channel->fd, &channel->in, READ_SIZE, NULL, wait, whom);
        if (status != MODEX_OK)
            return launcher_status(status, wait);
    }
}

modex_status_t mdx_pmi_receive(struct mdx_pmi_channel *channel, const char *expected,
                               struct mdx_pmi_message *reply, struct mdx_wait *wait)
{
    modex_status_t status = next_reply(channel, reply, wait);
    if (status == MODEX_OK && !mdx_is(mdx_pmi_field(reply, "cmd"), expected))
        return mdx_fail(MODEX_LAUNCHER_FAILED, "the launcher sent \"%.200s\" in place of %s",
                        mdx_escape(reply->fields).text, expected);
    return status;
}

modex_status_t mdx_pmi_expect(struct mdx_pmi_channel *channel, const char *expected,
                              struct mdx_pmi_message *reply, struct mdx_wait *wait)
{
    modex_status_t status = mdx_pmi_receive(channel, expected, reply, wait);
    if (status == MODEX_OK && !mdx_pmi_succeeded(reply))
        return mdx_fail(MODEX_LAUNCHER_FAILED, "the launcher refused a request: \"%.300s\"",
                        mdx_escape(reply->fields).text);
    return status;
}

modex_status_t mdx_pmi_call(struct mdx_pmi_channel *channel, struct mdx_pmi_writer *request,
                            const char *expected, struct mdx_pmi_message *reply,
                            struct mdx_wait *wait)
{
    modex_status_t status = mdx_pmi_send(channel, request, wait);
    return status == MODEX_OK ? mdx_pmi_expect(channel, expected, reply, wait) : status;
}
