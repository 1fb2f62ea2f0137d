/* How long a client waits for its hub past a time-out. The hub is a child of the test. */
#include "base/identity.h"
#include "base/socket.h"
#include "client/channel.h"
#include "unit.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BUSY_MS = 3000 };

/* A socket's peer is the process that last called listen. */
static modex_status_t await_slow_hub(bool stopped)
{
    struct mdx_identity identity;
    struct mdx_channel channel;
    struct mdx_frame frame = {.type = MDX_RESULT};
    int listener;
    assert_ok(mdx_identity_create(&identity));
    assert_ok(mdx_listen(identity.address, &listener));
    pid_t hub = fork();
    if (hub == 0) {
        uint8_t result[MDX_FRAME_HEADER];
        mdx_frame_header(&frame, result);
        if (listen(listener, 1) == 0 && raise(SIGSTOP) == 0)
            mdx_sleep_ms(BUSY_MS);
        _exit(write(accept(listener, NULL, NULL), result, sizeof result) < 0);
    }
    assert_int_equal(waitpid(hub, NULL, WUNTRACED), hub);
    struct mdx_wait wait = mdx_wait_for_hub(1);
    assert_ok(mdx_channel_open(&channel, identity.address, identity.token, frame, &wait));
    if (!stopped)
        kill(hub, SIGCONT);
    modex_status_t status = mdx_channel_expect(&channel, MDX_RESULT, &frame, &wait);
    kill(hub, SIGKILL);
    waitpid(hub, NULL, 0);
    mdx_channel_close(&channel);
    close(listener);
    return status;
}

TEST(a_busy_hub_is_waited_for)
{
    assert_ok(await_slow_hub(false));
}

TEST(a_stopped_hub_is_not)
{
    assert_fails(await_slow_hub(true), MODEX_TIMED_OUT, "this host's hub");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_busy_hub_is_waited_for),
                                       cmocka_unit_test(a_stopped_hub_is_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
