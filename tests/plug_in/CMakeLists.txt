add_library(plug_in MODULE plug_in.c)
modex_compile(plug_in)
set_target_properties(plug_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(plug_in PRIVATE modex::static)

add_executable(plug_in_host host.c)
modex_compile(plug_in_host)
target_link_libraries(plug_in_host PRIVATE ${CMAKE_DL_LIBS})
