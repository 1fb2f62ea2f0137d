#include "bootstrap/claim.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/socket.h"
#include "launcher/ancestry.h"

#include <inttypes.h>
#include <stdio.h>

enum { HOLDER_ANSWERS_MS = 100 };

/* A wrapper, such as a shell, has the rank's variable too, but has not loaded modex. */
static modex_status_t refuse_a_child(int rank, const char *rank_variable)
{
    const char *const names[] = {rank_variable, NULL};
    struct mdx_ancestor ancestor = {0};
    bool found = false;
    while (!found && mdx_ancestor_next(&ancestor) && mdx_ancestor_shares(&ancestor, names))
        found = mdx_ancestor_has_modex(&ancestor);
    mdx_ancestor_free(&ancestor);
    if (!found)
        return MODEX_OK;
    return mdx_fail(MODEX_BAD_STATE,
                    "this is a child of rank %d (process %d), and cannot take its place; give it "
                    "MODEX_BACKEND=none to run it alone",
                    rank, (int)ancestor.pid);
}

/* Anyone can guess the name, so another user who holds it is ignored. */
static bool is_held_by_our_user(const char *name)
{
    struct mdx_wait wait = mdx_wait_for(HOLDER_ANSWERS_MS);
    int fd = -1;
    bool held = mdx_connect(name, &wait, &fd) == MODEX_OK;
    mdx_close(&fd);
    return held;
}

modex_status_t mdx_claim_rank(uint64_t job, int rank, const char *rank_variable, int *claim)
{
    char name[64];
    snprintf(name, sizeof name, "modex-rank-%016" PRIx64 "-%d", job, rank);
    modex_status_t status = refuse_a_child(rank, rank_variable);
    if (status == MODEX_OK)
        status = mdx_listen(name, claim);
    if (status != MODEX_EXISTS)
        return status;
    if (!is_held_by_our_user(name))
        return MODEX_OK;
    return mdx_fail(MODEX_EXISTS,
                    "another process on this host is rank %d already: this is its child, %s is "
                    "wrong, or two jobs have met by mistake",
                    rank, rank_variable);
}
