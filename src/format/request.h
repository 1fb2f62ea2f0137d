/* A request outside any round: about this host's notes, the job's names, or a card on demand. */
#ifndef MDX_FORMAT_REQUEST_H
#define MDX_FORMAT_REQUEST_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "format/frame.h"
#include "format/tag.h"

/* These numbers are on the wire. */
enum mdx_request_kind {
    MDX_NOTE_POST = 1,
    MDX_NOTE_READ = 2,
    MDX_NOTE_AWAIT = 3,
    MDX_NAME_PUBLISH = 4,
    MDX_NAME_LOOKUP = 5,
    MDX_NAME_UNPUBLISH = 6,
    MDX_NAME_AWAIT = 7,
    MDX_CARD_PUBLISH = 8,
    MDX_CARD_FETCH = 9,
    MDX_CARD_AWAIT = 10,
    MDX_SPAWN = 11,     /* the value is of spawn.h; the answer, a first process and a job id */
    MDX_PMIX_DATA = 12, /* all that a process has committed to its PMIx server */
    MDX_NAME_UNPUBLISH_ALL = 13, /* that the asker has published */
    /* Under the number and key of an earlier wait. Another hub drops that wait; the PMIx server
     * answers it with what it has. */
    MDX_REQUEST_CANCEL = 14,
    MDX_PMIX_TIME_OUT = 15, /* of a fence; see door/collective.h. It has no answer */
    MDX_PMIX_EVENT = 16,    /* for every other host's PMIx server. It has no answer */
};

/* Who can find a name. Only the PMIx door publishes or finds one that is not for all. */
enum mdx_name_range { MDX_FOR_ALL, MDX_FOR_JOB, MDX_FOR_HOST, MDX_FOR_PROCESS, MDX_RANGE_COUNT };

/* All zero is a name for all that stays until it is unpublished. */
struct mdx_name_terms {
    enum mdx_name_range range;
    bool read_once, ends_with_job;
    uint32_t job, host; /* the asker's; a job is given by its first process */
};

enum { MDX_UNKNOWN_PUBLISHER = -1 }; /* a launcher does not say */

/* Notes and published cards belong to one handle, or to one door. */
struct mdx_scope_id {
    uint64_t group;
    uint32_t door, handle;
};

static inline bool mdx_scope_equal(struct mdx_scope_id a, struct mdx_scope_id b)
{
    return a.group == b.group && a.door == b.door && a.handle == b.handle;
}

struct mdx_request {
    enum mdx_request_kind kind;
    struct mdx_scope_id scope;
    uint32_t timeout_ms; /* 0 for no limit */
    int process;         /* the owner of a card or of PMIx data; else the one that asks */
    struct mdx_span key, value;
    struct mdx_span echo; /* the door's to use, for its answer; it never leaves the host */
    struct mdx_name_terms name;
    int publisher; /* of the name that a look-up has found; set for the answer */
};

/* The request of an MDX_REQUEST, without its scope and process. */
struct mdx_request mdx_frame_request(const struct mdx_frame *frame);
/* As it goes from one hub to another, or between a hub and its PMIx server. */
void mdx_request_write(struct mdx_buffer *out, const struct mdx_request *request);
MDX_MUST_USE bool mdx_request_read(struct mdx_span in, struct mdx_request *request);

static inline bool mdx_request_is_name(enum mdx_request_kind kind)
{
    return (kind >= MDX_NAME_PUBLISH && kind <= MDX_NAME_AWAIT) || kind == MDX_NAME_UNPUBLISH_ALL;
}

static inline bool mdx_request_is_lookup(enum mdx_request_kind kind)
{
    return kind == MDX_NAME_LOOKUP || kind == MDX_NAME_AWAIT;
}

static inline bool mdx_request_is_fetch(enum mdx_request_kind kind)
{
    return kind == MDX_CARD_FETCH || kind == MDX_CARD_AWAIT;
}

static inline bool mdx_request_waits(enum mdx_request_kind kind)
{
    return kind == MDX_NOTE_AWAIT || kind == MDX_NAME_AWAIT || kind == MDX_CARD_AWAIT;
}

/* PMI has no look-up that waits, so this is the door's own; see door/pmi_value_limit.h. */
static inline bool mdx_request_is_routine(const struct mdx_request *request)
{
    return request->kind == MDX_NAME_AWAIT && request->scope.door == MDX_DOOR_PMI;
}

static inline modex_status_t mdx_name_taken(struct mdx_span name)
{
    return mdx_fail(MODEX_EXISTS, "the name \"%s\" is published already", mdx_escape(name).text);
}

static inline modex_status_t mdx_name_absent(struct mdx_span name)
{
    return mdx_fail(MODEX_NOT_FOUND, "the name \"%s\" is not published", mdx_escape(name).text);
}

/* For what the launcher transport cannot offer. */
static inline modex_status_t mdx_needs_links(const char *what)
{
    return mdx_fail(MODEX_UNSUPPORTED,
                    "%s needs TCP links between the hosts, and this job goes through its launcher; "
                    "\"modex doctor\" says why",
                    what);
}

/* A launcher keeps names that are text, and makes no look-up wait. */
MDX_MUST_USE modex_status_t mdx_launcher_can_answer(const struct mdx_request *request);

#endif
