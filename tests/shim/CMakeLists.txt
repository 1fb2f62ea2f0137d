add_executable(pmi1_client pmi1_client.c)
modex_compile(pmi1_client)
target_link_libraries(pmi1_client PRIVATE modex::pmi)

add_executable(pmi2_client pmi2_client.c)
modex_compile(pmi2_client)
target_link_libraries(pmi2_client PRIVATE modex::pmi2)

# PMIx's clients on the shim, which takes them for Open MPI 5. It comes first, as if preloaded.
if(MODEX_HAVE_PMIX)
    foreach(source IN ITEMS pmix_shim_client.c ../pmix_client.c ../pmix_dump.c ../pmix_dynamic.c)
        get_filename_component(name ${source} NAME_WE)
        add_executable(${name}_on_shim ${source} open_mpi_stand_in.c)
        modex_compile(${name}_on_shim)
        set_target_properties(${name}_on_shim PROPERTIES ENABLE_EXPORTS ON)
        add_dependencies(${name}_on_shim modex_pmix_client)
        target_include_directories(${name}_on_shim PRIVATE ../../src)
        target_include_directories(${name}_on_shim SYSTEM PRIVATE
            ${MODEX_PMIX_HEADERS_INCLUDE_DIRS})
        target_link_libraries(${name}_on_shim PRIVATE -Wl,--no-as-needed modex_pmix
            ${MODEX_PMIX_HEADERS_LINK_LIBRARIES} Threads::Threads ${CMAKE_DL_LIBS})
    endforeach()
endif()
