/* modex status: finds this user's hubs on this host, and asks each about its job. */
#include "cli/status.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/sealed.h"
#include "base/socket.h"
#include "base/thread.h"
#include "cli/commands.h"
#include "cli/status/print.h"
#include "cli/usage.h"
#include "client/channel.h"
#include "hub/hub.h"
#include "launcher/ancestry.h"

#include <event2/event.h>
#include <getopt.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

/* These only bound the wait for a report; the job is not affected. */
enum { PATIENCE_MS = 2000, CONNECT_MS = 20 };

static const char help[] =
    "usage: modex status [--json]\n"
    "\n"
    "Shows your jobs that have ranks on this host: every rank with its host, process\n"
    "and state, the open rounds and who is missing from them, and the links.\n"
    "\n"
    "  --json      the same for programs\n"
    "  -h, --help  show this help\n"
    "\n"
    "The status is 1 if a hub of this host does not answer.\n";

struct inquiry {
    struct mdx_channel channel;
    pid_t hub;
    struct mdx_mapping layout;
    struct mdx_snapshot snapshot;
};

/* MODEX_DENIED for another user's hub. End the inquiry after a failure too. */
static modex_status_t ask(struct inquiry *inquiry, const char *address)
{
    struct mdx_wait wait = mdx_wait_for(CONNECT_MS);
    *inquiry = (struct inquiry){.channel = MDX_NO_CHANNEL};
    modex_status_t status = sodium_init() < 0 ? mdx_fail(MODEX_SYSTEM, "libsodium cannot start")
                                              : mdx_connect(address, &wait, &inquiry->channel.fd);
    if (status != MODEX_OK)
        return status;
    inquiry->hub = mdx_peer_process(inquiry->channel.fd);
    return mdx_channel_send(
        &inquiry->channel,
        &(struct mdx_frame){.type = MDX_ASK_STATUS, .status = {randombytes_random()}}, &wait);
}

static modex_status_t take_report(struct inquiry *inquiry, struct mdx_wait *wait)
{
    struct mdx_frame frame;
    modex_status_t status = mdx_channel_expect(&inquiry->channel, MDX_STATUS, &frame, wait);
    int layout = mdx_channel_take_descriptor(&inquiry->channel);
    if (status == MODEX_OK && layout >= 0 && !inquiry->snapshot.hosts) {
        status = mdx_map(layout, &inquiry->layout);
        if (status == MODEX_OK)
            status = mdx_layout_open(mdx_mapping_span(&inquiry->layout), &inquiry->snapshot.layout);
    }
    mdx_close(&layout);
    return status == MODEX_OK ? mdx_snapshot_add(&inquiry->snapshot, frame.body) : status;
}

/* It waits for as long as reports keep coming. A host that sends none is shown as such. */
static modex_status_t listen_to(struct inquiry *inquiry, struct mdx_wait *first)
{
    modex_status_t status = take_report(inquiry, first);
    if (status == MODEX_TIMED_OUT)
        return mdx_fail(status, "the hub in process %d does not answer; it may be stopped",
                        (int)inquiry->hub);
    while (status == MODEX_OK && mdx_snapshot_expects_more(&inquiry->snapshot)) {
        struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
        status = take_report(inquiry, &wait);
        if (status == MODEX_TIMED_OUT || status == MODEX_PEER_LOST)
            return mdx_snapshot_finish(&inquiry->snapshot);
    }
    if (status == MODEX_OK)
        return mdx_snapshot_finish(&inquiry->snapshot);
    mdx_error_prepend("cannot ask the hub in process %d: ", (int)inquiry->hub);
    return status;
}

static void end_inquiry(struct inquiry *inquiry)
{
    mdx_channel_close(&inquiry->channel);
    mdx_snapshot_free(&inquiry->snapshot);
    mdx_unmap(&inquiry->layout);
}

/* ---- For a time limit. The hub's loop must go on, so a thread asks it as any client would. ----
 */

struct last_look {
    struct mdx_identity identity;
    int wakeup;
    pthread_t thread;
    void (*done)(void *context);
    void *context;
};

/* In one write, or the ranks' own lines would come between ours. */
static void *look(void *context)
{
    const struct last_look *last = context;
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    struct inquiry inquiry;
    char *text = NULL;
    size_t size = 0;
    FILE *out = NULL;
    if (ask(&inquiry, last->identity.address) == MODEX_OK && listen_to(&inquiry, &wait) == MODEX_OK)
        out = open_memstream(&text, &size);
    else
        mdx_say("%s", mdx_error());
    if (out) {
        mdx_snapshot_print(&inquiry.snapshot, out);
        if (fclose(out) == 0)
            fwrite(text, 1, size, stderr);
    }
    free(text);
    end_inquiry(&inquiry);
    mdx_wakeup_post(last->wakeup);
    return NULL;
}

/* A reader that leaves our standard error full must not keep the job from its end. */
static void end_look(int wakeup, short events, void *context)
{
    (void)wakeup;
    struct last_look *last = context;
    if (events & EV_READ) {
        pthread_join(last->thread, NULL);
        mdx_close(&last->wakeup);
    } else {
        pthread_detach(last->thread);
    }
    last->done(last->context);
}

