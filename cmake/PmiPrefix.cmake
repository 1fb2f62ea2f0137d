# Makes <libdir>/modex a prefix as MPICH's "configure --with-pmi2=PREFIX" expects one, with include/
# and lib/. Its -lpmi2 is the shim under a soname of our own, so that the loader can never take
# Slurm's library for it. MPICH 5 makes PREFIX/lib its run path, so the sonames are there too.
set(pmi_prefix ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/modex)
file(MAKE_DIRECTORY ${pmi_prefix}/lib)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/modex ${pmi_prefix}/include SYMBOLIC)
foreach(soname IN ITEMS libmodex.so.${PROJECT_VERSION_MAJOR} libmodex-pmi.so.0 libmodex-pmi2.so.0)
    file(CREATE_LINK ../../${soname} ${pmi_prefix}/lib/${soname} SYMBOLIC)
endforeach()

set(shim_exports ${PROJECT_SOURCE_DIR}/src/shim/shim.map)
foreach(name IN ITEMS pmi pmi2)
    add_library(modex_own_${name} SHARED src/shim/${name}.c src/shim/mpich_version.c)
    target_compile_definitions(modex_own_${name} PRIVATE
        MDX_PMI_VERSION="$<IF:$<STREQUAL:${name},pmi2>,2,1>")
    modex_compile(modex_own_${name})
    set_target_properties(modex_own_${name} PROPERTIES
        OUTPUT_NAME modex-${name} SOVERSION 0 INSTALL_RPATH "$ORIGIN" LINK_DEPENDS ${shim_exports})
    target_link_libraries(modex_own_${name} PRIVATE modex_shim)
    target_link_options(modex_own_${name} PRIVATE
        LINKER:--as-needed LINKER:--version-script=${shim_exports})
    file(CREATE_LINK ../../libmodex-${name}.so.0 ${pmi_prefix}/lib/lib${name}.so SYMBOLIC)
endforeach()
