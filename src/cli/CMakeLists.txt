add_executable(modex_program
    main.c child.c environment.c exec.c foreman.c host.c janitor.c job_options.c json.c made_up.c
    relay.c run.c usage.c ../door/doors.c ../door/pmi.c ../door/pmi_commands.c ../door/pmix.c)
if(MODEX_HAVE_PMIX)
    target_sources(modex_program PRIVATE ../door/pmix_helper.c ../door/pmix_job.c)
endif()
modex_compile(modex_program)
set_target_properties(modex_program PROPERTIES OUTPUT_NAME modex)
target_link_libraries(modex_program PRIVATE modex_core)
add_subdirectory(bench)
add_subdirectory(conform)
add_subdirectory(doctor)
