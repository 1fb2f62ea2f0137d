/* A real hub's sockets and board, with strangers, ranks, subsets and launcher proxies that send
 * anything. It has MODEX_TRANSPORT=launcher, and so opens no port and dials nobody. */
#include "../../tests/support/lone_core.h"
#include "base/socket.h"
#include "forge.h"
#include "format/board.h"
#include "hub/abort.h"
#include "hub/state.h"
#include "support.h"

#include <event2/event.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CLIENTS = 6, TURNS = 3 };

struct client {
    int fd;
    uint32_t rank;
    bool may_know; /* it has given the token, or has come to the election's address */
    int bulletin;
    struct mdx_board_head *head; /* NULL without a slot */
    struct mdx_board_slot *slot;
};

struct scene {
    struct mdx_span choices;
    struct mdx_hub *hub;
    struct mdx_contact contact;
    char election_address[MDX_JOB_ID_LENGTH + sizeof "modex-host-"];
    struct client clients[CLIENTS];
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(mdx_listen) __real_mdx_listen, __wrap_mdx_listen;
__typeof__(mdx_hub_end_ranks) __wrap_mdx_hub_end_ranks;

/* A damaged contact must not make the hub take the address of some other program. */
modex_status_t __wrap_mdx_listen(const char *name, int *fd)
{
    return mdx_skip(&(struct mdx_span){(const uint8_t *)name, strlen(name)}, "modex-")
               ? __real_mdx_listen(name, fd)
               : mdx_fail(MODEX_EXISTS, "the address is not ours");
}

/* Every rank here is the fuzzer itself, which an abort would end. */
void __wrap_mdx_hub_end_ranks(const struct mdx_hub *hub, int exit_code)
{
    (void)exit_code;
    REQUIRE(!hub->config.supervisor);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void do_nothing(void *context, struct mdx_hub *hub)
{
    (void)context, (void)hub;
}

static void opened(void *context, struct mdx_hub *hub)
{
    (void)context;
    mdx_hub_started(hub);
}

static const struct mdx_supervisor supervisor = {
    .opened = opened, .stop = do_nothing, .finished = do_nothing};

static void create_hub(struct scene *scene)
{
    struct mdx_hub_config config = {{.round_max = LONE_ROUND_MAX, .transport = MDX_LAUNCHER_ONLY},
                                    .size = CHAIN_RANKS,
                                    .has_launcher = true};
    int listener;
    if (choose(&scene->choices, 3) == 0) {
        config.settings.survive = scene->choices.size % 2;
        REQUIRE(mdx_hub_create_alone(&config.settings, &supervisor, CHAIN_RANKS, NULL,
                                     &scene->hub) == MODEX_OK);
        mdx_hub_started(scene->hub);
        return;
    }
    config.supervisor = choose(&scene->choices, 2) ? &supervisor : NULL;
    config.own_rank = (int)choose(&scene->choices, CHAIN_RANKS);
    config.contact_may_be_stale = choose(&scene->choices, 2);
    scene->contact = (struct mdx_contact){.size = CHAIN_RANKS, .supervised = config.supervisor};
    REQUIRE(mdx_identity_create(&scene->contact.identity) == MODEX_OK);
    snprintf(scene->election_address, sizeof scene->election_address, "modex-host-%s",
             scene->contact.identity.job_id);
    REQUIRE(mdx_listen(scene->election_address, &listener) == MODEX_OK);
    REQUIRE(mdx_hub_create(&config, listener, &scene->hub) == MODEX_OK);
}

/* Were the memory to shrink, the hub would die of SIGBUS. */
static void map_slot(struct client *client, int memory, uint32_t offset)
{
    int access = PROT_READ | PROT_WRITE;
    client->head = mmap(NULL, sizeof *client->head, access, MAP_SHARED, memory, 0);
    client->slot = mmap(NULL, sizeof *client->slot, access, MAP_SHARED, memory, offset);
    REQUIRE(client->head != MAP_FAILED && client->slot != MAP_FAILED && ftruncate(memory, 0) != 0);
}

/* All that the hub says is frames, and all that a stranger gets is a refusal, or as our own user
 * the job's status. A read ends with the frame that has a descriptor. */
static void hear(struct client *client)
{
    static uint8_t room[1 << 20];
    int passed = -1;
    for (ssize_t got; (got = mdx_try_receive(client->fd, room, sizeof room, 0, &passed)) > 0;) {
        struct mdx_frame frame = {0};
        for (struct mdx_span in = mdx_span(room, (size_t)got); in.size > 0;) {
            size_t needed;
            REQUIRE(mdx_frame_step(&in, sizeof room, &frame, &needed) == MDX_MESSAGE);
            REQUIRE(client->may_know || frame.type == MDX_FAIL || frame.type == MDX_STATUS);
        }
        if (frame.type == MDX_SLOT)
            map_slot(client, passed, frame.slot.offset);
        if (frame.type == MDX_BULLETIN)
            client->bulletin = dup(passed);
        mdx_close(&passed);
    }
}

static void say(struct scene *scene, const struct client *client, struct mdx_span bytes)
{
    if (client->fd >= 0)
        send(client->fd, bytes.data, bytes.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    for (int turn = 0; turn < TURNS; turn++)
        event_base_loop(mdx_hub_loop(scene->hub), EVLOOP_NONBLOCK);
    for (int i = 0; i < CLIENTS; i++)
        hear(&scene->clients[i]);
}

static void connect_client(struct scene *scene, struct client *client)
{
    struct mdx_span *choices = &scene->choices;
    const struct mdx_identity *identity = mdx_hub_identity(scene->hub);
    struct mdx_wait wait = mdx_wait_for(1000);
    bool early = scene->hub->election_listener.fd >= 0;
    if (!early && scene->hub->listener.fd < 0)
        return;
    REQUIRE(mdx_connect(early ? scene->election_address : identity->address, &wait, &client->fd) ==
            MODEX_OK);
    client->rank = forge_number(choices);
    client->may_know = early;
    if (choose(choices, 8) == 7)
        return;
    struct mdx_buffer body = {0};
    struct mdx_buffer bytes = {0};
    struct mdx_frame hello = {.type = MDX_HELLO,
                              .hello = {client->rank, MDX_ROLE_RANK + choose(choices, 6),
                                        .size = CHAIN_RANKS, .wants_slot = true}};
    client->may_know = true;
    mdx_write(&body, mdx_text(identity->token));
    write_frame(choices, hello, &body, &bytes);
    say(scene, client, mdx_buffer_span(&bytes));
    mdx_buffer_free(&bytes);
}

static void forge_gathered(struct mdx_span *choices, struct mdx_buffer *body)
{
    struct mdx_bundle head = {.tag = forge_tag(choices)};
    head.number = forge_number(choices);
    for (int host = 0; host < CHAIN_HOSTS; host++)
        forge_bundle(choices, head, body);
}

static void forge_frame(struct scene *scene, const struct client *client, struct mdx_buffer *out)
{
    struct mdx_span *choices = &scene->choices;
    static const uint8_t types[] = {
        MDX_ARRIVE,   MDX_ARRIVE,         MDX_REQUEST,         MDX_REQUEST,        MDX_SUBSET,
        MDX_WITHDRAW, MDX_JOIN,           MDX_CONTACT,         MDX_BARRIER_PASSED, MDX_NODE_MAP,
        MDX_GATHERED, MDX_GATHERED,       MDX_LAUNCHER_ANSWER, MDX_EXITED,         MDX_PROXY_FAILED,
        MDX_EXITING,  MDX_JOIN_TIMED_OUT, MDX_SPAWN_JOB,       MDX_ARRIVE_BY_FILE};
    uint32_t pick = choose(choices, MDX_COUNT(types) + 1);
    struct mdx_frame frame = {.type = pick < MDX_COUNT(types) ? types[pick]
                                                              : (uint8_t)choose(choices, 256)};
    struct mdx_buffer body = {0};
    frame.words[0] = choose(choices, 16);
    for (size_t i = 1, count = choose(choices, MDX_FRAME_WORDS); i <= count; i++)
        frame.words[i] = forge_number(choices);
    if (frame.type == MDX_ARRIVE) {
        forge_records(choices, (enum mdx_kind)frame.arrive.kind, client->rank, &body);
    } else if (frame.type == MDX_SUBSET) {
        mdx_write_zeros(&body, 1);
        forge_members(choices, &body);
    } else if (frame.type == MDX_NODE_MAP) {
        write_chain_map(&body);
    } else if (frame.type == MDX_GATHERED) {
        forge_gathered(choices, &body);
    } else if (frame.type == MDX_CONTACT) {
        const struct mdx_contact *own = &scene->hub->joining.contact;
        mdx_contact_write(&body, own->size > 0 ? own : &scene->contact);
    } else {
        mdx_write_string(&body, mdx_text("key"));
    }
    write_frame(choices, frame, &body, out);
}

/* Fills the slot, or damages anything that a rank can. `ring` is what it then sends. */
static void use_board(struct scene *scene, const struct client *client, uint32_t deed,
                      struct mdx_buffer *ring)
{
    struct mdx_span *choices = &scene->choices;
    struct mdx_buffer bytes = {0};
    struct mdx_buffer body = {0};
    struct mdx_frame arrival = {.type = MDX_ARRIVE, .arrive.kind = MDX_FENCE + choose(choices, 5)};
    if (deed == 0) {
        client->head->countdown = forge_number(choices);
        client->slot->state = choose(choices, MDX_SLOT_PASSED + 2);
    } else if (deed == 1) {
        recv(client->bulletin, NULL, 0, MSG_DONTWAIT);
        if (choose(choices, 4) == 0)
            shutdown(client->bulletin, SHUT_RDWR);
    } else if (deed == 2) {
        forge_frame(scene, client, &bytes);
    } else {
        forge_records(choices, (enum mdx_kind)arrival.arrive.kind, client->rank, &body);
        write_frame(choices, arrival, &body, &bytes);
    }
    if (bytes.size > 0) {
        memcpy(client->slot->frame, bytes.data, mdx_min(bytes.size, sizeof client->slot->frame));
        if (choose(choices, 8) == 7)
            client->slot->frame[choose(choices, MDX_FRAME_HEADER)] = (uint8_t)choose(choices, 256);
        client->slot->state = MDX_SLOT_ARRIVED;
        client->head->countdown--;
    }
    mdx_buffer_free(&bytes);
    if (choose(choices, 4) < 3)
        write_frame(choices, (struct mdx_frame){.type = MDX_RING}, &body, ring);
}

static void hang_up(struct client *client)
{
    if (client->slot) {
        munmap(client->head, sizeof *client->head);
        munmap(client->slot, sizeof *client->slot);
    }
    mdx_close(&client->fd);
    mdx_close(&client->bulletin);
    client->slot = NULL;
}

static void act(struct scene *scene)
{
    struct client *client = &scene->clients[choose(&scene->choices, CLIENTS)];
    struct mdx_buffer bytes = {0};
    uint32_t deed = choose(&scene->choices, 16);
    if (client->fd < 0) {
        connect_client(scene, client);
    } else if (deed == 15) {
        hang_up(client);
    } else if (client->slot && deed >= 9 && deed < 14) {
        use_board(scene, client, deed - 9, &bytes);
    } else if (deed == 14) {
        mdx_write(&bytes, choose_bytes(&scene->choices, 255));
    } else {
        forge_frame(scene, client, &bytes);
    }
    say(scene, client, mdx_buffer_span(&bytes));
    mdx_buffer_free(&bytes);
}

static void say_frame(struct scene *scene, const struct client *client, struct mdx_frame frame)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(&frame, header);
    say(scene, client, mdx_span(header, sizeof header));
    say(scene, client, frame.body);
}

/* So that many inputs start in a job that goes through its launcher. Rank 1's host has two ranks.
 */
static void join_as_planned(struct scene *scene)
{
    const struct mdx_hub_config *config = &scene->hub->config;
    uint32_t role = config->supervisor ? MDX_ROLE_WRAPPER : MDX_ROLE_PROXY_RANK;
    uint32_t first = config->own_rank == 2 ? 1 : (uint32_t)config->own_rank;
    struct mdx_wait wait = mdx_wait_for(1000);
    struct mdx_buffer plan = {0};
    struct mdx_buffer contact = {0};
    uint32_t count = 1 + (first == 1);
    for (uint32_t rank = first; rank < first + count; rank++) {
        struct client *client = &scene->clients[rank - first];
        *client = (struct client){.rank = rank, .may_know = true, .bulletin = -1};
        REQUIRE(mdx_connect(scene->election_address, &wait, &client->fd) == MODEX_OK);
        say_frame(
            scene, client,
            (struct mdx_frame){.type = MDX_HELLO, .hello = {rank, role, .size = CHAIN_RANKS}});
        say_frame(scene, client, (struct mdx_frame){.type = MDX_JOIN});
    }
    mdx_contact_write(&contact, first == 0 ? &scene->hub->joining.contact : &scene->contact);
    say_frame(scene, &scene->clients[(uint32_t)config->own_rank - first],
              (struct mdx_frame){.type = MDX_CONTACT, .body = mdx_buffer_span(&contact)});
    mdx_buffer_free(&contact);
    for (uint32_t i = 0; i < count; i++)
        say_frame(scene, &scene->clients[i], (struct mdx_frame){.type = MDX_BARRIER_PASSED});
    write_chain_map(&plan);
    say_frame(scene, scene->clients,
              (struct mdx_frame){.type = MDX_NODE_MAP, .body = mdx_buffer_span(&plan)});
    REQUIRE(mdx_hub_is_open(scene->hub));
    mdx_buffer_free(&plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scene scene = {.choices = {data, size}};
    for (int i = 0; i < CLIENTS; i++)
        scene.clients[i] = (struct client){.fd = -1, .bulletin = -1};
    create_hub(&scene);
    if (scene.hub->stage == MDX_HUB_SEARCHING && choose(&scene.choices, 2))
        join_as_planned(&scene);
    while (scene.choices.size > 0)
        act(&scene);
    mdx_hub_free(scene.hub);
    for (int i = 0; i < CLIENTS; i++)
        hang_up(&scene.clients[i]);
    return 0;
}
