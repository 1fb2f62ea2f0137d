target_sources(modex_program PRIVATE
    check_bytes.c check_hosts.c check_job.c check_store.c check_wire.c client_pmi.c client_pmix.c
    conform.c job.c judge_job.c judge_limits.c message.c probe.c report.c rules.c sample.c trial.c)
