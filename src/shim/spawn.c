#include "shim/spawn.h"

#include "base/identity.h"
#include "base/log.h"
#include "base/settings.h"
#include "client/channel.h"
#include "format/request.h"
#include "shim/kvs.h"
#include "shim/shim.h"

#include <stdio.h>
#include <stdlib.h>

/* A child on the shims gets each key of its parent as a variable. */
enum { PAIR_MAX = 64 * 1024 };

static bool is_under_modex(void)
{
    return strcmp(modex_backend(mdx_shim.job), "native") == 0 && mdx_variable("MODEX_HUB") &&
           mdx_variable("MODEX_TOKEN");
}

bool mdx_shim_is_spawned(void)
{
    return is_under_modex() && mdx_variable_number("PMI_SPAWNED") == 1;
}

const char *mdx_shim_parents_value(const char *key)
{
    char name[sizeof MDX_PREPUT_PREFIX + MDX_KVS_KEY_SIZE];
    snprintf(name, sizeof name, MDX_PREPUT_PREFIX "%s", key);
    return mdx_shim_is_spawned() ? getenv(name) : NULL;
}

int mdx_shim_universe(void)
{
    int universe = is_under_modex() ? mdx_variable_number("MODEX_UNIVERSE_SIZE") : 0;
    return universe > modex_size(mdx_shim.job) ? universe : modex_size(mdx_shim.job);
}

static modex_status_t malformed(void)
{
    return mdx_fail(MODEX_INVALID, "an argument is NULL or negative");
}

static modex_status_t write_keys(struct mdx_buffer *out, const struct mdx_shim_spawn *call)
{
    struct mdx_buffer pairs = {0};
    modex_status_t status = MODEX_OK;
    for (int i = 0; status == MODEX_OK && i < call->key_count; i++) {
        const char *key;
        const char *value;
        if (!call->pair(call->source, -1, i, &key, &value)) {
            status = malformed();
        } else if (strchr(key, '=') || strlen(key) + strlen(value) > PAIR_MAX) {
            status =
                mdx_fail(MODEX_INVALID, "a key for the new job cannot hold \"=\", or pass 64 KiB "
                                        "with its value");
        } else {
            mdx_write_string(&pairs, mdx_text(key));
            mdx_write_string(&pairs, mdx_text(value));
        }
    }
    mdx_spawn_begin(out, false, mdx_buffer_span(&pairs));
    out->failed |= pairs.failed;
    mdx_buffer_free(&pairs);
    return status;
}

static modex_status_t write_program(struct mdx_buffer *out, const struct mdx_shim_spawn *call,
                                    int index)
{
    if (!call->commands[index] || call->sizes[index] < 0)
        return malformed();
    struct mdx_spawn_program program = {.size = (uint32_t)call->sizes[index]};
    modex_status_t status = MODEX_OK;
    for (int i = 0; status == MODEX_OK && call->info_counts && i < call->info_counts[index]; i++) {
        const char *key;
        const char *value;
        status = call->pair(call->source, index, i, &key, &value)
                     ? mdx_spawn_take_info(&program, mdx_text(key), mdx_text(value))
                     : malformed();
    }
    struct mdx_buffer words = {0};
    const char **arguments = call->arguments ? call->arguments[index] : NULL;
    mdx_write_string(&words, mdx_text(call->commands[index]));
    for (int i = 0;
         arguments && (!call->argument_counts || i < call->argument_counts[index]) && arguments[i];
         i++)
        mdx_write_string(&words, mdx_text(arguments[i]));
    program.words = mdx_buffer_span(&words);
    mdx_spawn_add_program(out, &program);
    out->failed |= words.failed;
    mdx_buffer_free(&words);
    return status;
}

modex_status_t mdx_shim_request_spawn(const modex_t *job, struct mdx_span body,
                                      char id[MDX_JOB_ID_LENGTH + 1])
{
    struct mdx_channel channel;
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame hello = {
        .hello = {(uint32_t)modex_rank(job), MDX_ROLE_SPAWN, .size = (uint32_t)modex_size(job)}};
    struct mdx_frame frame = {.type = MDX_SPAWN_JOB, .body = body};
    modex_status_t status = mdx_channel_open(&channel, mdx_variable("MODEX_HUB"),
                                             mdx_variable("MODEX_TOKEN"), hello, &wait);
    if (status == MODEX_OK)
        status = mdx_channel_send(&channel, &frame, &wait);
    if (status == MODEX_OK)
        status = mdx_channel_expect(&channel, MDX_ANSWER, &frame, &wait);
    if (status == MODEX_OK && frame.answer.status != MODEX_OK)
        status = mdx_fail(MODEX_SYSTEM, "%.*s", MDX_SPAN_ARGS(frame.body));
    mdx_advance(&frame.body, sizeof(uint32_t));
    if (status == MODEX_OK)
        snprintf(id, MDX_JOB_ID_LENGTH + 1, "%.*s", MDX_SPAN_ARGS(frame.body));
    mdx_channel_close(&channel);
    return status;
}

static modex_status_t spawn(const struct mdx_shim_spawn *call, char id[MDX_JOB_ID_LENGTH + 1])
{
    if (!is_under_modex())
        return mdx_fail(MODEX_UNSUPPORTED, "nobody can start processes; run the program under "
                                           "\"modex run\" or \"modex exec\"");
    if (call->count <= 0 || !call->commands || !call->sizes)
        return malformed();
    struct mdx_buffer body = {0};
    modex_status_t status = write_keys(&body, call);
    for (int index = 0; status == MODEX_OK && index < call->count; index++)
        status = write_program(&body, call, index);
    if (status == MODEX_OK)
        status = mdx_buffer_status(&body);
    if (status == MODEX_OK)
        status = mdx_shim_request_spawn(mdx_shim.job, mdx_buffer_span(&body), id);
    mdx_buffer_free(&body);
    return status;
}

int mdx_shim_spawn(const struct mdx_shim_spawn *call)
{
    char id[MDX_JOB_ID_LENGTH + 1];
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (call->job_id && call->job_id_size > 0 && call->job_id_size < (int)sizeof id)
        return PMI_ERR_INVALID_LENGTH;
    int code = spawn(call, id) == MODEX_OK ? PMI_SUCCESS : PMI_FAIL;
    if (code != PMI_SUCCESS)
        mdx_say("rank %d cannot spawn: %s", modex_rank(mdx_shim.job), mdx_error());
    else if (call->job_id && call->job_id_size > 0)
        memcpy(call->job_id, id, sizeof id);
    int *error = call->errors;
    for (int index = 0; error && call->sizes && index < call->count; index++)
        for (int i = 0; i < call->sizes[index]; i++)
            *error++ = code;
    return code;
}
