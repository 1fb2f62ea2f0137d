#include "cli/doctor/findings.h"

#include "bootstrap/backends.h"
#include "cli/made_up.h"
#include "client/handle.h"
#if MDX_HAVE_PMIX
#include "launcher/libpmix.h"
#endif

#include <stdio.h>
#include <sys/resource.h>

static void add_problem(struct mdx_findings *findings, const char *what, const char *cure)
{
    if (findings->problem_count == MDX_PROBLEMS_MAX)
        return;
    snprintf(findings->problems[findings->problem_count].what, MDX_ERROR_MAX, "%s", what);
    findings->problems[findings->problem_count++].cure = cure;
}

static const char *cure_for(modex_status_t status)
{
    switch (status) {
    case MODEX_INVALID:
        return "correct or unset that variable";
    case MODEX_NO_LAUNCHER:
        return "let wrappers and containers pass on the launcher's variables and PMI_FD, or give "
               "the tasks a place to meet in MODEX_RENDEZVOUS";
    case MODEX_TIMED_OUT:
    case MODEX_PEER_LOST:
        return "check that every task starts modex doctor and that the hosts reach each other; "
               "\"LAUNCHER modex exec --timeout 30 modex doctor\" names missing ranks";
    case MODEX_CORRUPT:
    case MODEX_LAUNCHER_FAILED:
        return "run \"modex conform -- LAUNCHER\" to see what the launcher breaks, or choose "
               "another protocol with MODEX_BACKEND";
    case MODEX_MISMATCH:
    case MODEX_UNSUPPORTED:
    case MODEX_DENIED:
        return "start every task in the same way, as one user and with one version of modex";
    default:
        return "raise the limit that the message names (ulimit -a shows them)";
    }
}

static void detect_backends(struct mdx_findings *findings)
{
    for (; mdx_backends[findings->backend_count]; findings->backend_count++) {
        size_t i = findings->backend_count;
        findings->backends[i].name = mdx_backends[i]->name;
        if (!mdx_backends[i]->detect(false))
            snprintf(findings->backends[i].refusal, MDX_ERROR_MAX, "%s", mdx_error());
    }
}

static void load_libpmix(struct mdx_findings *findings)
{
#if MDX_HAVE_PMIX
    struct mdx_libpmix library;
    if (mdx_libpmix_load(&library) == MODEX_OK) {
        findings->libpmix_path = library.path;
        findings->libpmix_version = library.Get_version();
        return;
    }
#else
    mdx_uplink_pmix.detect(true);
#endif
    snprintf(findings->libpmix_error, MDX_ERROR_MAX, "%s", mdx_error());
}

static modex_status_t join(struct mdx_findings *findings, uint32_t timeout_ms)
{
    const struct modex_options options = {true, timeout_ms, .request.sole_client = true};
    int64_t start = mdx_now_ns();
    modex_status_t status = modex_init_with(&findings->job, &options);
    findings->init_ms = (double)(mdx_now_ns() - start) / 1e6;
    if (status != MODEX_OK)
        return status;
    const struct mdx_client *client = &findings->job->context->client;
    findings->uplink = &client->bootstrap.uplink;
    findings->launcher =
        client->bootstrap.launcher ? client->bootstrap.launcher : "modex run or modex exec";
    findings->transport_remark = client->remark;
    return MODEX_OK;
}

void mdx_examine_job(struct mdx_findings *findings, uint32_t timeout_ms)
{
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    findings->descriptor_limit = descriptors.rlim_max;
    detect_backends(findings);
    load_libpmix(findings);
    modex_status_t status = mdx_settings_read(&findings->settings);
    if (status == MODEX_OK)
        status = join(findings, timeout_ms);
    if (status == MODEX_OK)
        status = mdx_time_exchange(findings->job, (struct mdx_made_up){MDX_DOCTOR_CARD, true},
                                   &findings->exchange_ms);
    findings->exchanged = status == MODEX_OK;
    if (status != MODEX_OK)
        add_problem(findings, mdx_error(), cure_for(status));
}

static const char *judge(struct mdx_findings *findings)
{
    const struct mdx_channeled_mpi *mpi = &findings->program;
    const struct mdx_bootstrap_ops *offered =
        findings->job ? findings->job->context->client.bootstrap.ops : NULL;
    if (!mpi->name)
        return mpi->links_modex ? "it links libmodex, and needs no modex exec"
                                : "it links no known MPI; if it loads one later, as scripts do, "
                                  "modex exec serves any";
    if (!offered)
        return "it cannot run here until the launcher can be reached";
    if (offered == &mdx_backend_native)
        return "modex serves it here already";
    if (offered == &mdx_backend_none)
        return mpi->speaks_pmi ? "it needs modex exec under a PMIx launcher; run modex doctor "
                                 "under yours"
                               : "it needs modex exec under a PMI launcher; run modex doctor under "
                                 "yours";
    bool exception = mpi->exception && strcmp(mpi->exception, findings->launcher) == 0;
    findings->needs_exec = !findings->job->context->client.bootstrap.uplink.ops ||
                           (mpi->speaks_pmi == (offered == &mdx_bootstrap_pmix)) != exception;
    return findings->needs_exec ? "it needs modex exec here" : "it needs no modex exec here";
}

void mdx_examine_program(struct mdx_findings *findings, const char *program)
{
    const struct mdx_channeled_mpi *mpi = &findings->program;
    if (mdx_find_linked_mpi(program, &findings->program) != MODEX_OK) {
        add_problem(findings, mdx_error(), "give the path of a program, and have ldd installed");
        return;
    }
    findings->has_program = true;
    findings->verdict = judge(findings);
    if (*mpi->missing) {
        mdx_set_error("the program needs %s, which is not found", mpi->missing);
        add_problem(findings, mdx_error(),
                    "install it, load its module, or add its folder to LD_LIBRARY_PATH");
    }
    if (findings->needs_exec) {
        mdx_set_error("%s cannot use this launcher (%s), so its ranks would fail or run alone",
                      mpi->name, findings->launcher);
        add_problem(findings, mdx_error(),
                    "put \"modex exec\" between the launcher and the program");
    }
    bool served_by_us = findings->needs_exec || (findings->job && !findings->uplink->state);
    if (served_by_us && mpi->name && !mpi->speaks_pmi && !findings->libpmix_path) {
        mdx_set_error("modex needs libpmix to serve %s: %s", mpi->name, findings->libpmix_error);
        add_problem(findings, mdx_error(),
                    "set MODEX_LIBPMIX to the libpmix.so.2 that came with the MPI");
    }
}
