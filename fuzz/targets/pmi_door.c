/* The PMI door of a real hub, with two ranks that send anything. It has no spawner, and so starts
 * no program. */
#include "base/descriptor.h"
#include "door/pmi.h"
#include "door/pmi_client.h"
#include "hub/progress.h"
#include "support.h"

#include <event2/event.h>
#include <sys/socket.h>

enum { RANKS = 2, TURNS = 3, REPLY_MAX = 1 << 20 };

struct scene {
    struct mdx_hub *hub;
    struct mdx_pmi_door door;
    int fds[RANKS];
    bool pmi2[RANKS];
};

static void do_nothing(void *context, struct mdx_hub *hub)
{
    (void)context, (void)hub;
}

/* Whatever was asked, the door says only whole replies, each with its command. */
static void hear(struct scene *scene, int rank)
{
    static uint8_t room[REPLY_MAX];
    ssize_t got = recv(scene->fds[rank], room, sizeof room, MSG_DONTWAIT);
    struct mdx_span in = mdx_span(room, got > 0 ? (size_t)got : 0);
    while (in.size > 0) {
        struct mdx_pmi_message reply;
        REQUIRE(mdx_pmi_step(&in, scene->pmi2[rank] ? MDX_PMI2 : MDX_PMI1_REPLY, REPLY_MAX,
                             &reply) == MDX_MESSAGE);
        REQUIRE(mdx_pmi_field(&reply, "cmd").data);
        scene->pmi2[rank] |= mdx_is(mdx_pmi_field(&reply, "cmd"), "response_to_init") &&
                             mdx_is(mdx_pmi_field(&reply, "pmi_version"), "2");
        scene->pmi2[rank] &= !mdx_is(mdx_pmi_field(&reply, "cmd"), "finalize-response") ||
                             !mdx_is(mdx_pmi_field(&reply, "rc"), "0");
    }
}

static void say(struct scene *scene, int rank, struct mdx_span bytes)
{
    send(scene->fds[rank], bytes.data, bytes.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    for (int turn = 0; turn < TURNS; turn++)
        event_base_loop(mdx_hub_loop(scene->hub), EVLOOP_NONBLOCK);
    for (int each = 0; each < RANKS; each++)
        hear(scene, each);
}

/* One of the door's own commands, with fields that some command reads. */
static void forge_request(struct mdx_span *choices, bool pmi2, struct mdx_buffer *out)
{
    static const char *const names[] = {"key",   "value", "kvsname", "service",     "port",
                                        "name",  "wait",  "thrid",   "pmi_version", "jobid",
                                        "srcid", "msg",   "exitcode"};
    static const char *const values[] = {"1", "2", "TRUE", "PMI_process_mapping", "universeSize",
                                         ""};
    const struct mdx_pmi_command *commands = pmi2 ? mdx_pmi2_commands : mdx_pmi1_commands;
    size_t command_count = 1;
    struct mdx_buffer request = {0};
    while (commands[command_count].name)
        command_count++;
    mdx_printf(&request, "cmd=%s", commands[choose(choices, command_count)].name);
    for (uint32_t count = choose(choices, 4); count > 0; count--) {
        mdx_printf(&request, "%c%s=", pmi2 ? ';' : ' ', names[choose(choices, MDX_COUNT(names))]);
        uint32_t value = choose(choices, MDX_COUNT(values) + 1);
        mdx_write(&request,
                  value < MDX_COUNT(values) ? mdx_text(values[value]) : choose_bytes(choices, 15));
    }
    mdx_printf(&request, pmi2 ? ";" : "\n");
    if (pmi2)
        mdx_printf(out, "%6zu", request.size);
    mdx_write(out, mdx_buffer_span(&request));
    mdx_buffer_free(&request);
}

static void converse(struct scene *scene, struct mdx_span choices)
{
    while (choices.size > 0) {
        struct mdx_buffer bytes = {0};
        uint32_t form = choose(&choices, 32);
        int rank = (int)form % RANKS;
        if (form >= 30)
            mdx_write(&bytes, choose_bytes(&choices, 255));
        else if (form >= 28)
            mdx_printf(&bytes, "cmd=init pmi_version=%u\n", 1 + choose(&choices, 2));
        else
            forge_request(&choices, scene->pmi2[rank], &bytes);
        say(scene, rank, mdx_buffer_span(&bytes));
        mdx_buffer_free(&bytes);
    }
}

static void play(struct mdx_span input, bool as_it_is)
{
    static const struct mdx_supervisor supervisor = {.stop = do_nothing, .finished = do_nothing};
    struct scene scene = {.door = {.pmi1 = true, .pmi2 = true, .value_max = 1024}};
    REQUIRE(mdx_hub_create_alone(&(struct mdx_settings){.round_max = 512}, &supervisor, RANKS, NULL,
                                 &scene.hub) == MODEX_OK);
    const struct mdx_job *job = TAILQ_FIRST(&mdx_hub_core(scene.hub)->jobs);
    REQUIRE(mdx_pmi_door_add(&scene.door, scene.hub, job) == MODEX_OK);
    for (int rank = 0; rank < RANKS; rank++)
        REQUIRE(mdx_pmi_door_connect(&scene.door, scene.hub, rank, &scene.fds[rank]) == MODEX_OK);
    mdx_hub_started(scene.hub);
    if (as_it_is) {
        say(&scene, 0, mdx_text("cmd=init pmi_version=2\n"));
        say(&scene, 0, input);
        say(&scene, 1, input);
    } else {
        converse(&scene, input);
    }
    for (int rank = 0; rank < RANKS; rank++)
        mdx_close(&scene.fds[rank]);
    event_base_loop(mdx_hub_loop(scene.hub), EVLOOP_NONBLOCK);
    mdx_pmi_door_remove(&scene.door, job);
    mdx_hub_free(scene.hub);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    play(mdx_span(data, size), true);
    play(mdx_span(data, size), false);
    return 0;
}
