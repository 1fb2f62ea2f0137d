#include "hub/board.h"

#include "base/descriptor.h"
#include "base/socket.h"
#include "core/loss.h"
#include "core/round.h"
#include "hub/frames.h"
#include "hub/progress.h"
#include "hub/state.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* The hub's own record of a slot. */
struct mdx_seat {
    struct mdx_connection *connection; /* NULL while it is free */
    struct mdx_board_slot *slot;
    enum { UNADDRESSED, ADDRESSED, POSTED } stage;
};

struct mdx_board {
    int memory;
    uint8_t *bytes;
    size_t stride; /* of the head and of each slot: whole pages, so that a rank maps no other's */
    size_t capacity, used;
    uint32_t countdown; /* as the hub has last seen or set it */

    /* The bulletin is the one message in a socket. Ranks share the reading end, and only peek. */
    int writing_end, reading_end;
    struct {
        int64_t until; /* 0 if there is none */
        struct mdx_frame frame;
        uint8_t body[MDX_BULLETIN_MAX - MDX_FRAME_HEADER];
        int passed;
    } bulletin;
    struct mdx_seat seats[];
};

static _Atomic uint32_t *countdown_of(const struct mdx_board *board)
{
    return &((struct mdx_board_head *)(void *)board->bytes)->countdown;
}

static struct mdx_seat *seat_of(const struct mdx_connection *connection)
{
    return connection->seat;
}

static size_t size_of(const struct mdx_board *board)
{
    return (1 + board->capacity) * board->stride;
}

void mdx_board_free(struct mdx_hub *hub)
{
    struct mdx_board *board = hub->board;
    if (!board)
        return;
    if (board->bytes != MAP_FAILED)
        munmap(board->bytes, size_of(board));
    mdx_close(&board->memory);
    mdx_close(&board->writing_end);
    mdx_close(&board->reading_end);
    mdx_close(&board->bulletin.passed);
    free(board);
    hub->board = NULL;
}

/* So that a shortage of memory shows here, and not as a SIGBUS. */
static bool allocate(const struct mdx_board *board, size_t offset)
{
    return fallocate(board->memory, 0, (off_t)offset, (off_t)board->stride) == 0;
}

