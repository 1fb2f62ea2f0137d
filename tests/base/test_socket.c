/* Sockets, waits and descriptors, all within this process. */
#include "base/descriptor.h"
#include "base/identity.h"
#include "base/sealed.h"
#include "base/socket.h"
#include "base/thread.h"
#include "unit.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

static const struct mdx_span nothing;

struct pair {
    int near, far;
    struct mdx_wait wait;
};

static struct pair connected_pair(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    return (struct pair){ends[0], ends[1], mdx_wait_for(0)};
}

static struct mdx_wait expired(void)
{
    return (struct mdx_wait){.deadline = 0, .interrupter = -1};
}

TEST(an_address_has_one_listener_and_goes_with_it)
{
    struct mdx_identity identity;
    struct mdx_wait wait = expired();
    int listener;
    int fd;
    assert_ok(mdx_identity_create(&identity));
    assert_ok(mdx_listen(identity.address, &listener));
    assert_fails(mdx_listen(identity.address, &fd), MODEX_EXISTS, identity.address);
    assert_ok(mdx_connect(identity.address, &wait, &fd));
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    mdx_close(&fd);
    mdx_close(&listener);
    assert_fails(mdx_connect(identity.address, &wait, &fd), MODEX_TIMED_OUT, "connecting");
    assert_int_equal(fd, -1);
}

TEST(an_address_must_leave_room_for_a_nul_at_both_ends)
{
    char name[sizeof((struct sockaddr_un *)NULL)->sun_path] = "";
    int fd;
    memset(name, 'x', sizeof name - 1);
    assert_ok(mdx_random_hex(name, MDX_TOKEN_LENGTH));
    name[MDX_TOKEN_LENGTH] = 'x';
    assert_fails(mdx_listen(name, &fd), MODEX_INVALID, "too long");
    name[sizeof name - 2] = '\0';
    assert_ok(mdx_listen(name, &fd));
    mdx_close(&fd);
}

struct sender {
    struct pair *pair;
    struct mdx_span head, tail;
    modex_status_t status;
    sigset_t blocked;
};

static void *send_and_close(void *argument)
{
    struct sender *sender = argument;
    struct mdx_wait wait = mdx_wait_for(0);
    pthread_sigmask(SIG_BLOCK, NULL, &sender->blocked);
    sender->status = mdx_send(sender->pair->far, sender->head, sender->tail, &wait, "the test");
    mdx_close(&sender->pair->far);
    return NULL;
}

TEST(a_thread_sends_more_than_the_socket_holds)
{
    struct pair pair = connected_pair();
    struct mdx_buffer sent = random_bytes(1 << 20);
    struct sender sender = {.pair = &pair,
                            .head = {sent.data, 300001},
                            .tail = {sent.data + 300001, sent.size - 300001}};
    pthread_t thread;
    assert_ok(mdx_thread_start(&thread, send_and_close, &sender));
    struct mdx_buffer got = {0};
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK)
        status = mdx_receive(pair.near, &got, 4097, NULL, &pair.wait, "the sender");
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_fails(status, MODEX_PEER_LOST, "the sender closed");
    assert_ok(sender.status);
    assert_span_equal(mdx_buffer_span(&got), mdx_buffer_span(&sent));
    assert_true(sigismember(&sender.blocked, SIGTERM));
    mdx_buffer_free(&got);
    mdx_buffer_free(&sent);
    mdx_close(&pair.near);
}

TEST(a_peer_that_has_gone_raises_no_signal)
{
    struct pair pair = connected_pair();
    mdx_close(&pair.far);
    assert_fails(mdx_send(pair.near, mdx_text("x"), nothing, &pair.wait, "the hub"),
                 MODEX_PEER_LOST, "the hub closed");
    mdx_close(&pair.near);
}

TEST(a_descriptor_comes_with_its_bytes)
{
    struct pair pair = connected_pair();
    struct mdx_buffer got = {0};
    struct mdx_mapping mapping;
    int table;
    int passed = -1;
    assert_ok(mdx_seal_copy(mdx_text("table"), &table));
    assert_int_equal(
        mdx_try_send(pair.far, (struct mdx_span[]){mdx_text("a"), mdx_text("b")}, 2, table), 2);
    assert_ok(mdx_receive(pair.near, &got, 1, &passed, &pair.wait, "the hub"));
    assert_ok(mdx_receive(pair.near, &got, 1, &passed, &pair.wait, "the hub"));
    assert_span_is(mdx_buffer_span(&got), "ab");
    assert_int_equal(fcntl(passed, F_GETFD), FD_CLOEXEC);
    assert_ok(mdx_map(passed, &mapping));
    assert_span_is(mdx_mapping_span(&mapping), "table");
    mdx_unmap(&mapping);
    mdx_buffer_free(&got);
    mdx_close(&passed);
    mdx_close(&table);
    mdx_close(&pair.near);
    mdx_close(&pair.far);
}

TEST(a_wait_ends_with_data_an_interruption_or_its_deadline)
{
    struct mdx_wait wait = expired();
    int wakeup;
    assert_ok(mdx_wakeup_create(&wakeup));
    assert_ok(mdx_wakeup_create(&wait.interrupter));
    assert_fails(mdx_await(wakeup, POLLIN, &wait, "it"), MODEX_TIMED_OUT, "waiting for it");
    mdx_wakeup_post(wait.interrupter);
    assert_fails(mdx_await(wakeup, POLLIN, &wait, "it"), MODEX_PEER_LOST, "interrupted");
    mdx_wakeup_post(wakeup);
    mdx_wakeup_post(wakeup);
    assert_ok(mdx_await(wakeup, POLLIN, &wait, "it"));
    mdx_wakeup_clear(wakeup);
    assert_false(mdx_is_readable(wakeup));
    mdx_close(&wakeup);
    mdx_close(&wait.interrupter);
}

TEST(a_mark_ends_with_its_descriptor)
{
    struct pair old = connected_pair();
    mdx_mark_private(old.near);
    mdx_close(&old.near);
    mdx_close(&old.far);
    struct pair pair = connected_pair();
    mdx_mark_private(pair.far);
    mdx_close_marked();
    assert_int_not_equal(fcntl(pair.near, F_GETFD), -1);
    assert_int_equal(fcntl(pair.far, F_GETFD), -1);
    mdx_close(&pair.near);
}

TEST(the_descriptor_limit_rises_as_far_as_it_may)
{
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, limit.rlim_max}), 0);
    assert_ok(mdx_reserve_descriptors(100));
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_true(limit.rlim_cur > 100);
    assert_fails(mdx_reserve_descriptors(limit.rlim_max), MODEX_SYSTEM, "hard limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_has_one_listener_and_goes_with_it),
        cmocka_unit_test(an_address_must_leave_room_for_a_nul_at_both_ends),
        cmocka_unit_test(a_thread_sends_more_than_the_socket_holds),
        cmocka_unit_test(a_peer_that_has_gone_raises_no_signal),
        cmocka_unit_test(a_descriptor_comes_with_its_bytes),
        cmocka_unit_test(a_wait_ends_with_data_an_interruption_or_its_deadline),
        cmocka_unit_test(a_mark_ends_with_its_descriptor),
        cmocka_unit_test(the_descriptor_limit_rises_as_far_as_it_may),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
