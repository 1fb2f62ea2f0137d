/* Each kind of rendezvous, with every rank in this one process. */
#include "base/descriptor.h"
#include "base/inet.h"
#include "bootstrap/rendezvous.h"
#include "unit.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BRIEF_MS = 60, AMPLE_MS = 10000 };
static char folder[PATH_MAX];

static int set_up(void **state)
{
    (void)state;
    snprintf(folder, sizeof folder, "%s/modex-test.XXXXXX", P_tmpdir);
    unsetenv("MODEX_SECRET");
    return !mkdtemp(folder) || setenv("MODEX_RENDEZVOUS", folder, true);
}

/* Fails if anything has been left behind. */
static int tear_down(void **state)
{
    (void)state;
    return rmdir(folder);
}

static modex_status_t try_open(struct mdx_bootstrap *bootstrap, int rank)
{
    static const char *const names[] = {"TEST_JOB", NULL};
    setenv("TEST_JOB", folder, true);
    setenv("TEST_RANK", "set here", true);
    *bootstrap = (struct mdx_bootstrap){0};
    struct mdx_rendezvous_spec spec = {"a test",
                                       "TEST_RANK",
                                       rank,
                                       2,
                                       .job_variables = names,
                                       .name_is_unique = true,
                                       .ops = &mdx_rendezvous_host};
    return mdx_rendezvous_open(bootstrap, &spec);
}

/* Without its claim, as if on another host. */
static struct mdx_bootstrap open_rank(int rank)
{
    struct mdx_bootstrap bootstrap;
    assert_ok(try_open(&bootstrap, rank));
    mdx_close(&((struct mdx_rendezvous *)bootstrap.state)->claim);
    return bootstrap;
}

static modex_status_t offer(struct mdx_bootstrap *root, const char *contact)
{
    struct mdx_wait wait = mdx_wait_for(AMPLE_MS);
    *root = open_rank(0);
    return mdx_rendezvous_offer(root, mdx_text(contact), &wait);
}

static modex_status_t obtain_as(struct mdx_bootstrap *guest, uint32_t ms, const char *expected)
{
    struct mdx_wait wait = mdx_wait_for(ms);
    struct mdx_buffer contact = {0};
    modex_status_t status = mdx_rendezvous_obtain(guest, &contact, &wait);
    assert_span_is(mdx_buffer_span(&contact), expected);
    mdx_buffer_free(&contact);
    return status;
}

static modex_status_t obtain(uint32_t ms, const char *expected)
{
    struct mdx_bootstrap guest = open_rank(1);
    modex_status_t status = obtain_as(&guest, ms, expected);
    mdx_rendezvous_close(&guest);
    return status;
}

/* Gives what a task with another secret gets. */
static modex_status_t meet_once(uint32_t stranger_ms)
{
    struct mdx_bootstrap root;
    setenv("MODEX_SECRET", "the secret of this job", true);
    assert_fails(obtain(BRIEF_MS, ""), MODEX_TIMED_OUT, "rank 0 has not come");
    assert_ok(offer(&root, "ours"));
    assert_ok(obtain(AMPLE_MS, "ours"));
    mdx_rendezvous_withdraw(&root);
    assert_fails(obtain(BRIEF_MS, ""), MODEX_TIMED_OUT, "rank 0 has not come");
    mdx_rendezvous_close(&root);
    assert_ok(offer(&root, "ours"));
    setenv("MODEX_SECRET", "the secret of another job", true);
    modex_status_t status = obtain(stranger_ms, "");
    mdx_rendezvous_close(&root);
    return status;
}

TEST(in_a_folder)
{
    assert_fails(meet_once(BRIEF_MS), MODEX_TIMED_OUT, "the same MODEX_SECRET");
}

TEST(on_one_host)
{
    unsetenv("MODEX_RENDEZVOUS");
    assert_fails(meet_once(BRIEF_MS), MODEX_TIMED_OUT, "rank 0 has not come");
}

TEST(at_a_port)
{
    int reserved;
    uint16_t port;
    char address[32];
    assert_ok(mdx_reserve_port(&reserved, &port));
    snprintf(address, sizeof address, "127.0.0.1:%d", port);
    setenv("MODEX_RENDEZVOUS", address, true);
    assert_fails(meet_once(AMPLE_MS), MODEX_DENIED, "another job's");
    mdx_close(&reserved);
}

