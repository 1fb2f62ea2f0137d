target_sources(modex_program PRIVATE bench.c made_up_job.c other_hosts.c simulated_rank.c report.c simulation.c)
