target_sources(modex_program PRIVATE print.c snapshot.c status.c)
