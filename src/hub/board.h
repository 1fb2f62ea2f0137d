/* What ranks tell each other outside rounds: a host's notes, and the names of a one-host job. */
#ifndef MDX_HUB_BOARD_H
#define MDX_HUB_BOARD_H

#include "base/dict.h"
#include "format/question.h"
#include "format/tag.h"

struct mdx_request {
    enum mdx_question question;
    enum mdx_door door; /* each door and handle has notes of its own */
    uint32_t handle;
    uint32_t timeout_ms; /* 0 for no limit */
    struct mdx_span key, value;
    struct mdx_span echo; /* the door's to use, for its answer */
};

/* All zero is an empty board. */
struct mdx_board {
    struct mdx_dict notes, names;
};

MDX_MUST_USE modex_status_t mdx_request_check(const struct mdx_request *request);
/* Never waits. `*found` is valid until the next call. */
MDX_MUST_USE modex_status_t mdx_board_ask(struct mdx_board *board,
                                          const struct mdx_request *request,
                                          struct mdx_span *found);
void mdx_board_clear(struct mdx_board *board);

#endif
