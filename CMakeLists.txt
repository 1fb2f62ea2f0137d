cmake_minimum_required(VERSION 3.20)

file(STRINGS include/modex.h version_lines REGEX "^#define MODEX_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(modex VERSION ${version} LANGUAGES C
        DESCRIPTION "The business-card exchange of a parallel job")

string(COMPARE EQUAL "${PROJECT_SOURCE_DIR}" "${CMAKE_SOURCE_DIR}" top_level)
if(top_level AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

option(MODEX_WERROR "Treat compiler warnings as errors" OFF)
option(MODEX_PMIX "Support PMIx where its headers are found" ON)
option(MODEX_PORTABLE "Make a modex program that needs only libc" OFF)
option(MODEX_EXAMPLES "Build the examples whose libraries are found" ${top_level})
option(MODEX_INSTALL "Add the install rules" ${top_level})

include(GNUInstallDirs)
include(cmake/Compile.cmake)
include(cmake/Dependencies.cmake)

# The build tree has the shape of an installed one.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(top_level)
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON) # tests/launcher/test_libpmix.py repeats some with other headers
endif()

add_subdirectory(src)
include(cmake/PmiPrefix.cmake)
if(MODEX_EXAMPLES)
    add_subdirectory(examples)
endif()
if(MODEX_INSTALL)
    include(cmake/Install.cmake)
endif()

if(top_level)
    include(cmake/Package.cmake)
    option(BUILD_TESTING "Build the tests" ON)
    if(BUILD_TESTING)
        enable_testing()
        add_subdirectory(tests)
        add_subdirectory(fuzz)
        add_subdirectory(bench)
    endif()
endif()
