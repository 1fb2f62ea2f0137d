target_sources(modex_program PRIVATE
    command_line.c doctor.c examine_host.c examine_job.c examine_network.c examine_program.c
    probe_shell.c probe_tcp.c problems.c report.c subprocess.c)
