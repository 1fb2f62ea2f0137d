file(GLOB sources CONFIGURE_DEPENDS *.c ../door/*.c ../runtime/*.c)
if(NOT MODEX_HAVE_PMIX)
    list(FILTER sources EXCLUDE REGEX "/door/pmix_[^/]*$") # the helper's files
endif()
add_executable(modex_program ${sources})
modex_compile(modex_program)
set_target_properties(modex_program PROPERTIES OUTPUT_NAME modex)
target_link_libraries(modex_program PRIVATE modex_core)
if(MODEX_HAVE_PMIX)
    target_link_options(modex_program PRIVATE
        LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/../door/pmix_exports.list)
endif()
# "modex run" as one word.
add_custom_command(TARGET modex_program POST_BUILD VERBATIM COMMAND
    ${CMAKE_COMMAND} -E create_symlink modex $<TARGET_FILE_DIR:modex_program>/modex-run)
set(launchers ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/modex/bin)
add_custom_command(TARGET modex_program POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E make_directory ${launchers}
    COMMAND ${CMAKE_COMMAND} -E create_symlink ../../../bin/modex ${launchers}/mpiexec
    COMMAND ${CMAKE_COMMAND} -E create_symlink ../../../bin/modex ${launchers}/mpirun)
add_subdirectory(bench)
add_subdirectory(conform)
add_subdirectory(doctor)
add_subdirectory(status)
if(MODEX_HAVE_PMIX)
    add_subdirectory(slurm)
endif()
