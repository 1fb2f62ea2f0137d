# Slurm's plug-in, and the command that it starts.
target_sources(modex_program PRIVATE early_doors.c program_kind.c task.c)

find_path(MODEX_SLURM_INCLUDE_DIR slurm/spank.h DOC "Slurm's headers, for spank_modex.so")
if(NOT MODEX_SLURM_INCLUDE_DIR OR CMAKE_CROSSCOMPILING)
    message(STATUS "modex: Slurm's plug-in is left out; it needs slurm/spank.h")
    return()
endif()
add_library(spank_modex MODULE plugin.c)
modex_compile(spank_modex)
set_target_properties(spank_modex PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/modex)
target_include_directories(spank_modex PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(spank_modex SYSTEM PRIVATE ${MODEX_SLURM_INCLUDE_DIR})
file(RELATIVE_PATH bin_from_lib ${CMAKE_INSTALL_FULL_LIBDIR}/modex ${CMAKE_INSTALL_FULL_BINDIR})
target_compile_definitions(spank_modex PRIVATE MDX_BIN_FROM_LIB="${bin_from_lib}")
target_link_libraries(spank_modex PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(spank_modex modex_program)
