#include "bootstrap/claim.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/socket.h"
#include "launcher/ancestry.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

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

/* MODEX_EXISTS if another process has the place. Anyone can guess the name, so another user who
 * holds it is ignored. */
static modex_status_t claim_place(uint64_t job, int rank, int *claim)
{
    char name[64];
    snprintf(name, sizeof name, "modex-rank-%016" PRIx64 "-%d", job, rank);
    modex_status_t status = mdx_listen(name, claim);
    if (status != MODEX_EXISTS)
        return status;
    struct mdx_wait wait = mdx_wait_for(HOLDER_ANSWERS_MS);
    int fd = -1;
    if (mdx_connect(name, &wait, &fd) != MODEX_OK)
        status = MODEX_OK;
    else if (mdx_peer_process(fd) == getpid())
        status = mdx_fail(MODEX_BAD_STATE, MDX_SECOND_COPY);
    mdx_close(&fd);
    return status;
}

modex_status_t mdx_claim_rank(uint64_t job, int rank, const char *rank_variable, int *claim)
{
    modex_status_t status = refuse_a_child(rank, rank_variable);
    if (status == MODEX_OK)
        status = claim_place(job, rank, claim);
    if (status != MODEX_EXISTS)
        return status;
    return mdx_fail(MODEX_EXISTS,
                    "another process on this host is rank %d already: this is its child, %s is "
                    "wrong, or two jobs have met by mistake",
                    rank, rank_variable);
}

static uint64_t hash_variable(const char *name, uint64_t seed)
{
    struct mdx_span value = mdx_text(mdx_variable(name) ? mdx_variable(name) : "");
    return XXH3_64bits_withSeed(value.data, value.size, seed);
}

modex_status_t mdx_claim_task(bool pmix, int *claim)
{
    struct stat socket = {0};
    bool inherited = !pmix && fstat(mdx_variable_number("PMI_FD"), &socket) == 0;
    uint64_t connection =
        pmix        ? hash_variable("PMIX_NAMESPACE", hash_variable("PMIX_SERVER_URI2", 0))
        : inherited ? socket.st_ino
                    : hash_variable("PMI_PORT", 0);
    int rank = mdx_variable_number(pmix ? "PMIX_RANK" : inherited ? "PMI_RANK" : "PMI_ID");
    modex_status_t status = claim_place(connection, rank, claim);
    if (status != MODEX_EXISTS)
        return status;
    return mdx_fail(MODEX_BAD_STATE,
                    "another process is rank %d already; set MODEX_BACKEND=none to run a rank's "
                    "child alone",
                    rank);
}
