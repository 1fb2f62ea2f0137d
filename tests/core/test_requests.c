#include "lone_core.h"
#include "unit.h"

static struct lone_core lone;

static bool is_host(const void *wanted, int host)
{
    return host == *(const int *)wanted;
}

/* What the core passes to other hosts. */
static struct {
    int forwards, replies;
    uint32_t number;
    enum mdx_request_kind kind;
} sent;

static modex_status_t forward(void *state, int host, uint32_t number,
                              const struct mdx_request *request)
{
    (void)state, (void)host;
    sent.forwards++;
    sent.number = number;
    sent.kind = request->kind;
    return MODEX_OK;
}

static void reply(void *state, int host, uint32_t number, modex_status_t status,
                  struct mdx_span value)
{
    (void)state, (void)host, (void)value;
    assert_int_equal(status, MODEX_OK);
    sent.replies++;
    sent.number = number;
}

static void open_host_of(int rank)
{
    static const struct mdx_transport_ops ops = {MDX_LINKS, .forward = forward, .reply = reply};
    lone = (struct lone_core){0};
    sent.forwards = sent.replies = 0;
    open_in_chain(&lone, rank);
    lone.core.transport.ops = &ops;
}

static void progress(void)
{
    do {
        lone.core.changed = false;
        mdx_request_progress(&lone.core, NULL);
    } while (lone.core.changed);
}

static struct mdx_request about_port(enum mdx_request_kind kind, int process)
{
    return (struct mdx_request){kind, .process = process, .key = mdx_text("port")};
}

static int clients[2];

static void await_port_twice(void)
{
    open_host_of(1);
    for (int i = 0; i < 2; i++) {
        struct mdx_request request = about_port(MDX_NAME_AWAIT, 1 + i);
        mdx_request_ask(&lone.core, (struct mdx_waiter){.client = &clients[i]}, &request);
        progress();
        lone.core.now += 10;
    }
    assert_int_equal(sent.forwards, 1);
}

/* Gives the number of clients that have it. */
static int answer_port(bool is_spent)
{
    const uint8_t name[] = {3, 0, 0, 0, is_spent, 0, 0, 0, 'v'};
    mdx_request_answered(&lone.core, sent.number, MODEX_OK, mdx_span(name, sizeof name));
    progress();
    int count = 0;
    for (const char *at = (const char *)lone.deeds.data; (at = strstr(at, "status 0 \"v\"")); at++)
        count++;
    return count;
}

TEST(a_hosts_waits_for_a_name_are_one_request)
{
    await_port_twice();
    assert_int_equal(mdx_request_waits_since(&lone.core, is_host, &(int){0}), 1);
    assert_true(mdx_request_waits_since(&lone.core, is_host, &(int){2}) == MDX_NEVER);
    assert_int_equal(answer_port(false), 2);
    assert_true(mdx_request_waits_since(&lone.core, is_host, &(int){0}) == MDX_NEVER);
    close_lone_core(&lone);
}

TEST(a_name_for_one_reader_reaches_one)
{
    await_port_twice();
    assert_int_equal(answer_port(true), 1);
    assert_int_equal(sent.forwards, 2);
    close_lone_core(&lone);
}

TEST(a_withdrawn_wait_is_cancelled_and_the_others_go_on)
{
    await_port_twice();
    mdx_request_withdraw(&lone.core, &clients[0]);
    assert_int_equal(sent.kind, MDX_REQUEST_CANCEL);
    progress();
    assert_int_equal(sent.kind, MDX_NAME_AWAIT);
    assert_int_equal(mdx_request_waits_since(&lone.core, is_host, &(int){0}), 11);
    mdx_request_forget(&lone.core, &clients[1]);
    progress();
    assert_int_equal(sent.kind, MDX_REQUEST_CANCEL);
    close_lone_core(&lone);
}

TEST(the_owner_drops_a_cancelled_wait_and_visits_no_other)
{
    struct mdx_request wait = about_port(MDX_NAME_AWAIT, 1);
    struct mdx_request cancel = about_port(MDX_REQUEST_CANCEL, 1);
    struct mdx_request publish = about_port(MDX_NAME_PUBLISH, 0);
    open_host_of(0);
    mdx_request_serve(&lone.core, 1, 7, &wait);
    mdx_request_serve(&lone.core, 2, 7, &wait);
    mdx_request_serve(&lone.core, 1, 8, &wait);
    assert_true(TAILQ_EMPTY(&lone.core.requests));
    mdx_request_serve(&lone.core, 1, 7, &cancel);
    mdx_request_ask(&lone.core, (struct mdx_waiter){.client = clients}, &publish);
    assert_int_equal(sent.replies, 2);
    close_lone_core(&lone);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hosts_waits_for_a_name_are_one_request),
        cmocka_unit_test(a_name_for_one_reader_reaches_one),
        cmocka_unit_test(a_withdrawn_wait_is_cancelled_and_the_others_go_on),
        cmocka_unit_test(the_owner_drops_a_cancelled_wait_and_visits_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