void mdx_status_print_then(struct mdx_hub *hub, void (*done)(void *context), void *context)
{
    static struct last_look last; /* the thread may outlast the hub */
    last = (struct last_look){*mdx_hub_identity(hub), -1, .done = done, .context = context};
    if (mdx_wakeup_create(&last.wakeup) != MODEX_OK ||
        mdx_thread_start(&last.thread, look, &last) != MODEX_OK) {
        mdx_say("cannot show the job's state: %s", mdx_error());
        done(context);
    } else if (event_base_once(mdx_hub_loop(hub), last.wakeup, EV_READ, end_look, &last,
                               &(struct timeval){.tv_sec = 3 * PATIENCE_MS / 1000}) != 0) {
        end_look(-1, EV_TIMEOUT, &last);
    }
}

/* ---- The command ---- */

static bool is_hex(struct mdx_span text, size_t length)
{
    return text.size == length && strspn((const char *)text.data, "0123456789abcdef") == length;
}

/* A line of /proc/net/unix has "Num RefCount Protocol Flags Type St Inode Path", and a listener
 * these flags. A hub that is still joining listens where it was elected. */
static bool find_hub_in(struct mdx_span line, struct mdx_phrase *address)
{
    struct mdx_span fields;
    if (!mdx_read_until(&line, '@', &fields) ||
        !memmem(fields.data, fields.size, " 00010000 ", strlen(" 00010000 ")))
        return false;
    snprintf(address->text, sizeof address->text, "%.*s", MDX_SPAN_ARGS(line));
    struct mdx_span name = mdx_text(address->text);
    return mdx_skip(&name, "modex-") &&
           (mdx_skip(&name, "host-") ? is_hex(name, MDX_TOKEN_LENGTH)
                                     : is_hex(name, MDX_JOB_ID_LENGTH));
}

/* All are asked before any is heard, so hubs that are stopped cost one wait together. */
static modex_status_t ask_all(struct mdx_buffer *inquiries, int *of_others)
{
    struct mdx_buffer sockets = {0};
    modex_status_t status = mdx_process_read(getpid(), "net/unix", &sockets)
                                ? MODEX_OK
                                : mdx_fail_system("read /proc/net/unix");
    struct mdx_phrase address;
    for (struct mdx_span rest = mdx_buffer_span(&sockets), line;
         status == MODEX_OK && mdx_read_until(&rest, '\n', &line);) {
        if (!find_hub_in(line, &address))
            continue;
        struct inquiry *inquiry = (void *)mdx_buffer_reserve(inquiries, sizeof *inquiry);
        status = inquiry ? mdx_reserve_descriptors(MDX_SPARE_DESCRIPTORS) : mdx_no_memory();
        if (status != MODEX_OK)
            break;
        modex_status_t asked = ask(inquiry, address.text);
        *of_others += asked == MODEX_DENIED;
        if (asked == MODEX_OK)
            inquiries->size += sizeof *inquiry;
        else
            end_inquiry(inquiry);
        if (asked == MODEX_SYSTEM || asked == MODEX_NO_MEMORY) /* otherwise it has just ended */
            status = asked;
    }
    mdx_buffer_free(&sockets);
    return status;
}

static void print_failure(const struct inquiry *inquiry, struct mdx_json *json)
{
    mdx_json_begin_object(json, NULL);
    mdx_json_text(json, "state", "unknown");
    mdx_json_text(json, "note", mdx_error());
    mdx_json_integer(json, "hub_pid", inquiry->hub);
    mdx_json_end_object(json);
}

/* `json` is NULL for text. Returns whether every hub has answered. */
static bool show(struct inquiry *inquiries, size_t count, struct mdx_json *json)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    bool is_complete = true;
    for (size_t i = 0; i < count; i++) {
        modex_status_t status = listen_to(&inquiries[i], &wait);
        bool has_failed = status != MODEX_OK && status != MODEX_PEER_LOST;
        if (status == MODEX_OK && json)
            mdx_snapshot_print_json(&inquiries[i].snapshot, json);
        else if (status == MODEX_OK)
            mdx_snapshot_print(&inquiries[i].snapshot, stdout);
        else if (has_failed && json)
            print_failure(&inquiries[i], json);
        else if (has_failed)
            mdx_say("%s", mdx_error());
        is_complete &= !has_failed;
        end_inquiry(&inquiries[i]);
    }
    return is_complete;
}

static int show_all(bool as_json)
{
    struct mdx_buffer inquiries = {0};
    struct mdx_json json = {.out = stdout};
    int of_others = 0;
    bool is_complete = ask_all(&inquiries, &of_others) == MODEX_OK;
    size_t count = inquiries.size / sizeof(struct inquiry);
    if (!is_complete)
        mdx_say("%s", mdx_error());
    if (as_json) {
        mdx_json_begin_object(&json, NULL);
        mdx_json_begin_array(&json, "jobs");
    } else if (count == 0 && is_complete) {
        printf("you have no job on %s%s\n", mdx_this_host().text,
               of_others ? "; other users' jobs are shown only to them" : "");
    }
    is_complete &= show((void *)inquiries.data, count, as_json ? &json : NULL);
    if (as_json) {
        mdx_json_end_array(&json);
        mdx_json_end_object(&json);
    }
    mdx_buffer_free(&inquiries);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return is_complete ? EXIT_SUCCESS : EXIT_FAILURE;
    mdx_say("cannot write the report: %s", strerror(errno));
    return EXIT_FAILURE;
}

int mdx_status_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool as_json = false;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;
         as_json = true) {
        if (option == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        if (option != 'j' && mdx_bad_option(option, argv) != MODEX_OK)
            return mdx_usage_error("status", mdx_error());
    }
    return optind < argc ? mdx_usage_error("status", "it takes no arguments") : show_all(as_json);
}