/* Leaves the file of a rank 0 that has died, and gives its path. */
static char *leave_a_file(void)
{
    static char path[2 * PATH_MAX];
    char spare[2 * PATH_MAX];
    struct mdx_bootstrap root;
    glob_t found;
    assert_ok(offer(&root, "old"));
    snprintf(path, sizeof path, "%s/.modex-*", folder);
    snprintf(spare, sizeof spare, "%s/spare", folder);
    assert_int_equal(glob(path, 0, NULL, &found), 0);
    snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
    globfree(&found);
    assert_int_equal(link(path, spare), 0);
    mdx_rendezvous_close(&root);
    assert_int_equal(rename(spare, path), 0);
    return path;
}

TEST(a_reader_of_an_old_file_gets_the_new_one_next)
{
    struct mdx_bootstrap root;
    struct mdx_bootstrap guest = open_rank(1);
    leave_a_file();
    assert_true(guest.contact_may_be_stale);
    assert_ok(obtain_as(&guest, AMPLE_MS, "old"));
    assert_fails(obtain_as(&guest, BRIEF_MS, ""), MODEX_TIMED_OUT, "an earlier job's");
    assert_ok(offer(&root, "new"));
    assert_ok(obtain_as(&guest, AMPLE_MS, "new"));
    mdx_rendezvous_close(&guest);
    mdx_rendezvous_close(&root);
}

TEST(a_file_that_a_crash_has_emptied_is_waited_out)
{
    const char *path = leave_a_file();
    assert_int_equal(truncate(path, 0), 0);
    assert_fails(obtain(BRIEF_MS, ""), MODEX_TIMED_OUT, "no contact info");
    unlink(path);
}

TEST(an_earlier_rank_0_leaves_the_file_of_a_later_one)
{
    struct mdx_bootstrap earlier;
    struct mdx_bootstrap later;
    assert_ok(offer(&earlier, "old"));
    assert_ok(offer(&later, "new"));
    mdx_rendezvous_close(&earlier);
    assert_ok(obtain(AMPLE_MS, "new"));
    mdx_rendezvous_close(&later);
}

TEST(a_file_that_others_could_read_is_refused)
{
    const char *path = leave_a_file();
    assert_int_equal(chmod(path, 0644), 0);
    assert_fails(obtain(AMPLE_MS, ""), MODEX_DENIED, "not a private file");
    unlink(path);
}

TEST(the_next_job_removes_old_files_of_any_job)
{
    char other[2 * PATH_MAX];
    struct mdx_bootstrap root;
    snprintf(other, sizeof other, "%s/.modex-contact-0123", folder);
    assert_int_equal(rename(leave_a_file(), other), 0);
    assert_ok(offer(&root, "new"));
    mdx_rendezvous_close(&root);
    assert_int_equal(utimensat(0, other, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    assert_ok(offer(&root, "new"));
    mdx_rendezvous_close(&root);
    assert_int_not_equal(access(other, F_OK), 0);
}

TEST(a_rank_is_held_once_on_a_host)
{
    struct mdx_bootstrap first;
    struct mdx_bootstrap second;
    assert_ok(try_open(&first, 1));
    assert_fails(try_open(&second, 1), MODEX_BAD_STATE, "two copies");
    mdx_rendezvous_close(&second);
    mdx_rendezvous_close(&first);
    assert_ok(try_open(&second, 1));
    mdx_rendezvous_close(&second);
}

TEST(hosts_and_ports)
{
    static const char *const refused[] = {"n1", ":1", "n1:", "n1:0", "n1:65536", "n1:-1", "n1:8o"};
    struct mdx_host_port target;
    for (size_t i = 0; i < MDX_COUNT(refused); i++)
        assert_false(mdx_host_port_parse(refused[i], &target));
    assert_true(mdx_host_port_parse("[fd00::1]:65535", &target));
    assert_string_equal(target.host, "fd00::1");
    assert_int_equal(target.port, 65535);
    assert_true(mdx_host_port_parse("::1:5", &target));
    assert_string_equal(target.host, "::1");
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(in_a_folder),
        IN_FOLDER(on_one_host),
        IN_FOLDER(at_a_port),
        IN_FOLDER(a_reader_of_an_old_file_gets_the_new_one_next),
        IN_FOLDER(a_file_that_a_crash_has_emptied_is_waited_out),
        IN_FOLDER(an_earlier_rank_0_leaves_the_file_of_a_later_one),
        IN_FOLDER(a_file_that_others_could_read_is_refused),
        IN_FOLDER(the_next_job_removes_old_files_of_any_job),
        IN_FOLDER(a_rank_is_held_once_on_a_host),
        cmocka_unit_test(hosts_and_ports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
