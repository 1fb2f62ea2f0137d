/* This host's network interfaces, and the choice among them that MODEX_INTERFACE makes. */
#ifndef MDX_BASE_INTERFACES_H
#define MDX_BASE_INTERFACES_H

#include "base/inet.h"
#include "base/text.h"

#include <net/if.h>

/* One address of an interface that is up. */
struct mdx_interface {
    char name[IF_NAMESIZE];
    union mdx_address address;
    int prefix_length;
    bool is_loopback, has_carrier;
};

struct mdx_interfaces {
    struct mdx_interface *list; /* the caller frees it */
    size_t count;
};

MDX_MUST_USE modex_status_t mdx_interfaces_list(struct mdx_interfaces *all);
/* "lo 127.0.0.1/8, eth0 192.0.2.1/24" */
struct mdx_phrase mdx_interfaces_name(const struct mdx_interfaces *all);
/* In Mbit/s; 0 if the driver does not say. */
uint32_t mdx_interface_speed(const struct mdx_interface *interface);

/* Whether any interface is up and has an address, if only loopback. */
bool mdx_has_network(void);
/* `text` is an address in digits. */
bool mdx_is_own_address(const char *text);

/* Refuses a malformed MODEX_INTERFACE. */
MDX_MUST_USE modex_status_t mdx_interface_setting_check(const char *setting);
/* Whether links may use `one`, which is among `all`. The empty setting is the default. */
bool mdx_interface_is_chosen(const char *setting, const struct mdx_interfaces *all,
                             const struct mdx_interface *one);

#endif
