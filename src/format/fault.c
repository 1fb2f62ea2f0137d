#include "format/fault.h"

#include "base/limits.h"
#include "base/text.h"

#include <signal.h>
#include <stdio.h>

#define AGE_MAX_US (INT64_C(1) << 60)

struct mdx_fault mdx_fault(modex_status_t status, bool fatal, const char *format, ...)
{
    struct mdx_fault fault = {status, 1, .fatal = fatal};
    char text[2 * MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    mdx_escape_into(fault.text, sizeof fault.text, mdx_text(text));
    return fault;
}

struct mdx_fault mdx_abort_fault(int status, struct mdx_span message)
{
    while (message.size > 0 && message.data[message.size - 1] == '\n')
        message.size--;
    struct mdx_fault fault = mdx_fault(MODEX_PEER_LOST, true, "%s", mdx_escape(message).text);
    fault.kind = MDX_FAULT_RANK_ABORTED;
    fault.exit_code = mdx_exit_code(status);
    fault.ending = (struct mdx_ending_of_rank){true, .code = status};
    return fault;
}

struct mdx_span mdx_fault_pack(const struct mdx_fault *fault, int64_t now_us,
                               uint8_t room[MDX_FAULT_MAX])
{
    struct mdx_buffer out = {.capacity = MDX_FAULT_MAX};
    out.data = room;
    const uint8_t small[] = {(uint8_t)fault->kind, (uint8_t)fault->circumstance, fault->exit_code,
                             fault->fatal};
    const int numbers[] = {(int)fault->status,  (int)fault->job,     fault->rank,
                           fault->host,         fault->ending.known, fault->ending.code,
                           fault->ending.signal};
    mdx_write(&out, mdx_span(small, sizeof small));
    for (size_t i = 0; i < MDX_COUNT(numbers); i++)
        mdx_write32(&out, (uint32_t)numbers[i]);
    mdx_tag_write(&out, fault->round);
    mdx_write64(&out, (uint64_t)(now_us - fault->latest_us));
    mdx_write64(&out, (uint64_t)(fault->latest_us - fault->earliest_us));
    mdx_write(&out, mdx_text(fault->text + fault->detail_at));
    return mdx_buffer_span(&out);
}

bool mdx_fault_read(struct mdx_span in, int64_t now_us, struct mdx_fault *fault)
{
    enum { STATUS, JOB, RANK, HOST, KNOWN, CODE, SIGNAL, NUMBERS };
    struct mdx_span small;
    uint32_t numbers[NUMBERS];
    struct mdx_tag round;
    uint64_t age;
    uint64_t doubt;
    bool whole = mdx_read_span(&in, sizeof(uint32_t), &small);
    for (size_t i = 0; whole && i < NUMBERS; i++)
        whole = mdx_read32(&in, &numbers[i]);
    if (!whole || !mdx_tag_read(&in, &round) || !mdx_read64(&in, &age) ||
        !mdx_read64(&in, &doubt) || small.data[0] >= MDX_FAULT_KINDS ||
        small.data[1] >= MDX_CIRCUMSTANCES || (int64_t)age > AGE_MAX_US ||
        (int64_t)age < -AGE_MAX_US || doubt > AGE_MAX_US)
        return false;
    *fault = (struct mdx_fault){mdx_failure_from_wire(numbers[STATUS]),
                                small.data[2],
                                small.data[3] != 0,
                                (enum mdx_fault_kind)small.data[0],
                                numbers[JOB],
                                (int)numbers[RANK],
                                (int)numbers[HOST],
                                {numbers[KNOWN] != 0, (int)numbers[CODE], (uint8_t)numbers[SIGNAL]},
                                (enum mdx_circumstance)small.data[1],
                                round,
                                now_us - (int64_t)age - (int64_t)doubt,
                                .latest_us = now_us - (int64_t)age};
    mdx_escape_into(fault->text, sizeof fault->text, in);
    return true;
}

/* Programs exit or abort when a peer has gone, and launchers then kill hubs. Nobody is killed from
 * outside, or crashes, as readily. */
static int likelihood_of_effect(const struct mdx_fault *fault)
{
    int signal = fault->ending.signal;
    bool is_crash = signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
    if (fault->kind == MDX_FAULT_RANK_ABORTED || signal == SIGABRT || signal == SIGPIPE)
        return 3;
    return fault->kind == MDX_FAULT_ERROR ? 4 : !signal ? 2 : is_crash;
}

bool mdx_fault_precedes(const struct mdx_fault *fault, const struct mdx_fault *other)
{
    const int64_t margin = MDX_BLAME_MS * INT64_C(1000);
    if (fault->latest_us + margin < other->earliest_us ||
        other->latest_us + margin < fault->earliest_us)
        return fault->latest_us < other->latest_us;
    if (likelihood_of_effect(fault) != likelihood_of_effect(other))
        return likelihood_of_effect(fault) < likelihood_of_effect(other);
    return fault->earliest_us + fault->latest_us < other->earliest_us + other->latest_us;
}
