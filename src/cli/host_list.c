#include "cli/host_list.h"

#include "base/error.h"
#include "base/identity.h"
#include "base/interfaces.h"
#include "base/settings.h"
#include "base/text.h"

#include <stdio.h>
#include <strings.h>

/* Whether `full` is `name` with a domain, or without. */
static bool extends(const char *full, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(full, name, length) == 0 && (full[length] == '\0' || full[length] == '.');
}

/* Asks no name server, which can take long and know better. */
static bool is_this_host(const char *name)
{
    struct mdx_host_name own = mdx_this_host();
    return extends(name, "localhost") || strcmp(name, "127.0.0.1") == 0 ||
           extends(name, own.text) || (*name && extends(own.text, name)) ||
           mdx_is_own_address(name);
}

static modex_status_t add_slots(struct mdx_span text, int *slots)
{
    int more;
    if (!mdx_parse_int(text, 1, MDX_RANKS_MAX - *slots, &more))
        return mdx_fail(MODEX_INVALID, "\"%s\" is no number of slots", mdx_escape(text).text);
    *slots += more;
    return MODEX_OK;
}

/* `count` holds if the entry has none of its own. Empty adds nothing. */
static modex_status_t read_entry(struct mdx_span entry, struct mdx_span count, int *slots)
{
    if (is_this_host(mdx_escape(entry).text))
        return count.size > 0 ? add_slots(count, slots) : MODEX_OK;
    struct mdx_span rest = entry;
    if (is_this_host(mdx_escape(mdx_read_token(&rest, ':')).text))
        return add_slots(rest, slots);
    return mdx_fail(MODEX_UNSUPPORTED,
                    "\"%s\" is not this host, %s, and modex run starts ranks on no other: put "
                    "\"modex exec\" behind a launcher that does",
                    mdx_escape(entry).text, mdx_this_host().text);
}

modex_status_t mdx_host_list_read(const char *list, int *slots)
{
    struct mdx_span rest = mdx_text(list);
    modex_status_t status;
    do
        status = read_entry(mdx_read_token(&rest, ','), mdx_text("1"), slots);
    while (status == MODEX_OK && rest.size > 0);
    return status;
}

static modex_status_t read_line(char *line, int *slots, bool *named)
{
    static const char blanks[] = " \t\r\n";
    char *rest;
    line[strcspn(line, "#")] = '\0';
    const char *host = strtok_r(line, blanks, &rest);
    struct mdx_span count = {0};
    if (!host)
        return MODEX_OK;
    *named = true;
    for (const char *word; (word = strtok_r(NULL, blanks, &rest));) {
        struct mdx_span field = mdx_text(word);
        if (mdx_skip(&field, "slots="))
            count = field;
        else if (!mdx_skip(&field, "max_slots=") && !mdx_skip(&field, "max-slots="))
            return mdx_fail(MODEX_UNSUPPORTED, "cannot follow \"%s\"", mdx_escape(field).text);
    }
    return read_entry(mdx_text(host), count, slots);
}

modex_status_t mdx_host_file_read(const char *path, int *slots)
{
    FILE *file = fopen(path, "re");
    modex_status_t status = file ? MODEX_OK : mdx_fail_system("open it");
    bool named = false;
    for (char line[4096]; status == MODEX_OK && fgets(line, sizeof line, file);)
        status = strchr(line, '\n') || feof(file)
                     ? read_line(line, slots, &named)
                     : mdx_fail(MODEX_INVALID, "a line is too long, or no text");
    if (status == MODEX_OK && ferror(file))
        status = mdx_fail_system("read it");
    if (status == MODEX_OK && !named)
        status = mdx_fail(MODEX_NOT_FOUND, "it names no host");
    if (file)
        fclose(file);
    if (status != MODEX_OK)
        mdx_error_prepend("the host file \"%s\": ", mdx_escape(mdx_text(path)).text);
    return status;
}
