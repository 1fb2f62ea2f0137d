#include "base/interfaces.h"

#include "base/buffer.h"
#include "base/descriptor.h"
#include "base/error.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/* Quotes survive in files of variables, such as those of Docker and systemd. */
static const char separators[] = ", \t\r\n;\"'";

static struct mdx_span bytes_of(const union mdx_address *address)
{
    return address->any.sa_family == AF_INET
               ? mdx_span(&address->v4.sin_addr, sizeof address->v4.sin_addr)
               : mdx_span(&address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}

static int count_ones(const union mdx_address *mask)
{
    struct mdx_span bytes = bytes_of(mask);
    int count = 0;
    for (size_t i = 0; i < bytes.size; i++)
        count += __builtin_popcount(bytes.data[i]);
    return count;
}

modex_status_t mdx_interfaces_list(struct mdx_interfaces *all)
{
    struct ifaddrs *first;
    struct mdx_buffer list = {0};
    *all = (struct mdx_interfaces){0};
    if (getifaddrs(&first) != 0)
        return mdx_fail_system("list this host's addresses");
    for (const struct ifaddrs *at = first; at; at = at->ifa_next) {
        struct mdx_interface one = {.is_loopback = at->ifa_flags & IFF_LOOPBACK,
                                    .has_carrier = at->ifa_flags & IFF_RUNNING};
        union mdx_address mask;
        if (!(at->ifa_flags & IFF_UP) || !mdx_address_copy(at->ifa_addr, &one.address))
            continue;
        snprintf(one.name, sizeof one.name, "%s", at->ifa_name);
        one.prefix_length = mdx_address_copy(at->ifa_netmask, &mask) ? count_ones(&mask) : 0;
        mdx_write(&list, mdx_span(&one, sizeof one));
    }
    freeifaddrs(first);
    *all = (struct mdx_interfaces){(void *)list.data, list.size / sizeof *all->list};
    return mdx_buffer_status(&list);
}

/* Such an address means nothing without its link. */
static bool is_link_local(const struct mdx_interface *one)
{
    return one->address.any.sa_family == AF_INET6 &&
           IN6_IS_ADDR_LINKLOCAL(&one->address.v6.sin6_addr);
}

struct mdx_phrase mdx_interfaces_name(const struct mdx_interfaces *all)
{
    struct mdx_buffer names = {0};
    for (size_t i = 0; i < all->count; i++) {
        const struct mdx_interface *one = &all->list[i];
        char text[INET6_ADDRSTRLEN] = "";
        inet_ntop(one->address.any.sa_family, bytes_of(&one->address).data, text, sizeof text);
        if (!is_link_local(one))
            mdx_printf(&names, "%s%s %s/%d", names.size ? ", " : "", one->name, text,
                       one->prefix_length);
    }
    struct mdx_phrase phrase = mdx_escape(names.size ? mdx_buffer_span(&names) : mdx_text("none"));
    mdx_buffer_free(&names);
    return phrase;
}

/* Not from /sys, which in a container may show another network namespace. */
uint32_t mdx_interface_speed(const struct mdx_interface *interface)
{
    struct ethtool_cmd command = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (void *)&command};
    memcpy(request.ifr_name, interface->name, sizeof request.ifr_name);
    int fd = socket(interface->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* The header's ethtool_cmd_speed shifts into the sign bit. */
    uint32_t speed = ioctl(fd, SIOCETHTOOL, &request) == 0
                         ? (uint32_t)command.speed_hi << 16 | command.speed
                         : 0;
    mdx_close(&fd);
    return speed == (uint32_t)SPEED_UNKNOWN ? 0 : speed;
}

bool mdx_has_network(void)
{
    struct mdx_interfaces all;
    bool has = mdx_interfaces_list(&all) != MODEX_OK || all.count > 0;
    free(all.list);
    return has;
}

bool mdx_is_own_address(const char *text)
{
    struct mdx_interfaces all = {0};
    union mdx_address address;
    bool found = false;
    if (mdx_address_parse(text, &address) && mdx_interfaces_list(&all) == MODEX_OK)
        for (size_t i = 0; i < all.count; i++)
            found |= mdx_equal(bytes_of(&address), bytes_of(&all.list[i].address));
    free(all.list);
    return found;
}

/* The setting is a list of items. As for NCCL, "^" before it excludes, and "=" forbids prefixes. */
struct filter {
    const char *rest;
    bool excludes, is_exact;
};

struct item {
    char text[256];
    bool is_network;
    union mdx_address network;
    int prefix_length;
};

static bool skip_mark(const char **text, char mark)
{
    *text += strspn(*text, separators);
    bool found = **text == mark;
    *text += found;
    return found;
}

static struct filter open_filter(const char *setting)
{
    struct filter filter = {.rest = setting};
    filter.excludes = skip_mark(&filter.rest, '^');
    filter.is_exact = skip_mark(&filter.rest, '=');
    return filter;
}

/* ADDRESS or ADDRESS/BITS. Open MPI too ignores the address's bits past those. */
static bool parse_network(struct item *item)
{
    char address[sizeof item->text];
    struct mdx_span bits = mdx_text(item->text);
    struct mdx_span front = mdx_read_token(&bits, '/');
    snprintf(address, sizeof address, "%.*s", MDX_SPAN_ARGS(front));
    if (!mdx_address_parse(address, &item->network))
        return false;
    int most = item->prefix_length = (int)bytes_of(&item->network).size * CHAR_BIT;
    return !strchr(item->text, '/') || mdx_parse_int(bits, 0, most, &item->prefix_length);
}

/* People repeat the list's marks before each item, as in "^lo,^docker0". */
static bool next_item(struct filter *filter, struct item *item)
{
    if (filter->excludes)
        skip_mark(&filter->rest, '^');
    if (filter->is_exact)
        skip_mark(&filter->rest, '=');
    filter->rest += strspn(filter->rest, separators);
    size_t length = strcspn(filter->rest, separators);
    snprintf(item->text, sizeof item->text, "%.*s", (int)length, filter->rest);
    filter->rest += length;
    item->is_network = parse_network(item);
    return length > 0;
}

/* What is wrong with it, or NULL. */
static const char *flaw_of(const struct item *item)
{
    const char *text = item->text;
    bool is_dotted = strchr(text, '.') && !text[strspn(text, "0123456789.*")];
    if (item->is_network)
        return NULL;
    if (*text == '^' || strchr(text, '='))
        return "has a ^ or =, which belong before the whole list";
    if (strchr(text, '/') || is_dotted)
        return "is no network such as 10.1.0.0/16";
    if (strlen(text) >= IF_NAMESIZE && !strpbrk(text, "*?["))
        return "is too long for the name of an interface";
    return NULL;
}

modex_status_t mdx_interface_setting_check(const char *setting)
{
    struct filter filter = open_filter(setting);
    struct item item;
    size_t count = 0;
    for (; next_item(&filter, &item); count++)
        if (flaw_of(&item))
            return mdx_fail(MODEX_INVALID, "in MODEX_INTERFACE, \"%s\" %s",
                            mdx_escape(mdx_text(item.text)).text, flaw_of(&item));
    if (count == 0 && (filter.excludes || filter.is_exact))
        return mdx_fail(MODEX_INVALID, "MODEX_INTERFACE needs names after its ^ or =");
    return MODEX_OK;
}

static bool is_in_network(const struct item *item, const union mdx_address *address)
{
    struct mdx_span ours = bytes_of(address);
    struct mdx_span theirs = bytes_of(&item->network);
    bool is = ours.size == theirs.size;
    for (int bit = 0; is && bit < item->prefix_length; bit++)
        is = !((ours.data[bit / CHAR_BIT] ^ theirs.data[bit / CHAR_BIT]) & 0x80 >> bit % CHAR_BIT);
    return is;
}

/* NCCL takes every name for a prefix, and Open MPI only those that exclude. So a name that includes
 * is a prefix unless an interface has just that name: eth1 then does not bring in eth10. */
static bool matches(const struct filter *filter, const struct item *item,
                    const struct mdx_interfaces *all, const struct mdx_interface *one)
{
    if (item->is_network)
        return is_in_network(item, &one->address);
    bool is_prefix = !filter->is_exact;
    for (size_t i = 0; !filter->excludes && i < all->count; i++)
        is_prefix &= strcmp(all->list[i].name, item->text) != 0;
    return fnmatch(item->text, one->name, 0) == 0 ||
           (is_prefix && strncmp(one->name, item->text, strlen(item->text)) == 0);
}

/* Two hosts never share a loopback, so it counts only if it is asked for. */
bool mdx_interface_is_chosen(const char *setting, const struct mdx_interfaces *all,
                             const struct mdx_interface *one)
{
    struct filter filter = open_filter(setting);
    bool is_empty = true;
    bool is_listed = false;
    for (struct item item; next_item(&filter, &item); is_empty = false)
        is_listed |= matches(&filter, &item, all, one);
    if (is_link_local(one))
        return false;
    return filter.excludes || is_empty ? !is_listed && !one->is_loopback : is_listed;
}
