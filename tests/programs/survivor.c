/* Scenarios of a job that survives losses. Each rank that gets through prints one line. */
#include "scenario.h"

#include "../../src/client/private.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

enum { CARD_SIZE = 100 };

static bool is_listed(char **words, int rank)
{
    for (; *words; words++)
        if (number(*words) == rank)
            return true;
    return false;
}

static void print_team(const modex_t *team)
{
    char line[1024] = "team";
    for (int rank = 0; rank < modex_size(team); rank++)
        snprintf(line + strlen(line), sizeof line - strlen(line), " %d",
                 modex_job_rank(team, rank));
    puts(line);
}

static modex_status_t exchange(modex_t *team, int step)
{
    modex_cards_t *cards;
    uint8_t *card = make_card(step + modex_job_rank(team, modex_rank(team)), CARD_SIZE);
    modex_status_t status = modex_allgather(team, card, CARD_SIZE, &cards);
    free(card);
    if (status != MODEX_OK)
        return status;
    for (int rank = 0; rank < modex_size(team); rank++)
        CHECK(is_card(modex_card(cards, rank), step + modex_job_rank(team, rank), CARD_SIZE));
    modex_cards_free(cards);
    return MODEX_OK;
}

static modex_t *shrink(modex_t *job, modex_t *team)
{
    modex_t *survivors;
    OK(modex_shrink(team, &survivors));
    if (team != job)
        OK(modex_finalize(team));
    return survivors;
}

/* Makes rounds until the team has that size. */
static void go_on_until(modex_t *job, long size)
{
    modex_t *team = job;
    for (int step = 0;; step++) {
        modex_status_t status = exchange(team, step);
        CHECK(status == MODEX_OK || status == MODEX_PEER_LOST);
        if (status == MODEX_PEER_LOST)
            team = shrink(job, team);
        else if (modex_size(team) <= size)
            break;
    }
    print_team(team);
    if (team != job)
        OK(modex_finalize(team));
}

/* The job's own socket may be from before the hub had a process. */
static pid_t find_hub(modex_t *job)
{
    modex_t *self;
    struct ucred hub;
    OK(modex_subset(job, (int[]){modex_rank(job)}, 1, NULL, &self));
    CHECK(getsockopt(modex_private_hub_socket(self), SOL_SOCKET, SO_PEERCRED, &hub,
                     &(socklen_t){sizeof hub}) == 0);
    OK(modex_finalize(self));
    return hub.pid;
}

static pid_t doomed_hub;

static void die(int unused)
{
    (void)unused;
    if (doomed_hub > 0)
        kill(doomed_hub, SIGKILL);
    raise(SIGKILL);
}

/* SEED VICTIM...: each dies within a few milliseconds, wherever it then is. With KILL_HUB set, it
 * takes its host's hub along. */
static void random_deaths(modex_t *job, char **arguments)
{
    int victims = 0;
    while (arguments[1 + victims])
        victims++;
    unsigned seed = (unsigned)number(arguments[0]) * 100 + (unsigned)modex_rank(job);
    if (is_listed(arguments + 1, modex_rank(job))) {
        if (getenv("KILL_HUB"))
            doomed_hub = find_hub(job);
        signal(SIGALRM, die);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + rand_r(&seed) % 8000},
                  NULL);
    }
    go_on_until(job, modex_size(job) - victims);
}

/* SIZE RANK COMMAND: that rank, or with -1 each but rank 0, runs the command, which is to bring
 * the team down to that size. */
static void command(modex_t *job, char **arguments)
{
    long rank = number(arguments[1]);
    modex_status_t status = modex_fence(job);
    CHECK(status == MODEX_OK || status == MODEX_PEER_LOST);
    if (rank < 0 ? modex_rank(job) > 0 : modex_rank(job) == rank)
        CHECK(system(arguments[2]) == 0); /* NOLINT(cert-env33-c) */
    go_on_until(job, number(arguments[0]));
}

static bool becomes_readable(const modex_t *job, int ms)
{
    return poll(&(struct pollfd){modex_poll_fd(job), POLLIN, 0}, 1, ms) == 1;
}

static void check_lost(modex_t *job, int expected, int rank)
{
    const int *lost;
    int count;
    OK(modex_lost(job, &lost, &count));
    CHECK(count == expected && (count == 0 || lost[0] == rank));
    CHECK(!becomes_readable(job, 0));
}

static void depart(modex_t *job, const char *how)
{
    if (strcmp(how, "kill") == 0)
        raise(SIGKILL);
    if (strcmp(how, "leave") == 0)
        modex_leave(job, "on purpose");
    exit(strcmp(how, "exit") == 0 ? 0 : 3);
}

static void check_failed_handle(modex_t *job, int victim)
{
    modex_bytes_t card;
    char name[32];
    snprintf(name, sizeof name, "rank %d on ", victim);
    CHECK(modex_fence(job) == MODEX_PEER_LOST && strstr(modex_error(), name));
    CHECK(exchange(job, 0) == MODEX_PEER_LOST);
    CHECK(has_card(job, victim, "key", victim, CARD_SIZE));
    CHECK(modex_fetch(job, victim, "never", true, &card) == MODEX_PEER_LOST);
}

