target_sources(modex_program PRIVATE doctor.c examine.c linked_mpi.c report.c)
