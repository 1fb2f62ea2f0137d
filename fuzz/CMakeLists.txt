# An ordinary build replays each target's corpus as a test. fuzz/run turns MODEX_LIBFUZZER on.
option(MODEX_LIBFUZZER "Link the fuzz targets with libFuzzer" OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)

add_library(fuzz_support OBJECT support.c forge.c)
modex_compile(fuzz_support)
target_include_directories(fuzz_support PUBLIC .)
target_link_libraries(fuzz_support PUBLIC modex_core)

add_library(fuzz_replay OBJECT replay.c)
modex_compile(fuzz_replay)
target_link_libraries(fuzz_replay PRIVATE fuzz_support)

function(modex_fuzz_program name source)
    add_executable(${name} ${source})
    modex_compile(${name})
    target_link_libraries(${name} PRIVATE fuzz_support modex_core)
    add_dependencies(fuzzers ${name})
endfunction()

add_custom_target(fuzzers)
modex_fuzz_program(fuzz_seed seed.c)

file(GLOB targets CONFIGURE_DEPENDS targets/*.c)
if(NOT MODEX_HAVE_PMIX)
    list(FILTER targets EXCLUDE REGEX "/pmix_value\\.c$")
endif()
foreach(source IN LISTS targets)
    get_filename_component(name ${source} NAME_WE)
    modex_fuzz_program(fuzz_${name} ${source})
    if(MODEX_LIBFUZZER)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
        add_test(NAME fuzz/${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
    endif()
endforeach()

file(GLOB pmi_door CONFIGURE_DEPENDS ../src/door/pmi.c ../src/door/topology.c ../src/door/pmi_*.c)
target_sources(fuzz_pmi_door PRIVATE ${pmi_door} ../src/door/job_layout.c)
if(TARGET fuzz_pmix_value)
    target_sources(fuzz_pmix_value PRIVATE ../src/pmix_shim/value.c)
endif()
target_sources(fuzz_status PRIVATE
    ../src/cli/json.c ../src/cli/status/print.c ../src/cli/status/snapshot.c)
# It chooses addresses from its input, so the call that would use one is replaced.
target_link_options(fuzz_hub PRIVATE LINKER:--wrap=mdx_listen)
target_link_options(fuzz_hub PRIVATE LINKER:--wrap=mdx_hub_end_ranks)

set(placing allocation.c host_list.c host_map.c options.c text_file.c)
list(TRANSFORM placing PREPEND ../src/cli/)
target_sources(fuzz_hosts PRIVATE ${placing})
target_link_options(fuzz_hosts PRIVATE LINKER:--wrap=getnameinfo)