/* VICTIM HOW, in a job of 4: all that the header promises. */
static void promises(modex_t *job, char **arguments)
{
    int victim = (int)number(arguments[0]);
    int rank = modex_rank(job);
    int others[] = {(victim + 1) % 4, (victim + 2) % 4, (victim + 3) % 4};
    modex_t *apart = NULL;
    modex_t *reversed;
    CHECK(modex_survives(job));
    OK(modex_subset(job, (int[]){3, 2, 1, 0}, 4, NULL, &reversed));
    if (rank != victim)
        OK(modex_subset(job, others, 3, NULL, &apart));
    check_lost(job, 0, 0);
    OK(put_card(job, "key", rank, CARD_SIZE));
    OK(modex_fence(job));
    if (rank == victim)
        depart(job, arguments[1]);
    if (rank == others[0]) { /* the others never come to this round */
        OK(modex_fence_begin(job));
        CHECK(modex_wait(job, NULL) == MODEX_PEER_LOST);
    }
    CHECK(becomes_readable(job, -1) && becomes_readable(reversed, -1));
    check_lost(job, 1, victim);
    check_lost(reversed, 1, 3 - victim);
    check_failed_handle(job, victim);
    CHECK(!becomes_readable(apart, 0));
    check_lost(apart, 0, 0);
    OK(exchange(apart, 0));
    modex_t *twins[] = {shrink(job, job), shrink(job, job)};
    OK(exchange(twins[0], 1));
    OK(exchange(twins[1], 2));
    print_team(twins[0]);
    OK(modex_fence_begin(reversed)); /* its failure is no obstacle to the finalize */
    OK(modex_finalize(reversed));
    OK(modex_finalize(apart));
    OK(modex_finalize(twins[0]));
    OK(modex_finalize(twins[1]));
}

/* Rank 0 knows of the death at once, and rank 2 only from its fence. */
static void early_shrink(modex_t *job, char **arguments)
{
    (void)arguments;
    if (modex_rank(job) == 1) {
        usleep(200000);
        raise(SIGKILL);
    }
    if (modex_rank(job) > 0)
        CHECK(modex_fence(job) == MODEX_PEER_LOST);
    modex_t *team = shrink(job, job);
    print_team(team);
    OK(modex_finalize(team));
}

/* In a job of 6, rank 3 dies while the others wait for what it, or rank 0, was to give them. */
static void waits(modex_t *job, char **arguments)
{
    (void)arguments;
    modex_bytes_t found;
    int rank = modex_rank(job);
    if (rank == 3) {
        OK(modex_name_publish(job, "early", "value"));
        OK(modex_note_post(job, "early", "value", 5));
    }
    OK(modex_fence(job));
    if (rank == 3) {
        usleep(200000);
        raise(SIGKILL);
    }
    modex_status_t status = rank == 0   ? modex_fence(job)
                            : rank == 1 ? modex_fetch(job, 3, "late", true, &found)
                            : rank == 2 ? modex_name_lookup_bytes(job, "late", true, &found)
                            : rank == 4 ? modex_note_read(job, "late", true, &found)
                                        : modex_fetch(job, 0, "late", true, &found);
    CHECK(status == MODEX_PEER_LOST);
    check_lost(job, 1, 3);
    OK(modex_name_lookup_bytes(job, "early", true, &found));
    CHECK(modex_name_lookup_bytes(job, "late", true, &found) == MODEX_PEER_LOST);
    CHECK(modex_name_lookup_bytes(job, "late", false, &found) == MODEX_NOT_FOUND);
    if (rank > 3)
        OK(modex_note_read(job, "early", true, &found));
    modex_t *team = shrink(job, job);
    if (rank == 4) {
        usleep(100000);
        OK(modex_name_publish(team, "late", "value"));
    }
    OK(modex_name_lookup_bytes(team, "late", true, &found));
    print_team(team);
    OK(modex_finalize(team));
}

static void no_loss(modex_t *job, char **arguments)
{
    (void)arguments;
    CHECK(modex_poll_fd(job) >= 0);
    check_lost(job, 0, 0);
    modex_t *team = shrink(job, job);
    OK(exchange(team, 0));
    print_team(team);
    OK(modex_finalize(team));
}

static void abort_after_loss(modex_t *job, char **arguments)
{
    (void)arguments;
    if (modex_rank(job) == 1)
        raise(SIGKILL);
    modex_t *team = shrink(job, job);
    if (modex_rank(job) == 2)
        modex_abort(job, 7, "on purpose");
    CHECK(modex_fence(team) == MODEX_OK);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {{"random", random_deaths},
                                                {"command", command},
                                                {"promises", promises},
                                                {"early", early_shrink},
                                                {"waits", waits},
                                                {"none", no_loss},
                                                {"abort", abort_after_loss},
                                                {0}};
    const struct scenario *scenario = scenarios;
    modex_options_t *options;
    modex_t *job;
    while (argc > 1 && scenario->name && strcmp(scenario->name, argv[1]) != 0)
        scenario++;
    CHECK(argc > 1 && scenario->name);
    OK(modex_options_create(&options));
    OK(modex_options_set_survive(options, true));
    OK(modex_init_with(&job, options));
    modex_options_free(options);
    scenario->run(job, argv + 2);
    OK(modex_finalize(job));
    return EXIT_SUCCESS;
}
