set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

function(modex_example name)
    add_executable(example_${name} ${name}.c)
    modex_compile(example_${name})
    set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
    target_link_libraries(example_${name} PRIVATE modex::modex ${ARGN})
endfunction()

# An example is left out where pkg-config does not know its library.
function(modex_example_with module name)
    pkg_check_modules(MODEX_EXAMPLE_${name} QUIET IMPORTED_TARGET ${module})
    if(MODEX_EXAMPLE_${name}_FOUND)
        modex_example(${name} PkgConfig::MODEX_EXAMPLE_${name})
    else()
        message(STATUS "modex: the example ${name} is left out; it needs ${module}")
    endif()
endfunction()

modex_example(hello)
modex_example(shrink)
modex_example_with(ucx>=1.10 ucx)
modex_example_with(libfabric>=1.9 libfabric)
modex_example_with(mpi-c inside_mpi)
