#include "base/descriptor.h"
#include "base/huge_page.h"
#include "base/sealed.h"
#include "base/wait.h"
#include "unit.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

TEST(a_sealed_copy_can_be_read_but_never_changed)
{
    int fd;
    struct mdx_mapping mapping;
    assert_ok(mdx_seal_copy(mdx_text("cards"), &fd));
    assert_ok(mdx_map(fd, &mapping));
    assert_int_equal(pwrite(fd, "x", 1, 0), -1);
    assert_int_equal(ftruncate(fd, 0), -1);
    assert_ptr_equal(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
    mdx_close(&fd);
    assert_span_is(mdx_mapping_span(&mapping), "cards");
    mdx_unmap(&mapping);
}

TEST(memory_is_mapped_only_once_it_is_sealed)
{
    int fd;
    struct mdx_mapping mapping;
    assert_ok(mdx_sealed_create(&fd));
    assert_ok(mdx_sealed_write(fd, 4, mdx_text("tail")));
    assert_ok(mdx_sealed_write(fd, 0, mdx_text("head")));
    assert_fails(mdx_map(fd, &mapping), MODEX_CORRUPT, "no sealed table");
    assert_fails(mdx_map(-1, &mapping), MODEX_CORRUPT, "no sealed table");
    assert_ok(mdx_seal(fd));
    assert_ok(mdx_map(fd, &mapping));
    assert_span_is(mdx_mapping_span(&mapping), "headtail");
    mdx_unmap(&mapping);
    mdx_close(&fd);
}

TEST(a_file_size_limit_is_an_error_and_no_signal)
{
    struct rlimit before;
    int fits;
    int too_large;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max}), 0);
    modex_status_t at_limit = mdx_seal_copy(mdx_text("four"), &fits);
    modex_status_t past_limit = mdx_seal_copy(mdx_text("five!"), &too_large);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_ok(at_limit);
    assert_fails(past_limit, MODEX_SYSTEM, "ulimit -f");
    assert_int_equal(too_large, -1);
    mdx_close(&fits);
}

TEST(a_huge_page_is_handed_out_once_and_can_be_sealed)
{
    struct mdx_huge_page page = {0};
    struct mdx_mapping mapping;
    assert_int_equal(mdx_huge_page_take(&page), -1);
    mdx_huge_page_order(&page);
    for (int tries = 0; tries < 200 && !page.is_ready; tries++)
        mdx_sleep_ms(10);
    int fd = mdx_huge_page_take(&page);
    assert_int_equal(mdx_huge_page_take(&page), -1);
    mdx_huge_page_free(&page);
    if (fd < 0) {
        print_message("this kernel has no huge page to give\n");
        skip();
    }
    assert_ok(mdx_sealed_write(fd, 0, mdx_text("cards")));
    assert_ok(mdx_seal(fd));
    assert_ok(mdx_map(fd, &mapping));
    assert_int_equal(mapping.size, MDX_HUGE_PAGE);
    assert_int_equal((uintptr_t)mapping.address % MDX_HUGE_PAGE, 0);
    assert_string_equal(mapping.address, "cards");
    mdx_unmap(&mapping);
    mdx_close(&fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sealed_copy_can_be_read_but_never_changed),
        cmocka_unit_test(memory_is_mapped_only_once_it_is_sealed),
        cmocka_unit_test(a_huge_page_is_handed_out_once_and_can_be_sealed),
        cmocka_unit_test(a_file_size_limit_is_an_error_and_no_signal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
