add_executable(modex_program main.c json.c)
modex_compile(modex_program)
set_target_properties(modex_program PROPERTIES OUTPUT_NAME modex)
target_link_libraries(modex_program PRIVATE modex_core)