static bool create_memory(struct mdx_board *board)
{
    struct rlimit limit; /* growing past it would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size_of(board) > limit.rlim_cur)
        return false;
    board->memory = mdx_mark_private(memfd_create("modex-board", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (board->memory < 0 || ftruncate(board->memory, (off_t)size_of(board)) != 0 ||
        fcntl(board->memory, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW) != 0 ||
        !allocate(board, 0))
        return false;
    board->bytes = mmap(NULL, size_of(board), PROT_READ | PROT_WRITE, MAP_SHARED, board->memory, 0);
    return board->bytes != MAP_FAILED;
}

static bool create_sockets(struct mdx_board *board)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return false;
    board->writing_end = mdx_mark_private(ends[0]);
    board->reading_end = mdx_mark_private(ends[1]);
    return shutdown(board->reading_end, SHUT_WR) == 0;
}

static void create(struct mdx_hub *hub)
{
    int ranks = hub->stage == MDX_HUB_OPEN ? hub->core.layout.local_size : hub->config.size;
    size_t capacity = mdx_min((size_t)ranks, MDX_SLOTS_MAX);
    struct mdx_board *board = calloc(1, sizeof *board + capacity * sizeof *board->seats);
    if (!board)
        return;
    hub->board = board;
    board->memory = board->writing_end = board->reading_end = board->bulletin.passed = -1;
    board->bytes = MAP_FAILED;
    board->stride = mdx_max((size_t)getpagesize(), MDX_SLOT_SIZE);
    board->capacity = capacity;
    if (!create_memory(board) || !create_sockets(board))
        mdx_board_free(hub);
}

void mdx_board_admit(struct mdx_connection *connection)
{
    if (!connection->hub->board)
        create(connection->hub);
    struct mdx_board *board = connection->hub->board;
    if (!board)
        return;
    size_t index = board->used < board->capacity ? board->used : 0;
    while (index < board->used && board->seats[index].connection)
        index++;
    size_t offset = (1 + index) * board->stride;
    if (index == board->capacity || !allocate(board, offset))
        return;
    board->used = mdx_max(board->used, index + 1);
    connection->seat = &board->seats[index];
    *connection->seat = (struct mdx_seat){connection, (void *)(board->bytes + offset), UNADDRESSED};
    connection->seat->slot->state = MDX_SLOT_IDLE;
    mdx_connection_send_frame(connection, &(struct mdx_frame){.type = MDX_BULLETIN},
                              board->reading_end);
    mdx_connection_send_frame(connection,
                              &(struct mdx_frame){.type = MDX_SLOT, .slot = {(uint32_t)offset}},
                              board->memory);
}

void mdx_board_release(struct mdx_connection *connection)
{
    if (connection->seat)
        *connection->seat = (struct mdx_seat){0};
    connection->seat = NULL;
}

/* The rank may still be writing, so each byte is read once, and only the copy is looked at. */
void mdx_board_collect_from(struct mdx_connection *connection)
{
    struct mdx_seat *seat = seat_of(connection);
    if (!seat || seat->slot->state != MDX_SLOT_ARRIVED)
        return;
    _Alignas(uint64_t) uint8_t copy[sizeof seat->slot->frame];
    struct mdx_frame frame = {0};
    size_t size;
    memcpy(copy, seat->slot->frame, MDX_FRAME_HEADER);
    struct mdx_span in = mdx_span(copy, MDX_FRAME_HEADER);
    enum mdx_step step = mdx_frame_step(&in, MDX_SLOT_BODY_MAX, &frame, &size);
    if (step == MDX_NEED_MORE) {
        memcpy(copy + MDX_FRAME_HEADER, seat->slot->frame + MDX_FRAME_HEADER,
               size - MDX_FRAME_HEADER);
        in = mdx_span(copy, size);
        step = mdx_frame_step(&in, MDX_SLOT_BODY_MAX, &frame, &size);
    }
    seat->slot->state = MDX_SLOT_IDLE;
    seat->stage = UNADDRESSED;
    connection->hub->take_from_slot(connection, step == MDX_MESSAGE ? &frame : NULL);
}

/* Sends the bulletin on its own socket to each reader that has not taken it. So one that is slow
 * holds no table in memory, and one that takes it out of the socket only delays the others. */
static void take_down(struct mdx_board *board)
{
    if (!board->bulletin.until)
        return;
    for (struct mdx_seat *seat = board->seats; seat < board->seats + board->used; seat++) {
        if (seat->stage != POSTED)
            continue;
        seat->stage = UNADDRESSED;
        uint32_t state = seat->slot->state;
        if ((state == MDX_SLOT_BULLETIN || state == MDX_SLOT_PASSED) &&
            atomic_compare_exchange_strong(&seat->slot->state, &state, MDX_SLOT_IDLE))
            mdx_connection_send_frame(seat->connection, &board->bulletin.frame,
                                      board->bulletin.passed);
    }
    recv(board->reading_end, NULL, 0, MSG_DONTWAIT);
    mdx_close(&board->bulletin.passed);
    board->bulletin.until = 0;
}

void mdx_board_collect(struct mdx_hub *hub, bool thorough)
{
    struct mdx_board *board = hub->board;
    if (!board)
        return;
    uint32_t countdown = *countdown_of(board);
    for (size_t i = 0; (thorough || countdown != board->countdown) && i < board->used; i++)
        if (board->seats[i].connection)
            mdx_board_collect_from(board->seats[i].connection);
    board->countdown = countdown;
    if (hub->core.now >= board->bulletin.until)
        take_down(board);
}

/* A hub with no timer must hear of the first arrival, and so must one that has lost a rank. */
int64_t mdx_board_watch(struct mdx_hub *hub)
{
    struct mdx_board *board = hub->board;
    if (!board)
        return MDX_NEVER;
    const struct mdx_core *core = &hub->core;
    const struct mdx_group *world = TAILQ_FIRST(&core->jobs)->world;
    const struct mdx_round *round = mdx_round_find(core, world, world->completed);
    int arrived = round ? round->arrived : 0;
    int missing = core->layout.local_size - arrived;
    bool is_filling = arrived > 0 && missing > 0 && mdx_is_healthy(core);
    int64_t due = board->bulletin.until ? board->bulletin.until
                  : is_filling          ? core->now + MDX_WATCH_MS
                                        : MDX_NEVER;
    bool hears_each = due == MDX_NEVER || missing == 0 || core->ended + core->hung_up > 0 ||
                      mdx_loss_count(core) > 0 ||
                      (round && round->awaited_elsewhere && arrived == 0);
    uint32_t wanted = hears_each ? 1 : (uint32_t)missing;
    uint32_t seen = board->countdown;
    if (!atomic_compare_exchange_strong(countdown_of(board), &seen, wanted))
        return core->now; /* a rank has arrived meanwhile */
    board->countdown = wanted;
    return due;
}

bool mdx_board_address(struct mdx_connection *connection)
{
    struct mdx_seat *seat = seat_of(connection);
    if (seat && seat->stage == UNADDRESSED)
        seat->stage = ADDRESSED;
    return seat && seat->stage == ADDRESSED;
}

static bool has_readers(const struct mdx_board *board)
{
    for (size_t i = 0; i < board->used; i++)
        if (board->seats[i].stage == ADDRESSED)
            return true;
    return false;
}

/* False if there is no descriptor for it. */
static bool keep_copy(struct mdx_board *board, const struct mdx_frame *frame, int passed)
{
    board->bulletin.frame = *frame;
    board->bulletin.frame.body.data = board->bulletin.body;
    if (frame->body.size > 0)
        memcpy(board->bulletin.body, frame->body.data, frame->body.size);
    board->bulletin.passed = passed < 0 ? -1 : mdx_mark_private(fcntl(passed, F_DUPFD_CLOEXEC, 0));
    return passed < 0 || board->bulletin.passed >= 0;
}

void mdx_board_post(struct mdx_hub *hub, const struct mdx_frame *frame, int passed)
{
    struct mdx_board *board = hub->board;
    if (!board || !has_readers(board))
        return;
    take_down(board);
    bool kept = frame->body.size <= sizeof board->bulletin.body && keep_copy(board, frame, passed);
    bool is_bare = frame->type == MDX_RESULT && passed < 0;
    /* The readers may be in their next round before the hub has had its turn. */
    *countdown_of(board) = board->countdown = (uint32_t)hub->core.layout.local_size;
    for (struct mdx_seat *seat = board->seats; seat < board->seats + board->used; seat++) {
        if (seat->stage != ADDRESSED)
            continue;
        seat->stage = kept ? POSTED : UNADDRESSED;
        if (kept)
            seat->slot->state = is_bare ? MDX_SLOT_PASSED : MDX_SLOT_BULLETIN;
        else
            mdx_connection_send_frame(seat->connection, frame, passed);
    }
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    board->bulletin.until = mdx_hub_core(hub)->now + MDX_WATCH_MS;
    if (!kept ||
        mdx_try_send(board->writing_end, (struct mdx_span[]){{header, sizeof header}, frame->body},
                     2, passed) < 0)
        take_down(board);
}
