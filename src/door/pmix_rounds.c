/* PMIx's collectives, which are rounds among their members: fences, connects and groups. */
#include "door/pmix_upcall.h"

#include "base/error.h"
#include "base/log.h"
#include "door/pmix_verdict.h"

#include <stdio.h>
#include <stdlib.h>

static int compare_runs(const void *left, const void *right)
{
    const struct mdx_run *a = left;
    const struct mdx_run *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* Every host must come to the same list, however its clients have named the processes. */
static pmix_status_t write_members(struct mdx_buffer *out, const pmix_proc_t names[], size_t count)
{
    struct mdx_run *runs = calloc(count + 1, sizeof *runs);
    pmix_status_t status = !runs ? PMIX_ERR_NOMEM : count ? PMIX_SUCCESS : PMIX_ERR_BAD_PARAM;
    for (size_t i = 0; status == PMIX_SUCCESS && i < count; i++)
        if ((runs[i] = mdx_helper_find(&names[i])).count == 0)
            status = PMIX_ERR_NOT_FOUND;
    if (status == PMIX_SUCCESS) {
        qsort(runs, count, sizeof *runs, compare_runs);
        struct mdx_run *last = runs;
        for (const struct mdx_run *run = runs + 1; run < runs + count; run++)
            if (run->first > last->first + last->count)
                *++last = *run;
            else
                last->count = (uint32_t)mdx_max(last->count, run->first + run->count - last->first);
        mdx_write_sized(out, mdx_span(runs, (size_t)(last + 1 - runs) * sizeof *runs));
    }
    free(runs);
    return status;
}

struct collective {
    const char *kind, *name; /* with the members, these tell one series of rounds from another */
    const pmix_proc_t *members;
    size_t count;
    uint32_t timeout_ms;
    struct mdx_span bytes;
    bool cannot_fail;
};

/* libpmix would pass a returned error to only one of the host's members. */
static pmix_status_t fence(struct mdx_upcall upcall, struct collective collective)
{
    struct mdx_buffer body = {0};
    mdx_write(&body, mdx_text(collective.kind));
    mdx_write_string(&body, mdx_text(collective.name));
    pmix_status_t status = write_members(&body, collective.members, collective.count);
    mdx_write(&body, collective.bytes);
    if (status == PMIX_SUCCESS)
        status = mdx_helper_call(
            upcall,
            (struct mdx_pmix_message){MDX_PMIX_FENCE, .timeout_ms = collective.timeout_ms,
                                      .time_out_is_fatal = collective.cannot_fail},
            &body);
    mdx_buffer_free(&body);
    if (status != PMIX_SUCCESS)
        upcall.end(&upcall, status, &body);
    return PMIX_SUCCESS;
}

/* See pmix_verdict.h. */
static bool would_hide_failure(const pmix_proc_t members[], size_t count)
{
    const char *version = mdx_helper.server.lib.Get_version();
    int local = 0;
    for (size_t i = 0; local < 2 && i < count; i++)
        local += mdx_helper_count_local(&members[i]);
    return local > 1 && strverscmp(version + strcspn(version, "0123456789"), "4.2.3") >= 0;
}

static void end_fence_or_job(const struct mdx_upcall *upcall, pmix_status_t status,
                             struct mdx_buffer *data)
{
    char why[MDX_ERROR_MAX];
    if (status == PMIX_SUCCESS) {
        mdx_pmix_end_with_data(upcall, status, data);
        return;
    }
    snprintf(
        why, sizeof why,
        "a PMIx fence has failed with %s, which this libpmix would tell only one rank of the host",
        mdx_helper.server.lib.Error_string(status));
    mdx_helper_tell((struct mdx_pmix_message){MDX_PMIX_FAILED, .body = mdx_text(why)});
}

static void end_fence_for_all(const struct mdx_upcall *upcall, pmix_status_t status,
                              struct mdx_buffer *data)
{
    if (status == PMIX_SUCCESS)
        mdx_pmix_end_with_data(upcall, status, data);
    else
        mdx_pmix_fail_fence(upcall->fetched, status, upcall->context);
}

static pmix_status_t on_fence(const pmix_proc_t members[], size_t count,
                              const pmix_info_t settings[], size_t setting_count, char *data,
                              size_t size, pmix_modex_cbfunc_t fenced, void *context)
{
    struct mdx_upcall upcall = {mdx_pmix_end_with_data, .fetched = fenced, .context = context};
    if (would_hide_failure(members, count))
        upcall.end =
            mdx_pmix_can_fail_fence(&mdx_helper.server.lib) ? end_fence_for_all : end_fence_or_job;
    bool cannot_fail = upcall.end == end_fence_or_job;
    fence(upcall,
          (struct collective){"", "", members, count, mdx_pmix_timeout_ms(settings, setting_count),
                              mdx_span(data, size), cannot_fail});
    free(data);
    return PMIX_SUCCESS;
}

static void end_connection(const struct mdx_upcall *upcall, pmix_status_t status,
                           struct mdx_buffer *nothing)
{
    (void)nothing;
    upcall->done(status, upcall->context);
}

/* Every host knows every job, and hears of every failure. So both only wait for the members. */
static pmix_status_t on_connection(const pmix_proc_t members[], size_t count,
                                   const pmix_info_t settings[], size_t setting_count,
                                   pmix_op_cbfunc_t done, void *context)
{
    return fence((struct mdx_upcall){end_connection, .done = done, .context = context},
                 (struct collective){"connect", "", members, count,
                                     .timeout_ms = mdx_pmix_timeout_ms(settings, setting_count)});
}

/* The result of a group's construction, until libpmix has done with it. */
struct group {
    struct mdx_buffer results; /* of pmix_info_t; all but the first own their values */
    pmix_data_array_t membership;
    bool wants_id;
    pmix_proc_t members[];
};

/* Some versions of libpmix take the bytes of the endpoints, and leave NULL. */
static void free_group(void *state)
{
    struct group *group = state;
    pmix_info_t *results = (void *)group->results.data;
    for (size_t i = 1; i < group->results.size / sizeof *results; i++)
        mdx_helper.server.lib.Value_destruct(&results[i].value);
    mdx_buffer_free(&group->results);
    free(group);
}

static void add_result(struct group *group, const char *key, pmix_value_t value)
{
    pmix_info_t result = mdx_pmix_info(key, value);
    mdx_write(&group->results, mdx_span(&result, sizeof result));
}

/* Up to version 5, what a member tells its group is part of the endpoints. Version 6 leaves it to
 * us, with the member's name first, and never answers if it gets any other form back. */
static bool is_members_info(const pmix_info_t *setting)
{
    if (strcmp(setting->key, PMIX_GROUP_INFO) != 0 || setting->value.type != PMIX_DATA_ARRAY)
        return false;
    const pmix_data_array_t *list = setting->value.data.darray;
    return list && list->type == PMIX_INFO && list->size > 0 &&
           strcmp(((const pmix_info_t *)list->array)->key, PMIX_PROCID) == 0;
}

static pmix_status_t write_members_info(struct mdx_buffer *out, const pmix_info_t settings[],
                                        size_t count)
{
    struct mdx_buffer one = {0};
    pmix_status_t status = PMIX_SUCCESS;
    for (size_t i = 0; status == PMIX_SUCCESS && i < count; i++)
        if (is_members_info(&settings[i])) {
            one.size = 0;
            status = mdx_pmix_write_value(&one, settings[i].value);
            mdx_write_sized(out, mdx_buffer_span(&one));
        }
    out->failed |= one.failed;
    mdx_buffer_free(&one);
    return status;
}

static pmix_status_t read_members_info(struct group *group, struct mdx_span in)
{
    for (struct mdx_span one; mdx_read_sized(&in, &one);) {
        pmix_value_t value;
        pmix_status_t status = mdx_pmix_read_value(one, &value);
        if (status != PMIX_SUCCESS)
            return status;
        add_result(group, PMIX_GROUP_INFO, value);
    }
    return PMIX_SUCCESS;
}

static void end_group(const struct mdx_upcall *upcall, pmix_status_t status,
                      struct mdx_buffer *offers)
{
    struct group *group = upcall->state;
    struct mdx_buffer endpoints = {0};
    struct mdx_span rest = mdx_buffer_span(offers);
    struct mdx_span part;
    struct mdx_span told;
    size_t id = 0;
    add_result(group, PMIX_GROUP_MEMBERSHIP,
               (pmix_value_t){PMIX_DATA_ARRAY, .data.darray = &group->membership});
    for (uint64_t offered; status == PMIX_SUCCESS && mdx_read64(&rest, &offered) &&
                           mdx_read_sized(&rest, &part) && mdx_read_sized(&rest, &told);) {
        id = mdx_max(id, offered);
        mdx_write(&endpoints, part);
        if (group->wants_id) /* libpmix files the info under the id */
            status = read_members_info(group, told);
    }
    if (group->wants_id)
        add_result(group, PMIX_GROUP_CONTEXT_ID, (pmix_value_t){PMIX_SIZE, .data.size = id});
    if (endpoints.failed)
        status = PMIX_ERR_NOMEM;
    if (endpoints.size > 0)
        add_result(group, PMIX_GROUP_ENDPT_DATA, mdx_pmix_bytes(endpoints.data, endpoints.size));
    else
        mdx_buffer_free(&endpoints);
    upcall->informed(group->results.failed ? PMIX_ERR_NOMEM : status, (void *)group->results.data,
                     group->results.size / sizeof(pmix_info_t), upcall->context, free_group, group);
}

/* Each host offers a context id that no host has offered before, and the highest is the group's. */
static pmix_status_t write_offer(struct mdx_buffer *out, const pmix_info_t settings[], size_t count)
{
    static uint64_t offers;
    const pmix_value_t *data = mdx_pmix_setting(settings, count, PMIX_GROUP_ENDPT_DATA);
    struct mdx_buffer told = {0};
    pmix_status_t status = write_members_info(&told, settings, count);
    mdx_write64(out, ++offers * (uint64_t)mdx_helper.layout.host_count +
                         (uint64_t)mdx_helper.layout.here);
    mdx_write_sized(out, data && data->type == PMIX_BYTE_OBJECT
                             ? mdx_span(data->data.bo.bytes, data->data.bo.size)
                             : mdx_span(NULL, 0));
    mdx_write_sized(out, mdx_buffer_span(&told));
    if (told.failed || out->failed)
        status = PMIX_ERR_NOMEM;
    mdx_buffer_free(&told);
    return status;
}

/* A round of only those who are named would give each of them a wrong group. */
static pmix_status_t refuse_open_group(const char *name)
{
    mdx_say("the PMIx group \"%s\" is refused: a group must name all its members in the call",
            mdx_escape(mdx_text(name)).text);
    return PMIX_ERR_NOT_SUPPORTED;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is libpmix's
static pmix_status_t on_group(pmix_group_operation_t operation, char name[],
                              const pmix_proc_t members[], size_t count,
                              const pmix_info_t settings[], size_t setting_count,
                              pmix_info_cbfunc_t informed, void *context)
{
    mdx_helper.has_served_group = true;
    /* Each of these comes in an upcall of its own. */
    if (operation == PMIX_GROUP_CONSTRUCT &&
        (count == 0 || mdx_pmix_setting(settings, setting_count, PMIX_GROUP_BOOTSTRAP)))
        return refuse_open_group(name);
    /* Version 5 would call a second time for a group on one host, unless it is answered so. */
    if (operation == PMIX_GROUP_DESTRUCT &&
        mdx_pmix_number(mdx_pmix_setting(settings, setting_count, PMIX_GROUP_LOCAL_ONLY), 0))
        return PMIX_OPERATION_SUCCEEDED;
    struct group *group = calloc(1, sizeof *group + count * sizeof *members);
    if (!group)
        return PMIX_ERR_NOMEM;
    if (count > 0)
        memcpy(group->members, members, count * sizeof *members);
    group->membership = (pmix_data_array_t){PMIX_PROC, count, group->members};
    group->wants_id =
        mdx_pmix_number(mdx_pmix_setting(settings, setting_count, PMIX_GROUP_ASSIGN_CONTEXT_ID), 0);
    struct mdx_buffer offer = {0};
    pmix_status_t status = mdx_pmix_setting(settings, setting_count, PMIX_GROUP_ADD_MEMBERS)
                               ? refuse_open_group(name)
                               : write_offer(&offer, settings, setting_count);
    struct mdx_upcall upcall = {end_group, .informed = informed, .context = context,
                                .state = group};
    if (status != PMIX_SUCCESS)
        end_group(&upcall, status, &offer);
    else
        fence(upcall, (struct collective){
                          operation == PMIX_GROUP_CONSTRUCT ? "construct " : "destruct ", name,
                          members, count, mdx_pmix_timeout_ms(settings, setting_count),
                          .bytes = mdx_buffer_span(&offer)});
    mdx_buffer_free(&offer);
    return PMIX_SUCCESS;
}

void mdx_pmix_serve_rounds(struct mdx_pmix_upcalls *upcalls)
{
    upcalls->module.fence_nb = on_fence;
    upcalls->module.connect = upcalls->module.disconnect = on_connection;
    upcalls->MDX_PMIX_GROUP_UPCALL = on_group;
}
