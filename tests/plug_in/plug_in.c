/* A plug-in with a copy of libmodex of its own. */
#include <modex.h>
#include <stdio.h>

static modex_t *job;

int plug_in_join(void);
int plug_in_join(void)
{
    modex_status_t status = modex_init(&job);
    if (status != MODEX_OK)
        printf("%s: %s\n", modex_status_name(status), modex_error());
    return status == MODEX_OK ? (int)modex_fence(job) : 0;
}

int plug_in_finalize(void);
int plug_in_finalize(void)
{
    return (int)modex_finalize(job);
}
