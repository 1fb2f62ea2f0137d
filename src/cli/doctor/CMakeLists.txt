target_sources(modex_program PRIVATE
    command_line.c doctor.c examine_host.c examine_job.c examine_program.c problems.c
    report.c stand_in.c subprocess.c)
