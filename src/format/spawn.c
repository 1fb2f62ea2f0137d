#include "format/spawn.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

void mdx_spawn_begin(struct mdx_buffer *out, bool awaited, struct mdx_span pairs)
{
    struct mdx_span rest = pairs;
    for (struct mdx_span key; mdx_read_until(&rest, '\0', &key); mdx_read_token(&rest, '\0'))
        awaited |= mdx_is(key, "PARENT_ROOT_PORT_NAME");
    mdx_write32(out, awaited);
    mdx_write_sized(out, pairs);
}

void mdx_spawn_add_program(struct mdx_buffer *out, const struct mdx_spawn_program *program)
{
    mdx_write32(out, program->size);
    mdx_write_string(out, program->folder);
    mdx_write_string(out, program->path);
    mdx_write_string(out, program->hosts);
    mdx_write_sized(out, program->words);
    mdx_write_sized(out, program->variables);
}

modex_status_t mdx_spawn_take_info(struct mdx_spawn_program *program, struct mdx_span key,
                                   struct mdx_span value)
{
    if (mdx_is(key, "wdir"))
        program->folder = value;
    else if (mdx_is(key, "path"))
        program->path = value;
    else if (mdx_is(key, "host") || mdx_is(key, "hosts"))
        program->hosts = value;
    else if (mdx_is(key, "hostfile") || mdx_is(key, "add-host") || mdx_is(key, "add-hostfile"))
        return mdx_fail(MODEX_UNSUPPORTED,
                        "modex does not take the key \"%.*s\"; name hosts of the job in \"host\"",
                        MDX_SPAN_ARGS(key));
    return MODEX_OK;
}

static bool is_list(struct mdx_span list)
{
    return list.size == 0 || list.data[list.size - 1] == '\0';
}

bool mdx_spawn_next_program(struct mdx_span *programs, struct mdx_spawn_program *program)
{
    return mdx_read32(programs, &program->size) &&
           mdx_read_until(programs, '\0', &program->folder) &&
           mdx_read_until(programs, '\0', &program->path) &&
           mdx_read_until(programs, '\0', &program->hosts) &&
           mdx_read_sized(programs, &program->words) && is_list(program->words) &&
           mdx_read_sized(programs, &program->variables) && is_list(program->variables);
}

static modex_status_t check_program(const struct mdx_spawn_program *program)
{
    if (program->words.size == 0 || program->words.data[0] == '\0')
        return mdx_fail(MODEX_INVALID, "the request names no program");
    struct mdx_span rest = program->variables;
    for (struct mdx_span variable; mdx_read_until(&rest, '\0', &variable);)
        if (!mdx_contains(variable, '=') || variable.data[0] == '=')
            return mdx_fail(MODEX_INVALID, "a variable is NAME=VALUE, not \"%s\"",
                            mdx_escape(variable).text);
    return MODEX_OK;
}

static bool are_pairs(struct mdx_span list)
{
    struct mdx_span key;
    struct mdx_span value;
    while (list.size > 0)
        if (!mdx_read_until(&list, '\0', &key) || !mdx_read_until(&list, '\0', &value) ||
            key.size == 0 || mdx_contains(key, '='))
            return false;
    return true;
}

modex_status_t mdx_spawn_read(struct mdx_span in, struct mdx_spawn *spawn)
{
    uint32_t awaited;
    *spawn = (struct mdx_spawn){0};
    if (!mdx_read32(&in, &awaited) || !mdx_read_sized(&in, &spawn->pairs) ||
        !are_pairs(spawn->pairs))
        return mdx_fail(MODEX_INVALID, "the keys for the new processes are malformed");
    spawn->awaited = awaited != 0;
    spawn->programs = in;
    for (struct mdx_spawn_program program; in.size > 0; spawn->size += (int)program.size) {
        if (!mdx_spawn_next_program(&in, &program))
            return mdx_fail(MODEX_INVALID, "the request is malformed");
        if (program.size > (uint32_t)(MDX_RANKS_MAX - spawn->size))
            return mdx_fail(MODEX_TOO_BIG, "a job has at most %d ranks", MDX_RANKS_MAX);
        modex_status_t status = check_program(&program);
        if (status != MODEX_OK)
            return status;
    }
    return spawn->size > 0 ? MODEX_OK : mdx_fail(MODEX_INVALID, "the request is for no process");
}
