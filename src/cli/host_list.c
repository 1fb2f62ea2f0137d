#include "cli/host_list.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/text_file.h"

#include <ctype.h>

static modex_status_t read_slots(struct mdx_span text, int *slots)
{
    return mdx_parse_int(text, 1, MDX_RANKS_MAX, slots)
               ? MODEX_OK
               : mdx_fail(MODEX_INVALID, "\"%s\" is no number of slots", mdx_escape(text).text);
}

/* Open MPI's "+n2" is the allocation's third host. Slurm's tasks run as the job's user. */
static int find_host(const struct mdx_allocation *allocation, struct mdx_span name)
{
    struct mdx_span user;
    int number;
    if (mdx_skip(&name, "+n"))
        return mdx_parse_int(name, 0, allocation->count - 1, &number) ? number : -1;
    if (mdx_read_until(&name, '@', &user) && name.size == 0)
        return -1;
    return mdx_allocation_find(allocation, name);
}

/* An IPv6 address has colons of its own. */
static modex_status_t read_host(struct mdx_span word, const struct mdx_allocation *allocation,
                                struct mdx_host_entry *entry)
{
    struct mdx_span slots = word;
    bool has_colon = mdx_contains(word, ':');
    entry->host = find_host(allocation, mdx_read_token(&slots, ':'));
    bool is_all = mdx_is(slots, "*") || mdx_is(slots, "auto");
    entry->means_all |= is_all;
    if (entry->host >= 0)
        return has_colon && !is_all ? read_slots(slots, &entry->slots) : MODEX_OK;
    entry->host = mdx_contains(slots, ':') ? find_host(allocation, word) : -1;
    return entry->host >= 0 ? MODEX_OK : mdx_allocation_refuse(allocation, word);
}

struct mdx_span mdx_read_word(struct mdx_span *line)
{
    while (line->size > 0 && isspace(*line->data))
        mdx_advance(line, 1);
    struct mdx_span word = mdx_span(line->data, line->size > 0 && *line->data == '=');
    if (word.size == 0)
        while (word.size < line->size && !isspace(word.data[word.size]) &&
               word.data[word.size] != '=')
            word.size++;
    mdx_advance(line, word.size);
    return word;
}

/* A list that a script has put together often ends in a comma. */
modex_status_t mdx_host_list_read(const char *list, const struct mdx_allocation *allocation,
                                  struct mdx_buffer *entries)
{
    struct mdx_span rest = mdx_text(list);
    modex_status_t status;
    do {
        struct mdx_host_entry entry = {0};
        status = read_host(mdx_read_token(&rest, ','), allocation, &entry);
        mdx_write(entries, mdx_span(&entry, sizeof entry));
    } while (status == MODEX_OK && rest.size > 0);
    return status == MODEX_OK ? mdx_buffer_status(entries) : status;
}

/* The last group says how ssh or Hydra reaches the host. */
static modex_status_t read_field(struct mdx_span key, struct mdx_span *line,
                                 struct mdx_host_entry *entry)
{
    struct mdx_phrase name = mdx_escape(key);
    bool has_value = mdx_is(mdx_read_word(line), "=");
    struct mdx_span value = mdx_read_word(line);
    if (has_value && mdx_is_among("slots cpu count", name.text))
        return read_slots(value, &entry->slots);
    if (has_value && mdx_is_among("max_slots max-slots slots_max slots-max max_cpu max-cpu cpu_max "
                                  "cpu-max max_count max-count count_max count-max",
                                  name.text))
        return read_slots(value, &entry->most);
    if (has_value && mdx_is_among("user username user_name user-name port ifhn", name.text))
        return MODEX_OK;
    return mdx_fail(MODEX_UNSUPPORTED,
                    "cannot follow \"%s\"; a line is HOST, HOST:SLOTS or HOST slots=SLOTS",
                    name.text);
}

static modex_status_t read_line(struct mdx_span line, const struct mdx_allocation *allocation,
                                struct mdx_buffer *entries)
{
    struct mdx_host_entry entry = {.means_all = true};
    line = mdx_read_token(&line, '#');
    const uint8_t *comment = line.size > 0 ? memmem(line.data, line.size, "//", 2) : NULL;
    line.size = comment ? (size_t)(comment - line.data) : line.size;
    struct mdx_span word = mdx_read_word(&line);
    if (word.size == 0)
        return MODEX_OK;
    modex_status_t status = read_host(word, allocation, &entry);
    while (status == MODEX_OK && (word = mdx_read_word(&line)).size > 0)
        status = read_field(word, &line, &entry);
    if (entry.slots == 0)
        entry.slots = entry.most;
    mdx_write(entries, mdx_span(&entry, sizeof entry));
    return status == MODEX_OK ? mdx_buffer_status(entries) : status;
}

modex_status_t mdx_host_file_read(const char *path, const struct mdx_allocation *allocation,
                                  struct mdx_buffer *entries)
{
    struct mdx_buffer text = {0};
    size_t before = entries->size;
    modex_status_t status = mdx_text_file_load(path, &text);
    struct mdx_span rest = mdx_buffer_span(&text);
    for (int number = 1; status == MODEX_OK && rest.size > 0; number++) {
        status = read_line(mdx_read_text_line(&rest), allocation, entries);
        if (status != MODEX_OK)
            mdx_error_prepend("line %d: ", number);
    }
    if (status == MODEX_OK && entries->size == before)
        status = mdx_fail(MODEX_NOT_FOUND, "it names no host");
    if (status != MODEX_OK) {
        mdx_error_prepend("the host file \"%s\": ", mdx_escape(mdx_text(path)).text);
        entries->size = before;
    }
    mdx_buffer_free(&text);
    return status;
}
