#include "base/site_defaults.h"

#include "base/error.h"
#include "base/text.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { FILE_MAX = 64 * 1024 };

const char *const mdx_setting_names[] = {
    "MODEX_TIMEOUT",      "MODEX_STALL_NOTICE", "MODEX_ROUND_MAX",
    "MODEX_TRANSPORT",    "MODEX_INTERFACE",    "MODEX_PORTS",
    "MODEX_LINK_TIMEOUT", "MODEX_LIBPMIX",      NULL};
enum { SETTING_COUNT = MDX_COUNT(mdx_setting_names) - 1 };

static struct {
    char file[PATH_MAX]; /* empty if there is none */
    char *values[SETTING_COUNT];
    int lines[SETTING_COUNT];
    modex_status_t status;
    char error[MDX_ERROR_MAX];
    char ignored[MDX_ERROR_MAX];
} site;

/* SETTING_COUNT for no setting. */
static size_t index_of(struct mdx_span name)
{
    size_t index = 0;
    while (index < SETTING_COUNT && !mdx_is(name, mdx_setting_names[index]))
        index++;
    return index;
}

/* isspace would follow the locale of the program that we run in. */
static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r';
}

static struct mdx_span trim(struct mdx_span text)
{
    while (text.size > 0 && is_blank(text.data[0]))
        mdx_advance(&text, 1);
    while (text.size > 0 && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* As in a shell, a comment begins a word. */
static struct mdx_span without_comment(struct mdx_span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] == '#' && (i == 0 || is_blank(text.data[i - 1])))
            text.size = i;
    return trim(text);
}

static modex_status_t read_value(struct mdx_span rest, struct mdx_span *value)
{
    rest = trim(rest);
    int quote = mdx_skip(&rest, "\"") ? '"' : mdx_skip(&rest, "'") ? '\'' : 0;
    if (!quote)
        *value = without_comment(rest);
    else if (!mdx_read_until(&rest, quote, value) || without_comment(rest).size > 0)
        return mdx_fail(MODEX_INVALID, "a value that begins with a quote must end with it");
    if (mdx_contains(*value, '$') || mdx_contains(*value, '`'))
        return mdx_fail(MODEX_INVALID, "no shell reads this file, so write \"%s\" out in full",
                        mdx_escape(*value).text);
    return MODEX_OK;
}

/* Of a later release. Every copy of libmodex on a cluster reads the one file. */
static bool could_be_setting(struct mdx_span name)
{
    bool could = mdx_skip(&name, "MODEX_");
    for (size_t i = 0; could && i < name.size; i++)
        could = strchr("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_", name.data[i]);
    return could;
}

static modex_status_t read_line(struct mdx_span line, int number)
{
    struct mdx_span name;
    struct mdx_span value;
    line = trim(line);
    if (without_comment(line).size == 0)
        return MODEX_OK;
    if (mdx_contains(line, '\r') || !mdx_read_until(&line, '=', &name))
        return mdx_fail(MODEX_INVALID, "\"%s\" is not NAME=VALUE", mdx_escape(line).text);
    mdx_skip(&name, "export ");
    size_t index = index_of(trim(name));
    if (index == SETTING_COUNT && could_be_setting(trim(name))) {
        size_t used = strlen(site.ignored);
        snprintf(site.ignored + used, sizeof site.ignored - used, "%s%.*s on line %d",
                 used ? ", " : "", MDX_SPAN_ARGS(trim(name)), number);
        return MODEX_OK;
    }
    if (index == SETTING_COUNT) {
        mdx_set_error("\"%s\" is not among", mdx_escape(trim(name)).text);
        for (size_t i = 0; i < SETTING_COUNT; i++)
            mdx_error_append("%s %s", i ? "," : "", mdx_setting_names[i]);
        return MODEX_INVALID;
    }
    modex_status_t status = read_value(line, &value);
    if (status != MODEX_OK)
        return status;
    free(site.values[index]);
    site.values[index] = strndup((const char *)value.data, value.size);
    site.lines[index] = number;
    return site.values[index] ? MODEX_OK : mdx_no_memory();
}

static modex_status_t read_text(struct mdx_span text)
{
    modex_status_t status = MODEX_OK;
    int number = 0;
    if (text.size > FILE_MAX || mdx_contains(text, '\0'))
        return mdx_fail(MODEX_INVALID, "it must be UTF-8 text of at most 64 KiB");
    mdx_skip(&text, "\xef\xbb\xbf");
    int line_end = mdx_contains(text, '\n') ? '\n' : '\r';
    while (status == MODEX_OK && text.size > 0)
        status = read_line(mdx_read_token(&text, line_end), ++number);
    if (status != MODEX_OK)
        mdx_error_prepend("line %d: ", number);
    return status;
}

static modex_status_t read_file(FILE *file)
{
    char *bytes = malloc(FILE_MAX + 1);
    if (!bytes)
        return mdx_no_memory();
    size_t size = fread(bytes, 1, FILE_MAX + 1, file);
    modex_status_t status =
        ferror(file) ? mdx_fail_system("read it") : read_text(mdx_span(bytes, size));
    free(bytes);
    return status;
}

static void load(void)
{
    const char *named = getenv("MODEX_DEFAULTS");
    const char *path = named ? named : "/etc/modex.conf";
    if (!*path)
        return;
    FILE *file = fopen(path, "re");
    if (!file && !named && errno == ENOENT)
        return;
    site.status = file ? read_file(file) : mdx_fail_system("open it");
    if (file)
        fclose(file);
    snprintf(site.file, sizeof site.file, "%s", path);
    if (site.status == MODEX_OK)
        return;
    mdx_error_prepend("the file of defaults \"%s\": ", mdx_escape(mdx_text(path)).text);
    snprintf(site.error, sizeof site.error, "%s", mdx_error());
}

static void load_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
}

modex_status_t mdx_site_defaults_check(void)
{
    load_once();
    return site.status == MODEX_OK ? MODEX_OK : mdx_fail(site.status, "%s", site.error);
}

const char *mdx_site_defaults_file(void)
{
    load_once();
    return *site.file ? site.file : NULL;
}

const char *mdx_site_defaults_ignored(void)
{
    load_once();
    return *site.ignored ? site.ignored : NULL;
}

int mdx_setting_line(const char *name)
{
    size_t index = index_of(mdx_text(name));
    load_once();
    return index < SETTING_COUNT && !getenv(name) ? site.lines[index] : 0;
}

const char *mdx_setting(const char *name)
{
    const char *value =
        mdx_setting_line(name) ? site.values[index_of(mdx_text(name))] : getenv(name);
    return value && *value ? value : NULL;
}
