#include "base/settings.h"

#include "base/error.h"
#include "base/interfaces.h"
#include "base/limits.h"
#include "base/site_defaults.h"
#include "base/text.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { SECONDS_MAX = 4000000 };
#define DEFAULT_ROUND_MAX ((uint64_t)4 << 30)

const char *mdx_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int mdx_variable_number(const char *name)
{
    const char *text = mdx_variable(name);
    int number;
    return text && mdx_parse_int(mdx_text(text), 0, INT_MAX, &number) ? number : -1;
}

modex_status_t mdx_seconds_to_ms(double seconds, uint32_t *ms)
{
    if (!(seconds >= 0 && seconds <= SECONDS_MAX))
        return mdx_fail(MODEX_INVALID, "a time-out must be 0 to %d seconds, not %g", SECONDS_MAX,
                        seconds);
    /* A tiny limit must not turn into none. */
    *ms = seconds > 0 && seconds < 0.001 ? 1 : (uint32_t)(seconds * 1000 + 0.5);
    return MODEX_OK;
}

/* strtod would take the decimal point from the locale of the program that we run in. */
modex_status_t mdx_parse_seconds(const char *source, const char *text, uint32_t *ms)
{
    struct mdx_span in = mdx_text(text);
    uint64_t whole = 0;
    bool valid = mdx_read_decimal(&in, SECONDS_MAX, &whole);
    double seconds = (double)whole;
    if (mdx_skip(&in, ".")) {
        size_t digits = in.size;
        uint64_t fraction = 0;
        valid = mdx_read_decimal(&in, UINT64_MAX, &fraction);
        double part = (double)fraction;
        while (digits-- > 0)
            part /= 10;
        seconds += part;
    }
    if (!valid || in.size > 0 || mdx_seconds_to_ms(seconds, ms) != MODEX_OK)
        return mdx_fail(MODEX_INVALID, "%s must be 0 to %d seconds, such as 30 or 0.5, not \"%s\"",
                        source, SECONDS_MAX, mdx_escape(mdx_text(text)).text);
    return MODEX_OK;
}

modex_status_t mdx_parse_bytes(const char *source, const char *text, uint64_t most, uint64_t *bytes)
{
    struct mdx_span in = mdx_text(text);
    uint64_t number = 0;
    bool valid = mdx_read_decimal(&in, most, &number);
    int shift = mdx_skip(&in, "K") ? 10 : mdx_skip(&in, "M") ? 20 : mdx_skip(&in, "G") ? 30 : 0;
    if (!valid || in.size > 0 || number > most >> shift)
        return mdx_fail(MODEX_INVALID,
                        "%s must be a size like 4096, 64K or 8M, of at most %" PRIu64
                        " bytes, not \"%s\"",
                        source, most, mdx_escape(mdx_text(text)).text);
    *bytes = number << shift;
    return MODEX_OK;
}

/* Adds where a bad value stands, if that is in the site's file. */
static modex_status_t located(const char *name, modex_status_t status)
{
    if (status != MODEX_OK && mdx_setting_line(name))
        mdx_error_append("; it is set on line %d of \"%s\"", mdx_setting_line(name),
                         mdx_escape(mdx_text(mdx_site_defaults_file())).text);
    return status;
}

static modex_status_t read_seconds(const char *name, uint32_t *ms)
{
    const char *text = mdx_setting(name);
    return text ? located(name, mdx_parse_seconds(name, text, ms)) : MODEX_OK;
}

static modex_status_t read_transport(enum mdx_transport_choice *choice)
{
    static const char *const names[] = {"auto", "tcp", "launcher"};
    const char *text = mdx_setting("MODEX_TRANSPORT");
    for (size_t i = 0; i < MDX_COUNT(names); i++)
        if (!text || strcmp(text, names[i]) == 0) {
            *choice = (enum mdx_transport_choice)i;
            return MODEX_OK;
        }
    return mdx_fail(MODEX_INVALID, "MODEX_TRANSPORT must be auto, tcp or launcher, not \"%s\"",
                    mdx_escape(mdx_text(text)).text);
}

static modex_status_t read_ports(struct mdx_settings *settings)
{
    const char *text = mdx_setting("MODEX_PORTS");
    if (!text)
        return MODEX_OK;
    struct mdx_span in = mdx_text(text);
    uint64_t first = 0;
    bool valid = mdx_read_decimal(&in, UINT16_MAX, &first);
    uint64_t last = first;
    if (mdx_skip(&in, "-") || mdx_skip(&in, ":"))
        valid &= mdx_read_decimal(&in, UINT16_MAX, &last);
    if (!valid || in.size > 0 || first == 0 || last < first)
        return mdx_fail(MODEX_INVALID,
                        "MODEX_PORTS must be a port or a range like 50000-50099, not \"%s\"",
                        mdx_escape(mdx_text(text)).text);
    settings->first_port = (uint16_t)first;
    settings->last_port = (uint16_t)last;
    return MODEX_OK;
}

static modex_status_t read_interfaces(struct mdx_settings *settings)
{
    const char *text = mdx_setting("MODEX_INTERFACE");
    size_t room = sizeof settings->interfaces;
    if (text && (size_t)snprintf(settings->interfaces, room, "%s", text) >= room)
        return mdx_fail(MODEX_INVALID, "MODEX_INTERFACE must be shorter than %zu bytes", room);
    return mdx_interface_setting_check(settings->interfaces);
}

static modex_status_t read_round_max(uint64_t *bytes)
{
    const char *text = mdx_setting("MODEX_ROUND_MAX");
    modex_status_t status =
        text ? mdx_parse_bytes("MODEX_ROUND_MAX", text, MDX_ROUND_CEILING, bytes) : MODEX_OK;
    if (status == MODEX_OK && *bytes == 0)
        return mdx_fail(MODEX_INVALID, "MODEX_ROUND_MAX must be above 0; there is always a limit");
    return status;
}

static modex_status_t read_switch(const char *name, bool *is_on)
{
    const char *text = mdx_variable(name);
    if (text && strcmp(text, "0") != 0 && strcmp(text, "1") != 0)
        return mdx_fail(MODEX_INVALID, "%s must be 0 or 1, not \"%s\"", name,
                        mdx_escape(mdx_text(text)).text);
    if (text)
        *is_on = *text == '1';
    return MODEX_OK;
}

modex_status_t mdx_settings_read(struct mdx_settings *settings)
{
    *settings = (struct mdx_settings){.stall_ms = MDX_STALL_NOTICE_MS,
                                      .round_max = DEFAULT_ROUND_MAX,
                                      .link_timeout_ms = MDX_LINK_TIMEOUT_MS};
    modex_status_t status = mdx_site_defaults_check();
    if (status == MODEX_OK)
        status = read_seconds("MODEX_TIMEOUT", &settings->timeout_ms);
    if (status == MODEX_OK)
        status = read_seconds("MODEX_STALL_NOTICE", &settings->stall_ms);
    if (status == MODEX_OK)
        status = read_seconds("MODEX_LINK_TIMEOUT", &settings->link_timeout_ms);
    if (status == MODEX_OK)
        status = read_switch("MODEX_SURVIVE", &settings->survive);
    if (status == MODEX_OK)
        status = located("MODEX_ROUND_MAX", read_round_max(&settings->round_max));
    if (status == MODEX_OK)
        status = located("MODEX_TRANSPORT", read_transport(&settings->transport));
    if (status == MODEX_OK)
        status = located("MODEX_INTERFACE", read_interfaces(settings));
    return status == MODEX_OK ? located("MODEX_PORTS", read_ports(settings)) : status;
}
