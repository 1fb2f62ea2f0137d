# The tests of src/FOLDER are in FOLDER: test_*.c for cmocka, and test_*.py for whole jobs.
# programs/ and mpi/ hold what those jobs run.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
find_program(MODEX_PYTEST NAMES pytest-3 pytest)
if(NOT CMOCKA_FOUND OR NOT MODEX_PYTEST)
    message(STATUS "modex: the tests are left out; they need cmocka and pytest")
    return()
endif()

file(GLOB unit_tests CONFIGURE_DEPENDS */test_*.c)
foreach(source IN LISTS unit_tests)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    modex_compile(${name})
    target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_include_directories(${name} PRIVATE support)
    target_link_libraries(${name} PRIVATE modex_core PkgConfig::CMOCKA)
    add_test(NAME unit/${name} COMMAND ${name})
endforeach()
target_sources(test_json PRIVATE ../src/cli/json.c)
target_sources(test_lines PRIVATE ../src/runtime/lines.c)
file(GLOB simulation CONFIGURE_DEPENDS simulation/*.c)
target_sources(test_schedules PRIVATE ${simulation})
target_compile_definitions(test_schedules PRIVATE
    SCHEDULES=$<IF:$<BOOL:${CMAKE_CROSSCOMPILING}>,500,10000>)

file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source IN LISTS programs)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    modex_compile(${name})
    target_link_libraries(${name} PRIVATE modex::modex Threads::Threads)
endforeach()

add_subdirectory(plug_in)
add_subdirectory(shim)

file(GLOB job_tests CONFIGURE_DEPENDS */test_*.py)
foreach(source IN LISTS job_tests)
    string(REGEX REPLACE ".*/([^/]+/[^/]+)\\.py" "\\1" name ${source})
    add_test(NAME ${name} COMMAND ${MODEX_PYTEST} -q -rs -p no:cacheprovider ${source})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900
        ENVIRONMENT "MODEX_BUILD=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
endforeach()

foreach(name IN ITEMS failing_malloc jumping_clock)
    add_library(${name} MODULE ${name}.c)
    modex_compile(${name})
    set_target_properties(${name} PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()

if(MODEX_HAVE_PMIX)
    foreach(name IN ITEMS pmix_client pmix_dump pmix_dynamic pmix_survivor)
        add_executable(${name} ${name}.c)
        modex_compile(${name})
        target_include_directories(${name} PRIVATE ../src)
        target_include_directories(${name} SYSTEM PRIVATE ${MODEX_PMIX_HEADERS_INCLUDE_DIRS})
        target_link_libraries(${name} PRIVATE ${MODEX_PMIX_HEADERS_LINK_LIBRARIES})
    endforeach()

    set(door_parts cpus.c description.c linkage.c mca_files.c proc_info.c pmix_server.c)
    list(TRANSFORM door_parts PREPEND ../src/door/)
    file(GLOB job_parts CONFIGURE_DEPENDS ../src/door/pmix_job*.c)
    list(APPEND door_parts ${job_parts})
    add_executable(pmix_large_job pmix_large_job.c ${door_parts})
    modex_compile(pmix_large_job)
    target_link_libraries(pmix_large_job PRIVATE modex_core)

    add_library(flawed_pmix MODULE flawed_libpmix.c)
    modex_compile(flawed_pmix)
    set_target_properties(flawed_pmix PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    target_include_directories(flawed_pmix PRIVATE ../src)
    target_include_directories(flawed_pmix SYSTEM PRIVATE ${MODEX_PMIX_HEADERS_INCLUDE_DIRS})
    # It calls libpmix only through dlsym, so the linker must be told to keep it.
    target_link_libraries(flawed_pmix PRIVATE
        -Wl,--no-as-needed ${MODEX_PMIX_HEADERS_LINK_LIBRARIES} ${CMAKE_DL_LIBS})
endif()
