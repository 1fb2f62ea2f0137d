/* Why a job cannot go on. Hosts pass each other the facts, and each makes the words for itself. */
#ifndef MDX_FORMAT_FAULT_H
#define MDX_FORMAT_FAULT_H

#include "base/buffer.h"
#include "base/error.h"
#include "format/tag.h"

enum { MDX_FAULT_HEADER = 64, MDX_FAULT_MAX = MDX_FAULT_HEADER + MDX_ERROR_MAX }; /* as written */

/* These numbers are on the wire, as are those of the circumstances. */
enum mdx_fault_kind {
    MDX_FAULT_ERROR, /* its detail says all */
    MDX_FAULT_RANK_ENDED,
    MDX_FAULT_RANK_HUNG_UP,   /* has closed its connection, and runs on */
    MDX_FAULT_RANK_SIGNALLED, /* has ended by a signal from outside, so it is not to blame */
    MDX_FAULT_RANK_LEFT,      /* by modex_leave */
    MDX_FAULT_RANK_ABORTED,
    MDX_FAULT_RANK_FINALIZING, /* is in its last finalize, and a subset waits for it */
    MDX_FAULT_HUB_ENDED,
    MDX_FAULT_HOST_SILENT,
    MDX_FAULT_HOST_LEFT, /* its ranks had ended, and another host needs its hub */
    MDX_FAULT_KINDS,
};

/* Of a rank that has ended or hung up. */
enum mdx_circumstance {
    MDX_AT_ANY_TIME,
    MDX_BEFORE_JOINING,
    MDX_IN_ROUND,
    MDX_UNFINALIZED,
    MDX_WHILE_AWAITED,
    MDX_AFTER_ERROR, /* which is the detail */
    MDX_CIRCUMSTANCES,
};

struct mdx_ending_of_rank {
    bool known; /* false where only its socket closed */
    int code, signal;
};

struct mdx_fault {
    modex_status_t status; /* MODEX_OK while there is none */
    uint8_t exit_code;     /* what the job should end with */
    bool fatal;            /* whoever started the ranks must end them */
    enum mdx_fault_kind kind;
    uint32_t job; /* 0, or the number of a spawned job */
    int rank;     /* in that job; for a host, the one that started its hub */
    int host;
    struct mdx_ending_of_rank ending; /* an abort's code is the status that it was given */
    enum mdx_circumstance circumstance;
    struct mdx_tag round;
    /* It happened between these, by this host's own clock. Both are 0 until it is raised. */
    int64_t earliest_us, latest_us;
    /* Once it is worded, all of it. The detail is its end, and is the part that travels. */
    char text[MDX_ERROR_MAX];
    size_t detail_at;
};

/* An MDX_FAULT_ERROR, with an exit code of 1. */
MDX_PRINTF(3, 4)
struct mdx_fault mdx_fault(modex_status_t status, bool fatal, const char *format, ...);
/* Without the process. */
struct mdx_fault mdx_abort_fault(int status, struct mdx_span message);

/* The result lies in `room`, since memory may be what has failed. Times become ages at `now_us`. */
struct mdx_span mdx_fault_pack(const struct mdx_fault *fault, int64_t now_us,
                               uint8_t room[MDX_FAULT_MAX]);
/* As if it had taken no time to come. */
MDX_MUST_USE bool mdx_fault_read(struct mdx_span in, int64_t now_us, struct mdx_fault *fault);

/* Whether it is the likelier cause of the two. */
bool mdx_fault_precedes(const struct mdx_fault *fault, const struct mdx_fault *other);

/* As a shell gives it. */
static inline int mdx_ending_status(struct mdx_ending_of_rank ending)
{
    return ending.signal ? 128 + ending.signal : ending.code;
}

/* An exit status has 8 bits, and a failure must not wrap round to success. */
static inline uint8_t mdx_exit_code(int status)
{
    return status != 0 && (uint8_t)status == 0 ? 1 : (uint8_t)status;
}

static inline modex_status_t mdx_status_from_wire(uint32_t number)
{
    return number > INT32_MAX ? MODEX_CORRUPT : (modex_status_t)number;
}

static inline modex_status_t mdx_failure_from_wire(uint32_t number)
{
    return number == MODEX_OK ? MODEX_CORRUPT : mdx_status_from_wire(number);
}

#endif
