#include "base/identity.h"

#include "base/error.h"

#include <stdint.h>
#include <string.h>
#include <unistd.h>

modex_status_t mdx_random_hex(char *out, size_t length)
{
    uint8_t random[64];
    if (getentropy(random, sizeof random) != 0)
        return mdx_fail_system("get random bytes");
    for (size_t i = 0; i < length; i++)
        out[i] = "0123456789abcdef"[random[i] & 15];
    out[length] = '\0';
    return MODEX_OK;
}

modex_status_t mdx_identity_create(struct mdx_identity *identity)
{
    *identity = (struct mdx_identity){.address = "modex-"};
    modex_status_t status = mdx_random_hex(identity->job_id, MDX_JOB_ID_LENGTH);
    if (status == MODEX_OK)
        status = mdx_random_hex(identity->address + strlen("modex-"), MDX_JOB_ID_LENGTH);
    if (status == MODEX_OK)
        status = mdx_random_hex(identity->pmix_secret, MDX_TOKEN_LENGTH);
    if (status == MODEX_OK)
        status = mdx_random_hex(identity->link_secret, MDX_TOKEN_LENGTH);
    return status == MODEX_OK ? mdx_random_hex(identity->token, MDX_TOKEN_LENGTH) : status;
}

bool mdx_identity_read(struct mdx_span bytes, struct mdx_identity *identity)
{
    if (bytes.size != sizeof *identity)
        return false;
    memcpy(identity, bytes.data, bytes.size);
    return identity->job_id[sizeof identity->job_id - 1] == '\0' &&
           identity->address[sizeof identity->address - 1] == '\0' &&
           identity->pmix_secret[sizeof identity->pmix_secret - 1] == '\0' &&
           identity->link_secret[sizeof identity->link_secret - 1] == '\0' &&
           identity->token[sizeof identity->token - 1] == '\0';
}

struct mdx_host_name mdx_this_host(void)
{
    struct mdx_host_name name = {""};
    gethostname(name.text, sizeof name.text);
    return name;
}
