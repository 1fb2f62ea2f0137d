/* The PMIx door's server for one host of a made-up job, and one client of it, which prints its
 * private memory in KiB and the last rank's host and node id:
 * pmix_large_job RANKS FOLDER [CLIENT'S LIBPMIX] */
#include "base/error.h"
#include "base/text.h"
#include "door/pmix_job.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PER_HOST = 64 };

static void expect_ok(modex_status_t status)
{
    if (status == MODEX_OK)
        return;
    fprintf(stderr, "%s\n", mdx_error());
    exit(EXIT_FAILURE);
}

static long private_kib(void)
{
    static const char name[] = "RssAnon:";
    char line[256];
    long kib = -1;
    FILE *file = fopen("/proc/self/status", "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0)
            kib = strtol(line + strlen(name), NULL, 10);
    if (file)
        fclose(file);
    return kib;
}

static int be_client(int size)
{
    struct mdx_libpmix lib;
    pmix_proc_t process;
    pmix_value_t *host;
    expect_ok(mdx_libpmix_load(&lib));
    if (lib.Init(&process, NULL, 0) != PMIX_SUCCESS)
        return EXIT_FAILURE;
    process.rank = (pmix_rank_t)size - 1;
    if (lib.Get(&process, PMIX_HOSTNAME, NULL, 0, &host) != PMIX_SUCCESS)
        return EXIT_FAILURE;
    pmix_value_t *node;
    bool has_id = lib.Get(&process, PMIX_NODEID, NULL, 0, &node) == PMIX_SUCCESS;
    printf("%ld %s %d\n", private_kib(), host->data.string, has_id ? (int)node->data.uint32 : -1);
    fflush(stdout);
    _exit(lib.Finalize(NULL, 0) == PMIX_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void lay_out(int size, struct mdx_buffer *bytes)
{
    struct mdx_layout_builder builder;
    expect_ok(mdx_layout_begin(&builder, size));
    for (int host = 0; host < size / PER_HOST; host++) {
        struct mdx_buffer roster = {0};
        int ranks[PER_HOST];
        char name[32];
        for (int i = 0; i < PER_HOST; i++)
            ranks[i] = host * PER_HOST + i;
        snprintf(name, sizeof name, "n%d", host);
        mdx_roster_write(&roster, name, ranks, PER_HOST);
        expect_ok(mdx_layout_add(&builder, mdx_buffer_span(&roster)));
        mdx_buffer_free(&roster);
    }
    expect_ok(mdx_layout_write(bytes, &builder, "0123456789abcdef", 0));
    mdx_layout_builder_free(&builder);
}

static int no_appnum(const void *context, int rank)
{
    (void)context, (void)rank;
    return 0;
}

static struct mdx_span no_proc_info(const void *context, int rank)
{
    (void)context, (void)rank;
    return mdx_span(NULL, 0);
}

int main(int argc, char **argv)
{
    static struct mdx_pmix_upcalls upcalls;
    static struct mdx_pmix_job job;
    static struct mdx_buffer layout;
    static struct mdx_buffer variables;
    int size;
    if (argc < 2 || !mdx_parse_int(mdx_text(argv[1]), PER_HOST, 1 << 20, &size))
        return EXIT_FAILURE;
    if (argc == 2)
        return be_client(size);
    struct mdx_pmix_server server = {.folder = argv[2]};
    struct mdx_description_source source = {"large", 0, no_appnum, no_proc_info, NULL};
    lay_out(size, &layout);
    expect_ok(mdx_layout_open(mdx_buffer_span(&layout), &job.layout));
    expect_ok(mdx_description_make(&job.description, &job.layout, &source));
    expect_ok(mdx_pmix_server_start(&server, &job.layout, &upcalls.module));
    expect_ok(mdx_pmix_job_register(&server, &job, (uint16_t[(1 << 20) / PER_HOST]){0}));
    expect_ok(mdx_pmix_job_admit(&server, &job, 0, &variables));
    for (char *at = (char *)variables.data; at < (char *)variables.data + variables.size;
         at += strlen(at) + 1)
        putenv(at);
    if (argc > 3)
        setenv("MODEX_LIBPMIX", argv[3], true);
    pid_t client;
    int status = EXIT_FAILURE;
    if (posix_spawn(&client, argv[0], NULL, NULL, (char *[]){argv[0], argv[1], NULL}, environ) == 0)
        waitpid(client, &status, 0);
    _exit(status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
