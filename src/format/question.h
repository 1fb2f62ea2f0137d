/* A request outside any round: about this host's notes or the job's names. */
#ifndef MDX_FORMAT_QUESTION_H
#define MDX_FORMAT_QUESTION_H

#include "base/error.h"
#include "base/text.h"

/* These numbers are on the wire. */
enum mdx_question {
    MDX_NOTE_POST = 1,
    MDX_NOTE_READ = 2,
    MDX_NOTE_AWAIT = 3,
    MDX_NAME_PUBLISH = 4,
    MDX_NAME_LOOKUP = 5,
    MDX_NAME_UNPUBLISH = 6,
};

static inline bool mdx_question_is_name(enum mdx_question question)
{
    return question >= MDX_NAME_PUBLISH;
}

static inline modex_status_t mdx_name_taken(struct mdx_span name)
{
    return mdx_fail(MODEX_EXISTS, "the name \"%s\" is published already", mdx_escape(name).text);
}

static inline modex_status_t mdx_name_absent(struct mdx_span name)
{
    return mdx_fail(MODEX_NOT_FOUND, "the name \"%s\" is not published", mdx_escape(name).text);
}

#endif
