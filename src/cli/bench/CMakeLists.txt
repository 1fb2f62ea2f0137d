target_sources(modex_program PRIVATE bench.c other_hosts.c report.c simulation.c)
