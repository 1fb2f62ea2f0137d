/* Streams and notices, when a descriptor or the reader of standard error is short. */
#include "base/descriptor.h"
#include "base/notice.h"
#include "base/stream.h"
#include "unit.h"

#include <event2/event.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

static void fill(int fd)
{
    static const char page[4096];
    int flags = fcntl(fd, F_GETFL);
    assert_int_equal(fcntl(fd, F_SETFL, flags | O_NONBLOCK), 0);
    while (write(fd, page, sizeof page) > 0)
        continue;
    assert_int_equal(fcntl(fd, F_SETFL, flags), 0);
}

TEST(a_message_never_leaves_without_its_descriptor)
{
    static const struct mdx_stream_ops ops;
    struct event_base *loop = event_base_new();
    struct mdx_stream stream;
    struct rlimit limit;
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    assert_ok(mdx_stream_open(&stream, loop, pair[0], &ops, NULL));
    fill(pair[0]);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    mdx_stream_send(&stream, &(struct mdx_slice){NULL, mdx_text("table")}, 1, pair[1]);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_true(stream.dropped && stream.queued == 0);
    assert_int_equal(stream.error, EMFILE);
    mdx_stream_close(&stream);
    mdx_close(&pair[1]);
    event_base_free(loop);
}

TEST(a_notice_returns_while_nobody_reads_and_is_not_lost)
{
    char page[4096] = "";
    int ends[2];
    int saved = dup(STDERR_FILENO);
    assert_int_equal(pipe(ends), 0);
    fill(ends[1]);
    dup2(ends[1], STDERR_FILENO);
    mdx_notice("late");
    ssize_t got;
    while ((got = read(ends[0], page, sizeof page)) > 0 && !*page)
        continue;
    mdx_notices_finish();
    dup2(saved, STDERR_FILENO);
    assert_span_is(mdx_span(page, (size_t)got), "modex: late\n");
    mdx_close(&saved);
    mdx_close(&ends[0]);
    mdx_close(&ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_never_leaves_without_its_descriptor),
        cmocka_unit_test(a_notice_returns_while_nobody_reads_and_is_not_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
