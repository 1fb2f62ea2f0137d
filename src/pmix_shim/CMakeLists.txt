# What is preloaded reaches every child of a job, so it needs only libc. It loads the client, and
# with that libmodex, in a process that it is to serve.
add_library(modex_pmix SHARED entry.c ../launcher/loaded_mpi.c ../base/text.c)
set_target_properties(modex_pmix PROPERTIES OUTPUT_NAME modex-pmix)
target_include_directories(modex_pmix PRIVATE .. ../../include)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/entry\\.c$")
add_library(modex_pmix_client MODULE ${sources}
    ../door/cpus.c ../door/description.c ../door/proc_info.c
    ../door/pmix_job_facts.c ../door/pmix_job_hosts.c ../door/pmix_job_spawn.c
    ../format/layout.c ../launcher/libpmix.c)
set_target_properties(modex_pmix_client PROPERTIES
    OUTPUT_NAME modex-pmix-client INSTALL_RPATH "$ORIGIN/..")
target_link_libraries(modex_pmix_client PRIVATE modex_shim Threads::Threads)

foreach(library modex_pmix modex_pmix_client)
    modex_compile(${library})
    set_target_properties(${library} PROPERTIES C_VISIBILITY_PRESET hidden
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/modex)
    target_include_directories(${library} SYSTEM PRIVATE ${MODEX_PMIX_HEADERS_INCLUDE_DIRS})
    target_link_libraries(${library} PRIVATE ${CMAKE_DL_LIBS})
    target_link_options(${library} PRIVATE LINKER:--as-needed LINKER:-z,nodelete)
endforeach()
