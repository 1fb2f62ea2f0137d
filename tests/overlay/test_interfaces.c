/* MODEX_INTERFACE as people type it, and the order of a host's addresses. */
#include "overlay/tcp.h"
#include "unit.h"

#include <stdio.h>

static const struct {
    const char *name, *address;
    uint32_t speed;
} host[] = {{"lo", "127.0.0.1", 0},          {"eth1", "192.0.2.1", 1000},
            {"eth10", "198.51.100.1", 1000}, {"docker0", "198.51.100.129", 0},
            {"ib0", "203.0.113.1", 100000},  {"ib1", "2001:db8::1", 100000},
            {"ib1", "fe80::1", 100000},      {"ens5", "203.0.113.200", 0}};
static struct mdx_interface list[MDX_COUNT(host)];

static uint32_t speed_of(const struct mdx_interface *one)
{
    return host[one - list].speed;
}

/* The names in their order, with "|" before the slower ones. */
static const char *chosen(const char *setting)
{
    static char names[256];
    struct mdx_endpoints own;
    for (size_t i = 0; i < MDX_COUNT(host); i++) {
        list[i] =
            (struct mdx_interface){.is_loopback = i == 0, .has_carrier = *host[i].name != 'd'};
        snprintf(list[i].name, sizeof list[i].name, "%s", host[i].name);
        assert_true(mdx_address_parse(host[i].address, &list[i].address));
    }
    assert_ok(mdx_interface_setting_check(setting));
    mdx_tcp_choose(setting, &(struct mdx_interfaces){list, MDX_COUNT(list)}, speed_of, &own);
    int length = snprintf(names, sizeof names, " ");
    for (size_t at = 0; at < own.count; at++)
        for (size_t i = 0; i < MDX_COUNT(host); i++) {
            struct mdx_endpoint endpoint = mdx_endpoint_of(&list[i].address);
            if (memcmp(&endpoint, &own.list[at], sizeof endpoint) == 0)
                length += snprintf(names + length, sizeof names - (size_t)length, "%s%s",
                                   at == 0                        ? ""
                                   : at == own.count - own.slower ? " | "
                                                                  : " ",
                                   host[i].name);
        }
    return names + 1;
}

TEST(the_fastest_networks_come_first)
{
    assert_string_equal(chosen(""), "ens5 ib0 ib1 | eth1 eth10 docker0");
    assert_string_equal(chosen("eth,ens"), "ens5 eth1 eth10");
    assert_string_equal(chosen("docker0,ens5"), "ens5 | docker0");
}

TEST(every_spelling_gives_the_interfaces_that_were_meant)
{
    static const char *const cases[][2] = {
        {"eth1", "eth1"},
        {"eth", "eth1 eth10"},
        {"=eth", ""},
        {"=eth1,=ib0", "ib0 | eth1"},
        {"ib*,eth1?", "ib0 ib1 | eth10"},
        {"ib[^0]", "ib1"},
        {"lo", "lo"},
        {"^docker,lo,eth1,ens", "ib0 ib1"},
        {"^=eth1,docker0,ens5", "ib0 ib1 | eth10"},
        {"^ib, ^e", "docker0"},
        {"^127.0.0.1/8,sppp,128.0.0.0/1", "ib1"},
        {"198.51.100.77/25", "eth10"},
        {"192.0.2.1,2001:db8::/32", "ib1 | eth1"},
        {"fe80::/10", ""},
        {"\"ib0, eth1\"\r", "ib0 | eth1"},
        {" ib0 eth1,,", "ib0 | eth1"},
        {"'^e,ib'", "docker0"},
        {"\"\"", "ens5 ib0 ib1 | eth1 eth10 docker0"},
    };
    for (size_t i = 0; i < MDX_COUNT(cases); i++)
        assert_string_equal(chosen(cases[i][0]), cases[i][1]);
}

TEST(a_malformed_setting_is_refused)
{
    static const char *const refused[] = {"^",
                                          "^= ",
                                          "eth0,^ib0",
                                          "=^eth0",
                                          "192.0.2.0/33",
                                          "192.0.2/24",
                                          "192.0.2.0/",
                                          "192.0.2.*",
                                          "192.0.2.256",
                                          "eth0/24",
                                          "if_include=ib0",
                                          "btl_tcp_if_include ib0"};
    struct mdx_settings settings;
    for (size_t i = 0; i < MDX_COUNT(refused); i++) {
        setenv("MODEX_INTERFACE", refused[i], true);
        assert_fails(mdx_settings_read(&settings), MODEX_INVALID, "MODEX_INTERFACE");
    }
}

TEST(a_setting_that_matches_nothing_is_told_what_there_is)
{
    struct mdx_endpoints own;
    struct mdx_settings settings = {.interfaces = "absent0"};
    if (!mdx_is_own_address("127.0.0.1"))
        skip();
    assert_fails(mdx_tcp_addresses(&settings, &own), MODEX_NOT_FOUND, "has lo 127.0.0.1/8");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fastest_networks_come_first),
        cmocka_unit_test(every_spelling_gives_the_interfaces_that_were_meant),
        cmocka_unit_test(a_malformed_setting_is_refused),
        cmocka_unit_test(a_setting_that_matches_nothing_is_told_what_there_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
